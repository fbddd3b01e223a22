package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/routedlb/routedlb/internal/lab"
)

func writeTemp(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "lb.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func decode(t *testing.T, text string) (value map[string]any) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %q", err, text)
	}
	return value
}

func TestHelpVersionAndUsage(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"lbagent", "lbctl", "lbctl status", "lbctl validate", "lbctl render", "lbctl reload",
		"lbctl doctor", "lbctl diff", "lbctl apply", "lbctl explain", "lbctl events", "lbctl import", "lbctl router-config", "lbctl restart", "lbctl drain", "lbctl undrain", "lbctl backend drain", "lbctl backend enable"} {
		words := strings.Fields(command)
		words[0] = filepath.Join(releaseBin, words[0])
		help := lab.Execute(t, append(words, "--help")...)
		if contains(t, help.Stdout, "Examples:", "  "+strings.Fields(command)[0]); help.Code != 0 {
			t.Errorf("%s --help: %+v", command, help)
		}
		if wrong := lab.Execute(t, append(words, "--nonsense")...); wrong.Code != 2 || wrong.Stdout != "" {
			t.Errorf("%s --nonsense: %+v", command, wrong)
		}
		if version := lab.Execute(t, words[0], "--version"); len(strings.Fields(version.Stdout)) != 2 || version.Code != 0 {
			t.Errorf("%s --version: %+v", command, version)
		}
	}
	for _, args := range [][]string{{}, {"stauts"}, {"validate"}, {"backend"}, {"backend", "drain", "m0"}, {"status", "-o", "xml"}} {
		if result := lbctl(t, args...); result.Code != 2 {
			t.Errorf("%q: %+v", args, result)
		}
	}
	result := lbctl(t, "--run-dir", t.TempDir(), "status")
	if contains(t, result.Stderr, "no agent is running"); result.Code != 1 {
		t.Errorf("status without an agent: %+v", result)
	}
}

func TestValidate(t *testing.T) {
	t.Parallel()
	examples, _ := filepath.Glob("../configs/*.yaml")
	for _, path := range append(examples, "../configs/three-racks.yaml") {
		if result := lbctl(t, "validate", "--strict", path); result.Code != 0 || !strings.Contains(result.Stdout, "checked by HAProxy 2") &&
			!strings.Contains(result.Stdout, "checked by HAProxy 3") {
			t.Errorf("%s: %+v", path, result)
		}
	}

	for _, doubt := range []string{"min_backends: 3", "balance: source"} {
		doubtful := writeTemp(t, routed+apiService+"    "+doubt+"\n")
		if lax, strict := lbctl(t, "validate", doubtful), lbctl(t, "validate", "--strict", doubtful); lax.Code != 0 || strict.Code != 1 {
			t.Errorf("%s gave %+v and %+v", doubt, lax, strict)
		}
	}

	// Only HAProxy can know that the file is missing.
	path := writeTemp(t, edit(t, standard, "check inter", "ssl ca-file /nowhere inter"))
	result := lbctl(t, "validate", path, "-o", "json")
	report := decode(t, result.Stdout)
	if problem := report["problems"].([]any)[0].(map[string]any); result.Code != 1 || report["valid"] != false ||
		problem["line"] != 12.0 || problem["column"] != 19.0 || !strings.Contains(problem["message"].(string), "/nowhere") {
		t.Errorf("got %+v", result)
	}
	if result := lbctl(t, "validate", path, "--skip-haproxy"); result.Code != 0 {
		t.Errorf("got %+v", result)
	}
}

func TestRenderPassesHAProxy(t *testing.T) {
	t.Parallel()
	text := lbctl(t, "render", "../configs/three-racks.yaml", "--node", "lb2")
	if check := lab.Execute(t, "haproxy", "-c", "-f", writeTemp(t, text.Stdout)); text.Code != 0 || check.Code != 0 {
		t.Errorf("%+v\n%+v", text, check)
	}
	if got := decode(t, lbctl(t, "render", "../configs/three-racks.yaml", "--node", "lb2", "-o", "json").Stdout); got["haproxy_cfg"] != text.Stdout {
		t.Errorf("the JSON differs: %v", got)
	}
	differing := writeTemp(t, "configs: {a: {services: []}, b: {services: [], haproxy_stats: no}}")
	result := lbctl(t, "render", differing)
	if contains(t, result.Stderr, "--node"); result.Code != 2 {
		t.Errorf("got %+v", result)
	}
}

func TestAwkwardSamples(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		code int
		want string
	}{
		"misspelt-check":       {1, `:9:19: service "api": backend_opts: unknown server option "chekc"; did you mean "check"?`},
		"option-without-value": {1, `"inter" has no value`},
		"no-backends-yet":      {0, "warning: service \"api\": there are no backend_hosts"},
		"min-above-hosts":      {0, "can never be healthy"},
		"newline-in-name":      {1, "line break"},
		"unrendered-template":  {1, "Ansible template expression"},
	} {
		for _, command := range []string{"validate", "render"} {
			result := lbctl(t, command, sample(t, "awkward/"+name+".yaml"))
			if contains(t, result.Stderr, tc.want); result.Code != tc.code || tc.code == 1 && result.Stdout != "" {
				t.Errorf("%s %s: %+v", command, name, result)
			}
		}
	}
	path := sample(t, "awkward/quoted-values.yaml")
	quoted, plain := lbctl(t, "render", path), lbctl(t, "render", writeTemp(t, strings.ReplaceAll(readFile(t, path), `"`, "")))
	if contains(t, quoted.Stdout, "server node-192.168.11.20 "); quoted != plain {
		t.Errorf("quoted: %+v\nplain: %+v", quoted, plain)
	}
}

func TestStatusAndReloadAsJSON(t *testing.T) {
	r := newRig(t)
	a := r.serve(standard)
	a.Await("both", backendsUp(0, 2))
	result := a.Ctl("status", "-o", "json")
	status := decode(t, result.Stdout)
	first := func(in map[string]any, key string) map[string]any { return in[key].([]any)[0].(map[string]any) }
	for _, tc := range []struct{ got, want map[string]any }{
		{first(status, "vips"), map[string]any{"address": "192.168.100.240", "advertised": true, "reason": "api: 2 of 2 backends up, needs 1"}},
		{first(status, "services"), map[string]any{"name": "api", "healthy": true, "healthy_backends": 2.0, "min_backends": 1.0}},
		{first(first(status, "services"), "backends"), map[string]any{"name": "m0", "address": "192.168.11.10:7000", "state": "up"}},
		{first(status, "neighbors"), map[string]any{"address": "192.168.11.1", "state": "established", "bfd": "down"}},
		{decode(t, a.Ctl("reload", "-o", "json").Stdout), map[string]any{"ok": true, "changed": false}},
	} {
		for key, want := range tc.want {
			if tc.got[key] != want {
				t.Errorf("%s is %v, want %v", key, tc.got[key], want)
			}
		}
	}
	text := a.Ctl("status", "--backends")
	if contains(t, text.Stdout, "serving 2 of 2 VIPs", "api 2/2 (needs 1)", "64999", "api/m1", "status 200"); result.Code != 0 || text.Code != 0 {
		t.Errorf("exit codes %d and %d", result.Code, text.Code)
	}
}
