// Package agent runs a load balancer: it keeps HAProxy on the LB file, and
// announces each VIP for as long as it can be served.
//
// One goroutine, the loop, owns the state. Whatever wakes it, it works out the
// whole desired state and hands that to parts that never make it wait. Slow
// work, such as a reload, runs beside it, and readers get a snapshot.
package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/routedlb/routedlb/agent/internal/discovery"
	"github.com/routedlb/routedlb/agent/internal/metrics"
	"github.com/routedlb/routedlb/agent/internal/vip"
	"github.com/routedlb/routedlb/bgp"
	"github.com/routedlb/routedlb/haproxy"
	"github.com/routedlb/routedlb/internal/notify"
)

// Options are lbagent's flags.
type Options struct {
	ConfigPath string
	Node       string
	RunDir     string
	StateDir   string
	// MetricsListen is the address of the read-only TCP port; empty means none.
	MetricsListen string
	// WebConfig is a Prometheus web configuration file, which gives that port TLS and passwords.
	WebConfig     string
	HAProxyBinary string
	HAProxyUnit   string
	// Executable is the program that a restart would run.
	Executable string
	// Log must never wait, or it holds up routes.
	Log *slog.Logger
}

type agent struct {
	Options
	loop    *loop
	proxy   *haproxy.Supervisor
	keeper  *vip.Keeper
	speaker *bgp.Speaker
	cluster *discovery.Watcher
	metrics *metrics.Exporter
	started time.Time
	// secure means that the read-only port speaks TLS.
	secure  atomic.Bool
	history history

	reloads chan reloadRequest
	// forcePending means that a forced request is among reloads.
	forcePending                   atomic.Bool
	restarts                       notify.Signal
	storingDrains, drainingBackend sync.Mutex
}

// Run serves until signals says to stop. SIGHUP reloads the file; SIGTERM and
// SIGINT withdraw the routes and undo everything; SIGUSR2 leaves all in place
// for the next agent.
func Run(options Options, signals <-chan os.Signal) error {
	for _, path := range []*string{&options.ConfigPath, &options.RunDir, &options.StateDir} {
		absolute, err := filepath.Abs(*path)
		if err != nil {
			return err
		}
		*path = absolute
	}
	unlock, err := claimRunDir(options.RunDir)
	if err != nil {
		return err
	}
	defer unlock()
	a := &agent{Options: options, reloads: make(chan reloadRequest, 64), restarts: notify.NewSignal(), started: time.Now()}
	a.Log = slog.New(historyHandler{Handler: options.Log.Handler(), history: &a.history})
	first := a.readAtStart()
	if first.file == nil && first.stored == nil {
		return first.problems
	}
	binary, err := haproxy.FindBinary(context.Background(), options.HAProxyBinary)
	if err != nil {
		return err
	}
	if a.keeper, err = vip.NewKeeper(a.RunDir, a.Log); err != nil {
		return err
	}
	defer a.keeper.Close()
	a.proxy = haproxy.NewSupervisor(haproxy.Options{Binary: binary, RunDir: a.RunDir, Unit: a.HAProxyUnit, Log: a.Log})
	defer a.proxy.Close()
	a.speaker = bgp.NewSpeaker(a.Log)
	a.metrics = metrics.New(metrics.Sources{Status: a.status, Traffic: a.proxy.Traffic})
	a.speaker.OnReaction = a.metrics.ObserveReaction
	a.cluster = discovery.NewWatcher(a.Log)
	defer a.cluster.Close()
	a.takeOver()
	a.loop = newLoop(a)
	defer a.loop.close()
	closeServers, err := a.serve()
	if err != nil {
		return err
	}
	defer closeServers()
	return a.supervise(first, signals)
}

func (a *agent) supervise(first startingPoint, signals <-chan os.Signal) error {
	ctx, cancel := context.WithCancel(context.Background())
	var applier sync.WaitGroup
	stopApplier := func() { cancel(); applier.Wait() }
	defer stopApplier()
	failed := make(chan error, 1)
	applier.Go(func() {
		if err := a.start(ctx, first); err != nil {
			failed <- err
			return
		}
		a.serveReloads(ctx)
	})
	for {
		select {
		case err := <-failed:
			return err
		case <-a.restarts:
			stopApplier()
			a.handOver()
			return ErrRestart
		case signal := <-signals:
			if signal == syscall.SIGUSR2 {
				stopApplier()
				a.handOver()
				return nil
			}
			if signal != syscall.SIGHUP {
				a.Log.Info("stopping", "signal", signal)
				return a.stop(stopApplier)
			}
			a.requestReload()
		}
	}
}

// stop withdraws first, and goes on serving until routers have had time to act.
func (a *agent) stop(stopApplier func()) error {
	notifySystemd("STOPPING=1")
	before := a.loop.snapshot()
	a.loop.do(func(in *intent) { in.stopping = true })
	stopApplier()
	var grace time.Duration
	if before.plan != nil {
		grace = before.plan.node.WithdrawGrace
		notifySystemd(fmt.Sprint("EXTEND_TIMEOUT_USEC=", (2*grace + 10*time.Second).Microseconds()))
		if before.plan.node.Routed() && before.anyAdvertised() {
			time.Sleep(grace)
		}
	}
	a.loop.close()
	a.speaker.Close()
	a.forgetRoutes()
	// HAProxy goes before the addresses, so that clients are told and do not hang.
	err := errors.Join(a.proxy.Stop(context.Background(), grace), a.keeper.Remove())
	a.Log.Info("stopped")
	return err
}
