// Package packaging tests the ways in that start from the source.
package packaging

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// shell runs script in dir, with $SOURCE naming this checkout.
func shell(t *testing.T, dir, script string) string {
	t.Helper()
	source, _ := filepath.Abs("..")
	cmd := exec.CommandContext(t.Context(), "bash", "-euo", "pipefail", "-c", script)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "SOURCE="+source, "MAKEFLAGS=", "GOPROXY=off", "GIT_CONFIG_GLOBAL=/dev/null",
		"GIT_AUTHOR_NAME=test", "GIT_AUTHOR_EMAIL=test@example.test", "GIT_COMMITTER_NAME=test", "GIT_COMMITTER_EMAIL=test@example.test")
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s\n%v: %s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

// release makes the checkout, as it stands, the repository "origin" with the tag v1.2.3.
func release(t *testing.T) (dir string) {
	t.Helper()
	dir = t.TempDir()
	shell(t, dir, `git init -q origin; cd origin; git --work-tree "$SOURCE" add -A; git commit -qm one; git tag v1.2.3; git checkout -q .`)
	return dir
}

func TestCloneAndMakeInstall(t *testing.T) {
	dir := release(t)
	shell(t, dir, `git clone -q "file://$PWD/origin" clone; umask 077; make -s -C clone install PREFIX=/opt/lb DESTDIR="$PWD/staged root"`)
	got := shell(t, filepath.Join(dir, "staged root"), `ls; find . ! -perm -o+r -mindepth 1 2>/dev/null; cd opt/lb; bin/lbagent --version
		bin/lbctl validate --skip-haproxy --strict share/routedlb/config.yaml >/dev/null; ls share/man/man1/lbctl.1.gz; grep -ho '=-\?/[a-z/]*/lb[a-z]* ' lib/systemd/system/*`)
	if want := "opt\nlbagent 1.2.3\nshare/man/man1/lbctl.1.gz\n=/opt/lb/bin/lbagent \n=/opt/lb/bin/lbagent \n=/opt/lb/bin/lbctl \n=-/opt/lb/bin/lbagent"; got != want {
		t.Errorf("got:\n%s", got)
	}
}

// The module comes from a proxy on disk, and what it needs from this machine's cache.
func TestGoInstall(t *testing.T) {
	got := shell(t, release(t), `module=github.com/routedlb/routedlb; at=$PWD/proxy/$module/@v; mkdir -p "$at"
		git -C origin archive --format=zip --prefix=$module@v1.2.3/ -o "$at/v1.2.3.zip" HEAD
		cp origin/go.mod "$at/v1.2.3.mod"; echo '{"Version": "v1.2.3"}' > "$at/v1.2.3.info"; echo v1.2.3 > "$at/list"
		export GOPROXY=file://$PWD/proxy,file://$(go env GOMODCACHE)/cache/download
		export GOMODCACHE=$PWD/modules GOBIN=$PWD/bin GOSUMDB=off GOFLAGS='-modcacherw -trimpath' CGO_ENABLED=0
		go install $module/cmd/{lbagent,lbctl}@v1.2.3 2> log || { cat log; exit 1; }
		bin/lbagent --version; bin/lbctl --version`)
	if got != "lbagent v1.2.3\nlbctl v1.2.3" {
		t.Errorf("got:\n%s", got)
	}
}

func TestVersionsFromGitAscend(t *testing.T) {
	versions := strings.Fields(shell(t, t.TempDir(), `git init -q; mkdir scripts; cp "$SOURCE/scripts/version" scripts; git add .
		commit() { git commit -q --allow-empty -m next; }
		commit; scripts/version; for _ in $(seq 10); do commit; done; scripts/version
		git tag v0.1.0-rc1; scripts/version; commit; scripts/version
		commit; git tag v0.1.0; scripts/version; commit; scripts/version; echo >> scripts/version; scripts/version`))
	if len(versions) != 7 || versions[4] != "0.1.0" {
		t.Fatalf("got %v", versions)
	}
	for i := 1; i < len(versions); i++ {
		shell(t, ".", "dpkg --compare-versions "+versions[i-1]+" lt "+versions[i]+`
			test "$(rpm --eval '%{lua: print(rpm.vercmp("`+versions[i-1]+`", "`+versions[i]+`"))}')" = -1`)
	}
}
