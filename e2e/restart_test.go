package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/internal/lab"
)

func TestRestartChangesNoRoute(t *testing.T) {
	eachRouter(t, func(t *testing.T, kind lab.RouterKind) {
		for _, bfd := range []time.Duration{0, routerBFD} {
			for _, routers := range []int{1, 2} {
				t.Run(fmt.Sprintf("BFD %s, %d routers", bfd, routers), func(t *testing.T) {
					r := newRigWith(t, lab.RouterOptions{Kind: kind, BFD: bfd})
					last, config := r.router, routed
					if routers == 2 {
						last = r.StartRouter(lab.RouterOptions{Kind: kind, BFD: bfd, Host: r.SecondRouter()})
						config += "  - ip: 192.168.11.254\n"
					}
					a := r.serve(config + dualStack(t))
					last.AwaitNextHops(apiVIP, lb1)
					last.AwaitNextHops(vip6, r.rack.IPv6(lab.LBHost))
					if bfd != 0 {
						r.awaitBFD(a, last)
					}
					stream, changes, end := r.Client.OpenStream(apiPort), len(last.Changes()), r.steady(apiURL)

					started := a.Status().StartedAt
					if result := a.Ctl("restart"); result.Code != 0 || !a.Status().StartedAt.After(started) {
						t.Fatalf("got %+v", result)
					}
					a.Signal(syscall.SIGUSR2)
					if code := a.Wait(); code != 0 {
						t.Errorf("exit code %d", code)
					}
					r.awaitProbes(r.m0, 8) // longer than BFD would usually wait
					a.Start().Await("health", healthy)
					r.awaitProbes(r.m0, 30) // past the restart time
					end()
					if err := stream.Ping(); err != nil || len(last.Changes()) != changes {
						t.Errorf("stream: %v; routes: %+v", err, last.Changes()[changes:])
					}
					if bfd != 0 {
						r.awaitBFD(a, last)
					}
					// The new agent is in charge of the routes that it inherited.
					r.m0.Stop()
					r.m1.Stop()
					last.AwaitNextHops(apiVIP)
				})
			}
		}
	})
}

func TestRoutesGoWhenNoAgentFollowsAHandover(t *testing.T) {
	eachRouter(t, func(t *testing.T, kind lab.RouterKind) {
		r := newRigWith(t, lab.RouterOptions{Kind: kind, BFD: routerBFD})
		a := r.serve(standard)
		r.awaitBFD(a)
		a.Signal(syscall.SIGUSR2)
		r.router.AwaitNextHops(apiVIP)
	})
}

func TestRestartRunsTheBinaryOnDisk(t *testing.T) {
	r := newRig(t)
	a := r.agent(standard)
	a.BinDir = filepath.Dir(r.WriteFile("bin/README", ""))
	install := func(name, from string) {
		t.Helper()
		path := filepath.Join(a.BinDir, name)
		if os.Remove(path); os.Symlink(from, path) != nil {
			t.Fatal("cannot link", path)
		}
	}
	install("lbctl", filepath.Join(releaseBin, "lbctl"))
	install("lbagent", filepath.Join(raceBin, "lbagent"))
	r.awaitServing(a.Start())
	started, end := a.Status().StartedAt, r.steady(apiURL)

	install("lbagent", "/bin/false")
	result := a.Ctl("restart")
	if contains(t, result.Stderr, "does not run as lbagent"); result.Code != 1 || !a.Status().StartedAt.Equal(started) {
		t.Errorf("got %+v", result)
	}
	install("lbagent", filepath.Join(releaseBin, "lbagent"))
	// An edit that was not reloaded gets a reload's care.
	r.standIn(10, 7001)
	a.WriteConfig(edit(t, standard, "backend_port: 7000", "backend_port: 7001"))
	result = a.Ctl("restart")
	end()
	if running, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", a.PID())); result.Code != 0 || !strings.Contains(running, "release") {
		t.Errorf("%s runs after %+v", running, result)
	}
	if got := ask(t, r.Client, apiURL).Backend.Port(); got != 7001 {
		t.Errorf("port %d answered", got)
	}
}

func TestRestartWithoutGracefulRestartNeedsForce(t *testing.T) {
	r := newRig(t)
	a := r.serve(routed + "    graceful_restart: false\n" + apiService)
	result := a.Ctl("restart")
	if contains(t, result.Stderr, "no graceful restart", "--force"); result.Code != 1 {
		t.Errorf("got %+v", result)
	}
	start := time.Now()
	if result := a.Ctl("restart", "--force"); result.Code != 0 {
		t.Errorf("got %+v", result)
	}
	r.awaitWithdrawal(start)
	r.awaitServing(a)
}

func TestAfterACrashWhatTheFileNoLongerNamesIsRemoved(t *testing.T) {
	t.Parallel()
	for _, stored := range []bool{true, false} {
		t.Run(fmt.Sprint("last good config ", stored), func(t *testing.T) {
			r := newRig(t)
			a := r.serve(edit(t, routed, "11.1\n", "11.1\n    graceful_restart: 1h\n") + apiService + webService)
			stream := r.Client.OpenStream(apiPort)
			end := r.Client.StartLoad(apiURL)
			a.Kill()
			if !stored {
				os.RemoveAll(a.StateDir)
				os.Remove(filepath.Join(a.RunDir, "in-force.json"))
			}
			a.WriteConfig(routed + apiService)
			a.Start().Await("the new file", func(s *api.Status) bool { return s.Healthy && len(s.VIPs) == 1 })
			r.router.AwaitNextHops(ingressVIP)
			r.Await("the rest to go", func() error {
				state := networkState(r.rack.LB) + r.rack.LB.Run("ss", "-ltn")
				return expect(!strings.Contains(state, "100.250"), "%s", state)
			})
			r.awaitMore(end)
			if failures := end.Stop(); len(failures) > 0 || stream.Ping() != nil {
				t.Errorf("failures: %v", failures)
			}
		})
	}
}
