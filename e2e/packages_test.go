package e2e

import (
	"debug/elf"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/routedlb/routedlb/internal/lab"
)

func output(t *testing.T, command ...string) string {
	t.Helper()
	result := lab.Execute(t, command...)
	if result.Code != 0 {
		t.Fatalf("%v: %+v", command, result)
	}
	return result.Stdout
}

func TestPackagesHoldWhatTheyShould(t *testing.T) {
	t.Parallel()
	version := strings.Fields(lbctl(t, "--version").Stdout)[1]
	if sums := output(t, "env", "-C", filepath.Dir(built(t, "dist", ownDeb)), "sha256sum", "--strict", "-c", "SHA256SUMS"); strings.Count(sums, ": OK") != 6 {
		t.Errorf("got:\n%s", sums)
	}
	for _, arch := range []struct {
		deb, rpm string
		machine  elf.Machine
	}{{"amd64", "x86_64", elf.EM_X86_64}, {"arm64", "aarch64", elf.EM_AARCH64}} {
		deb, rpm, dir := built(t, "dist", "routedlb_*_"+arch.deb+".deb"), built(t, "dist", "routedlb-[0-9]*."+arch.rpm+".rpm"), t.TempDir()
		query := func(args ...string) string {
			return output(t, append([]string{"rpm", "--dbpath", dir, "-qp", rpm}, args...)...)
		}
		contains(t, output(t, "dpkg-deb", "-f", deb), "Version: "+version+"-1\n", "Depends: haproxy (>= 2.4)")
		contains(t, query("--qf", "%{NAME} %{VERSION} %{ARCH}"), "routedlb "+version+" "+arch.rpm)
		contains(t, query("--requires"), "haproxy >= 2.4\n", "systemd >= 252\n")
		output(t, "rpm", "--dbpath", dir, "--checksig", rpm)
		files := query("--qf", "[%{FILEMODES:perms} %{FILEUSERNAME}:%{FILEGROUPNAME} %{FILENAMES} %{FILEFLAGS:fflags}\n]")
		contains(t, files, "-rw-r----- root:routedlb /etc/routedlb/config.yaml cn\n", "-rw-r----- root:routedlb /etc/routedlb/lbagent.env cn\n",
			"drwxr-x--- root:routedlb /etc/routedlb \n", "-rwxr-xr-x root:root /usr/bin/lbagent", "-rwxr-xr-x root:root /usr/bin/lbctl")
		inDeb := output(t, "dpkg-deb", "-c", deb)
		for _, name := range []string{
			"lib/systemd/system/routedlb.service", "lib/systemd/system/routedlb-haproxy.service", "lib/systemd/system/routedlb-haproxy.path",
			"lib/firewalld/services/routedlb.xml", "share/bash-completion/completions/lbctl", "share/man/man1/lbagent.1.gz", "share/man/man1/lbctl-status.1.gz",
			"share/routedlb/lb.schema.json", "share/routedlb/prometheus/alerts.yaml", "share/routedlb/prometheus/dashboard.json", "share/routedlb/selinux/routedlb.cil",
		} {
			contains(t, files, "-rw-r--r-- root:root /usr/"+name)
			contains(t, inDeb, "/usr/"+name)
		}
		for _, folder := range regexp.MustCompile(`(?m)^d.*`).FindAllString(files, -1) {
			if !strings.Contains(folder, "/routedlb") {
				t.Errorf("the RPM owns a folder of the system: %s", folder)
			}
		}
		for tag, script := range map[string]string{"PREIN": "preinstall", "POSTIN": "postinstall", "PREUN": "preremove", "POSTUN": "postremove"} {
			if got := query("--qf", "%{"+tag+"}"); strings.TrimSpace(got) != strings.TrimSpace(readFile(t, "../packaging/scripts/"+script)) {
				t.Errorf("%s is:\n%s", tag, got)
			}
		}
		output(t, "dpkg-deb", "-x", deb, dir)
		program, err := elf.Open(filepath.Join(dir, "usr/bin/lbagent"))
		if err != nil || program.Machine != arch.machine || program.Section(".interp") != nil {
			t.Fatalf("lbagent is not a static program for %s: %v", arch.deb, err)
		}
		program.Close()
	}
}

