package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/internal/lab"
)

func masterPID(a *lab.Agent) int {
	worker := a.Status().HAProxy.PID
	return slices.DeleteFunc(a.Host.PIDs("haproxy"), func(pid int) bool { return pid == worker })[0]
}

func inBackground(a *lab.Agent, args ...string) (wait func() lab.Result) {
	var (
		command sync.WaitGroup
		result  lab.Result
	)
	command.Go(func() { result = a.Ctl(args...) })
	return func() lab.Result { command.Wait(); return result }
}

func proving(s *api.Status) bool { return s.Config.Proving != nil }

func TestHAProxyDeathProvesNoBackend(t *testing.T) {
	r := newRig(t)
	a := r.serve(standard)
	a.WriteConfig("proof_timeout: 4s" + edit(t, standard, "backend_port: 7000", "backend_port: 7001"))
	reload := inBackground(a, "reload")
	signalPID(t, a.Await("the wait", proving).HAProxy.PID, syscall.SIGKILL)
	if result := reload(); result.Code != 1 {
		t.Errorf("got %+v", result)
	}
	a.Await("the old backends", backendsUp(0, 2))
	r.router.AwaitNextHops(apiVIP, lb1)
}

// holdSockets keeps a process's listeners open after its death, which the kernel
// does for a moment by itself.
func holdSockets(t *testing.T, pid int) (release func()) {
	t.Helper()
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		t.Fatal(err)
	}
	held := []int{process}
	for number := range 64 {
		if fd, err := unix.PidfdGetfd(process, number, 0); err == nil {
			if protocol, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PROTOCOL); protocol == unix.IPPROTO_TCP {
				held = append(held, fd)
			} else {
				unix.Close(fd)
			}
		}
	}
	return func() {
		for _, fd := range held {
			unix.Close(fd)
		}
	}
}

func TestHAProxyDeathDuringAReload(t *testing.T) {
	r := newRig(t)
	a := r.serve(standard)
	signalPID(t, masterPID(a), syscall.SIGSTOP)
	a.WriteConfig(standard + "    max_connections: 77\n")
	reload := inBackground(a, "reload")
	r.Await("the agent to wait for the master", func() error {
		waiting := r.rack.LB.Run("ss", "-Hxl", "src", filepath.Join(a.RunDir, "haproxy-master.sock*"))
		return expect(len(waiting) > 0 && strings.Fields(waiting)[2] != "0", "%s", waiting)
	})
	release := holdSockets(t, a.Status().HAProxy.PID)
	killHAProxy(r.rack.LB)
	r.Await("the agent to meet the busy ports", func() error {
		return expect(strings.Contains(a.Output(), "waiting for the ended HAProxy's ports"), "it has not")
	})
	release()
	if result := reload(); result.Code != 0 {
		t.Errorf("got %+v", result)
	}
	r.awaitServing(a)
	contains(t, tellHAProxy(t, a, "show stat -1 1 -1 typed"), ".slim.1:CLP:u32:77")
}

func TestRestartKeepsWhatCouldNotBeStored(t *testing.T) {
	r := newRig(t)
	a := r.serve(routed + apiService)
	if err := syscall.Mount(a.StateDir, a.StateDir, "", syscall.MS_BIND, ""); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = syscall.Unmount(a.StateDir, syscall.MNT_DETACH) }()
	if err := syscall.Mount("", a.StateDir, "", syscall.MS_BIND|syscall.MS_REMOUNT|syscall.MS_RDONLY, ""); err != nil {
		t.Fatal(err)
	}
	a.Reload(standard)
	contains(t, a.Ctl("status").Stdout, "the last good config is not stored")
	r.router.AwaitNextHops(ingressVIP, lb1)
	end := r.steady(webURL)
	if result := a.Ctl("restart"); result.Code != 0 {
		t.Errorf("got %+v", result)
	}
	end()
}

func TestReloadDoesNotWaitBehindARestartsProof(t *testing.T) {
	r := newRig(t)
	a := r.serve(standard)
	end := r.steady(apiURL)
	a.WriteConfig("proof_timeout: 4m" + edit(t, standard, "backend_port: 7000", "backend_port: 7001"))
	restart := inBackground(a, "restart")
	a.Await("the wait", func(s *api.Status) bool { return proving(s) && s.Ready })
	a.Reload(standard)
	if result := restart(); result.Code != 0 {
		t.Errorf("got %+v", result)
	}
	end()
}

func TestFailedStartDoesNotSpoilTheHandover(t *testing.T) {
	r := newRigWith(t, lab.RouterOptions{Kind: lab.BIRD, BFD: routerBFD})
	a := r.serve(routed + "    graceful_restart: 30s\n" + apiService)
	r.awaitBFD(a)
	end := r.steady(apiURL)
	a.Signal(syscall.SIGUSR2)
	a.Wait()
	a.Args = []string{"--metrics-listen", ":8404"}
	failsToStart(t, a, "port 8404 is in use")
	a.Args = nil
	r.awaitBFD(a.Start())
	end()
}
