package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/routedlb/routedlb/internal/lab"
)

func failsToStart(t *testing.T, a *lab.Agent, parts ...string) {
	t.Helper()
	if code := a.Launch().Wait(); code != 1 {
		t.Errorf("exit code %d", code)
	}
	contains(t, a.Output(), parts...)
}

func TestInvalidFileAtStart(t *testing.T) {
	r := newRig(t)
	broken := edit(t, standard, "check inter", "chekc inter", "frontend_port: 80", "frontend_port: 80000")
	a := r.agent(broken)
	failsToStart(t, a, "config.yaml:12:19: ", `did you mean "check"?`, "config.yaml:17:20: ", "out of range")
	if r.rack.LB.PIDs("") != nil || onLoopback(r.rack.LB, apiVIP) {
		t.Error("a refused start left something behind")
	}
}

func TestLastGoodConfigServesAfterAReboot(t *testing.T) {
	r := newRigWith(t, lab.RouterOptions{Kind: lab.BIRD, Password: "s3cret-key"})
	key := r.WriteFile("lb1/key", "s3cret-key\n")
	good := routed + "    password_file: key\n" + apiService
	a := r.serve(good)
	a.Signal(syscall.SIGTERM)
	a.Wait()
	if err := os.RemoveAll(a.RunDir); err != nil {
		t.Fatal(err)
	}
	os.Remove(key)

	a.WriteConfig(good + "    balanse: source\n")
	a.Start()
	r.router.AwaitNextHops(apiVIP, lb1)
	ask(t, r.Client, apiURL)
	status := a.Ctl("status")
	if contains(t, status.Stdout, "last good config", `config.yaml:16:5: service "api": unknown key "balanse"`); status.Code != 1 {
		t.Errorf("status exited %d", status.Code)
	}
	contains(t, metricsOf(t, a), "routedlb_config_last_good 1")

	r.WriteFile("lb1/key", "s3cret-key\n")
	a.Reload(good)
	if status := a.Ctl("status"); status.Code != 0 {
		t.Errorf("after the mend: %+v", status)
	}
}

func TestRefusedReloadChangesNothing(t *testing.T) {
	r := newRig(t)
	r.rack.LB.Listen(":5000")
	a := r.serve(standard)
	worker, rendered := a.Status().HAProxy.PID, readFile(t, filepath.Join(a.RunDir, "haproxy.cfg"))
	end := r.steady(webURL)
	for config, want := range map[string]string{
		"services: [":     "not valid YAML",
		"":                "the file is empty",
		routed:            "services is missing",
		apiService:        "cannot add the first of bgp_neighbors or remove the last",
		standard + "  - ": "empty item",
		// These two also drop a VIP, which must not be withdrawn on the way.
		routed + edit(t, apiService, "check inter", "ssl ca-file /nowhere inter"): `config.yaml:12:19: service "api": HAProxy `,
		routed + edit(t, apiService, "port: 6443", "port: 5000"):                  `config.yaml:9:20: service "api": port 5000 is in use by "`,
	} {
		a.WriteConfig(config)
		result := a.Ctl("reload")
		if contains(t, result.Stderr, want, "not reloaded"); result.Code != 1 {
			t.Errorf("exit code %d", result.Code)
		}
	}
	end()
	if s := a.Status(); s.HAProxy.PID != worker || !s.Config.LastGood || s.Config.ReloadFailures != 7 ||
		readFile(t, filepath.Join(a.RunDir, "haproxy.cfg")) != rendered {
		t.Errorf("got %+v", s)
	}
}

func TestStartNamesWhatItLacks(t *testing.T) {
	t.Parallel()
	t.Run("HAProxy", func(t *testing.T) {
		a := newBareRig(t).agent(standard)
		a.Args = []string{"--haproxy-binary", "/nowhere/haproxy"}
		failsToStart(t, a, "HAProxy is not installed", "dnf install haproxy")
	})
	t.Run("a new enough HAProxy", func(t *testing.T) {
		r := newBareRig(t)
		standIn := r.WriteFile("haproxy-1.8-stand-in", "#!/bin/sh\necho 'HA-Proxy version 1.8.27-493ce0b 2020/11/06'\n")
		if err := os.Chmod(standIn, 0o755); err != nil {
			t.Fatal(err)
		}
		a := r.agent(standard)
		a.Args = []string{"--haproxy-binary", standIn}
		failsToStart(t, a, "HAProxy 1.8.27, which is too old", "2.4 or later")
	})
	t.Run("a port", func(t *testing.T) {
		r := newBareRig(t)
		// Another HAProxy, which the kernel would let ours share the port with.
		other := r.rack.LB.Start(nil, "haproxy", "-db", "-f", r.WriteFile("other.cfg", "frontend f\n bind :::6443 v4v6\n timeout client 1s\n"))
		r.Await("the other HAProxy", func() error { return expect(strings.Contains(r.rack.LB.Run("ss", "-ltn"), ":6443"), "not yet") })
		failsToStart(t, r.agent(standard), fmt.Sprintf(`config.yaml:9:20: service "api": port 6443 is in use by "haproxy" (pid %d); stop that`, other.PID()))
	})
	t.Run("the metrics port", func(t *testing.T) {
		r := newBareRig(t)
		r.rack.LB.Listen(":9179")
		failsToStart(t, r.agent(standard), "--metrics-listen", "port 9179 is in use")
	})
	t.Run("the run folder", func(t *testing.T) {
		r := newRig(t)
		first := r.serve(standard)
		end := r.steady(apiURL)
		failsToStart(t, r.agent(standard), fmt.Sprintf("another lbagent (pid %d)", first.PID()), "--run-dir")
		end()
		first.Await("health", healthy)
	})
	for capability, want := range map[string]string{"net_admin": "CAP_NET_ADMIN", "net_bind_service": "CAP_NET_BIND_SERVICE"} {
		t.Run(want, func(t *testing.T) {
			r := newBareRig(t)
			p := r.rack.LB.Start(nil, append([]string{"setpriv", "--bounding-set", "-" + capability}, r.agent(standard).Command()...)...)
			code := p.Wait()
			if contains(t, p.Output(), want, "run as root"); code != 1 {
				t.Errorf("exit code %d", code)
			}
		})
	}
}
