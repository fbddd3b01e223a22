package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/routedlb/routedlb/agent/api"
)

// startSystemd runs a real service manager on the LB, with only the given
// units. It is a user manager that answers where the system's would: /run is
// the sandbox's own. It gets a cgroup of its own, which is removed afterwards.
func (r *rig) startSystemd(units map[string]string) {
	t := r.t
	t.Helper()
	units["idle.target"] = "[Unit]\nDefaultDependencies=no\n"
	for name, text := range units {
		r.WriteFile("units/"+name, text)
	}
	if err := os.MkdirAll("/run/systemd/system", 0o755); err != nil {
		t.Fatal(err)
	}
	group := r.NewCgroup()
	r.rack.LB.Start([]string{"XDG_RUNTIME_DIR=/run", "HOME=" + r.Dir, "SYSTEMD_UNIT_PATH=" + filepath.Join(r.Dir, "units"), "SYSTEMD_LOG_TARGET=console"},
		"sh", "-c", `echo $$ > "$0/cgroup.procs" && exec unshare -C -m sh -c \
			'mount -t cgroup2 none /sys/fs/cgroup && exec /lib/systemd/systemd --user --unit=idle.target'`, group)
	r.Await("systemd", func() error {
		_, err := r.rack.LB.Try("", "systemctl", "is-active", "idle.target")
		return err
	})
}

func TestUnderSystemd(t *testing.T) {
	r := newRig(t)
	lb, a := r.rack.LB, r.rack.LB.NewAgent(releaseBin, standard)
	a.Args = []string{"--haproxy-unit", "proxy.service"}
	log := filepath.Join(r.Dir, "agent.log")
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(readFile(t, log))
		}
	})
	const head = "[Unit]\nDefaultDependencies=no\n[Service]\nSlice=-.slice\n"
	r.startSystemd(map[string]string{
		"agent.service": head + fmt.Sprintf("Type=notify\nWatchdogSec=2s\nWatchdogSignal=SIGKILL\nRestart=on-failure\n"+
			"StandardOutput=append:%s\nExecStart=%s\n", log, strings.Join(a.Command(), " ")),
		"proxy.service": head + fmt.Sprintf("Restart=on-failure\nExecStart=/usr/bin/env haproxy -W -f %[1]s/haproxy.cfg -S %[1]s/haproxy-master.sock,mode,600\n", a.RunDir),
	})
	show := func(unit, property string) string {
		return strings.TrimSpace(lb.Run("systemctl", "show", "--value", "-p", property, unit))
	}

	// READY comes once the config is in force, and does not wait for backends.
	r.w0.Stop()
	lb.Run("systemctl", "start", "agent.service")
	if s := a.Status(); !s.Ready || show("proxy.service", "ActiveState") != "active" {
		t.Fatalf("systemd was told READY at %+v", s)
	}
	r.w0.Start()
	r.awaitServing(a)
	a.Reload(standard + "    balance: leastconn\n")
	stream := r.Client.OpenStream(apiPort)

	// More feeds than one period holds show that the watchdog is kept quiet.
	feeds := map[string]bool{}
	r.Await("the watchdog to be fed", func() error {
		feeds[show("agent.service", "WatchdogTimestampMonotonic")] = true
		return expect(len(feeds) > 5, "%d feeds", len(feeds))
	})
	if restarts := show("agent.service", "NRestarts"); restarts != "0" {
		t.Errorf("%s restarts of a sound agent", restarts)
	}

	pid, _ := strconv.Atoi(show("agent.service", "MainPID"))
	if pid <= 1 || syscall.Kill(pid, syscall.SIGSTOP) != nil {
		t.Fatalf("cannot freeze pid %d", pid)
	}
	r.Await("the watchdog to bite", func() error {
		return expect(show("agent.service", "NRestarts") == "1" && show("agent.service", "SubState") == "running", "not yet")
	})
	r.awaitServing(a)
	if err := stream.Ping(); err != nil {
		t.Errorf("HAProxy did not outlive the agent: %v", err)
	}

	worker := a.Status().HAProxy.PID
	killHAProxy(lb)
	a.Await("a new HAProxy", func(s *api.Status) bool { return s.Healthy && s.HAProxy.PID != worker })
	r.awaitServing(a)
	ask(t, r.Client, apiURL)

	lb.Run("systemctl", "stop", "agent.service")
	r.router.AwaitNextHops(apiVIP)
	r.Await("HAProxy's unit to stop", func() error { return expect(lb.PIDs("haproxy") == nil, "it runs") })
}
