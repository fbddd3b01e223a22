package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/routedlb/routedlb/internal/lab"
)

func TestMetricsAndProbes(t *testing.T) {
	r := newRig(t)
	a := r.serve(standard)
	r.m1.Stop()
	r.w0.Stop()
	r.router.AwaitNextHops(ingressVIP)
	a.Await("m1's failure", backendsUp(0, 1))
	contains(t, metricsOf(t, a),
		`routedlb_vip_advertised{vip="192.168.100.240"} 1`, `routedlb_vip_advertised{vip="192.168.100.250"} 0`,
		`routedlb_service_healthy_backends{service="api"} 1`, `routedlb_service_min_backends{service="web"} 1`,
		`routedlb_backend_up{backend="m0",service="api"} 1`, `routedlb_backend_up{backend="m1",service="api"} 0`,
		`routedlb_bgp_session_up{neighbor="192.168.11.1"} 1`)
	// Ready speaks of the config, not of the backends.
	for path, want := range map[string]int{"/healthz": 200, "/readyz": 200, "/v1/status": 200, "/v1/reload": 404} {
		if got, body, err := r.Client.Get("http://192.168.11.2:9179" + path); got != want {
			t.Errorf("%s: %d %s %v", path, got, body, err)
		}
	}
	contains(t, r.Client.Run("curl", "-s", "--noproxy", "*", "-X", "POST", "-w", "%{http_code}", "http://192.168.11.2:9179/v1/reload"), "404")
	r.router.Kill()
	r.Await("the session's metric", func() error {
		return expect(strings.Contains(metricsOf(t, a), `routedlb_bgp_session_up{neighbor="192.168.11.1"} 0`), "it is still 1")
	})
}

func TestLogsAreStructuredAndQuietWhileIdle(t *testing.T) {
	r := newRig(t)
	a := r.agent(standard)
	a.Args = []string{"--log-format", "json"}
	r.awaitServing(a.Start())
	a.Await("both", backendsUp(0, 2))
	r.w0.Stop()
	r.Await("the log line", func() error { return expect(strings.Contains(a.Output(), "connection refused on"), "none") })
	before := a.Output()
	r.awaitProbes(r.m0, 15)
	if after := a.Output(); after != before {
		t.Errorf("logged while idle: %s", after[len(before):])
	}
	var last map[string]any
	for line := range strings.Lines(before) {
		last = decode(t, line)
	}
	if last["msg"] != "VIP withdrawn" || last["vip"] != "192.168.100.250" || last["cause"] != "no_healthy_service" {
		t.Errorf("the last line is %v", last)
	}
}

func TestPasswordStaysSecret(t *testing.T) {
	const password = "hunter2-md5"
	r := newRigWith(t, lab.RouterOptions{Kind: lab.BIRD, Password: password})
	config := routed + "    password: " + password + "\n" + apiService
	a := r.serve(config)
	seen := a.Ctl("render", a.ConfigPath).Stdout
	for _, slip := range []string{"*" + password, "[" + password + "]", "!" + password, "&" + password, password + strings.Repeat("x", 80)} {
		a.WriteConfig(edit(t, config, password, slip))
		seen += a.Ctl("reload").Stderr + a.Ctl("status").Stdout + a.Ctl("status", "-o", "json").Stdout
	}
	if seen += a.Output() + metricsOf(t, a); strings.Contains(seen, password) {
		t.Errorf("the password got out:\n%s", seen)
	}
	for _, dir := range []string{a.RunDir, a.StateDir} {
		err := filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
			info, err := os.Stat(path)
			if err == nil && info.Mode()&0o007 != 0 && filepath.Ext(path) != ".pid" {
				t.Errorf("%s has mode %s", path, info.Mode())
			}
			return err
		})
		if err != nil {
			t.Error(err)
		}
	}
}

func TestLogThatNobodyReadsHoldsUpNothing(t *testing.T) {
	r := newRig(t)
	fifo := filepath.Join(r.Dir, "log")
	if err := syscall.Mkfifo(fifo, 0o600); err != nil {
		t.Fatal(err)
	}
	fd, err := syscall.Open(fifo, syscall.O_RDWR|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer syscall.Close(fd)
	for err == nil {
		_, err = syscall.Write(fd, make([]byte, 4096))
	}
	a := r.agent(standard)
	a.Process = r.rack.LB.Start(nil, append([]string{"sh", "-c", `exec "$@" 2>"$0"`, fifo}, a.Command()...)...)
	r.awaitServing(a)
	r.w0.Stop()
	r.router.AwaitNextHops(ingressVIP)
	a.Signal(syscall.SIGTERM)
	if code := a.Wait(); code != 0 {
		t.Errorf("exit code %d", code)
	}
}