func TestControllerPackages(t *testing.T) {
	t.Parallel()
	agent, dir := built(t, "dist", "routedlb-[0-9]*.x86_64.rpm"), t.TempDir()
	rpm, deb := built(t, "dist", "lbcluster-[0-9]*.x86_64.rpm"), built(t, "dist", "lbcluster_*_amd64.deb")
	for _, files := range []string{output(t, "rpm", "--dbpath", dir, "-qlp", rpm), output(t, "dpkg-deb", "-c", deb)} {
		contains(t, files, "/usr/bin/lbcluster\n", "/man1/lbcluster-apply.1.gz\n", "/completions/lbcluster\n", "/lbcluster/cluster.schema.json\n", "/lbcluster/"+filepath.Base(agent))
		if strings.Contains(files, "lbctl") {
			t.Errorf("it would clash with the agent's package:\n%s", files)
		}
	}
	if files := output(t, "dpkg-deb", "-c", built(t, "dist", ownDeb)); strings.Contains(files, "lbcluster") {
		t.Errorf("the agent's package has:\n%s", files)
	}
	contains(t, output(t, "rpm", "--dbpath", dir, "-qp", "--requires", rpm), "nftables")
}

// The stand-in declares only what the module takes from the distribution's policy.
func TestSELinuxModuleCompiles(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	output(t, "secilc", "-M", "true", "-o", dir+"/policy", "-f", dir+"/contexts", "testdata/stand-in-policy.cil", "../packaging/selinux/routedlb.cil")
	contains(t, "\n"+readFile(t, dir+"/contexts"), "\n/run/routedlb(/.*)?\tsystem_u:object_r:haproxy_var_run_t:s0", "/var/run/routedlb(/.*)?\t")
}

// rpm numbers its scripts' arguments and runs them in another order than dpkg.
func TestRPMInstallsUpgradesAndErases(t *testing.T) {
	l := lab.New(t, 11)
	r := &rig{Lab: l, t: t, rack: l.Racks[0], router: l.StartRouter(lab.RouterOptions{Kind: lab.BIRD})}
	r.m0 = r.standIn(10, 7000)
	a := appliance{r, bootStandIn(t, l, r.rack.LB)}
	pristine := a.kernelState()
	// Stand-ins for SELinux's tools, which only say how they were called.
	a.WriteFile("/etc/selinux/config", "")
	for _, tool := range []string{"semodule", "setsebool", "restorecon"} {
		a.WriteFile("/usr/bin/"+tool, "#!/bin/sh\necho "+tool+" \"$@\" >> /selinux.log\n")
	}
	pattern := "routedlb-[0-9]*." + a.Shell("uname -m") + ".rpm"
	a.WriteFile("/first.rpm", readFile(t, built(t, "dist", pattern)))
	a.WriteFile("/newer.rpm", readFile(t, built(t, "newer/dist", pattern)))
	a.Shell("rpm --force-debian --nodeps -i /first.rpm; rpm -V --nodeps routedlb")
	a.WriteFile("/etc/routedlb/config.yaml", routed+apiService)
	a.Shell("systemctl enable --now routedlb")
	r.awaitServing(a.Agent())

	end, stream := r.steady(apiURL), r.Client.OpenStream(apiPort)
	a.Shell("rpm --force-debian --nodeps -U /newer.rpm; systemctl is-enabled routedlb")
	a.Shell("mv /etc/routedlb/config.yaml /; rpm --force-debian --nodeps --oldpackage -U /first.rpm; test ! -e /etc/routedlb/config.yaml")
	a.Shell("mv /config.yaml /etc/routedlb/; rpm --force-debian --nodeps -U /newer.rpm")
	if end(); stream.Ping() != nil || !strings.HasSuffix(a.Agent().Status().Version, "+newer") || !a.Agent().Status().Healthy {
		t.Errorf("the upgrade cut a connection, or did not take: %+v", a.Agent().Status())
	}
	a.withdrawsFirst(func() { a.Shell("rpm --force-debian -e routedlb; test -s /etc/routedlb/config.yaml.rpmsave") })
	const module = "semodule -i /usr/share/routedlb/selinux/routedlb.cil\n"
	want := module + "setsebool -P haproxy_connect_any 1\n" + strings.Repeat(module+"restorecon -R /run/routedlb\n", 3) + "semodule -r routedlb"
	if calls := a.Shell("cat /selinux.log"); calls != want || a.kernelState() != pristine {
		t.Errorf("SELinux was told:\n%s\nThe kernel has:\n%s", calls, a.kernelState())
	}
}
