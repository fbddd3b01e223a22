package agent

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/routedlb/routedlb/agent/internal/vip"
	"github.com/routedlb/routedlb/bgp"
	"github.com/routedlb/routedlb/bgp/bfd"
	"github.com/routedlb/routedlb/haproxy"
)

// Two empty files in the run folder say whether routers may hold our routes:
// the first while an agent answers for them, the second once it has gone.
const (
	attendedMark   = "routes.attended"
	unattendedMark = "routes.unattended"
)

const (
	flushPatience = 2 * time.Second
	// failedStartPause keeps an agent that cannot start from spinning. systemd 252 has no back-off of its own.
	failedStartPause = 2 * time.Second
)

func (a *agent) mark(name string) string { return filepath.Join(a.RunDir, name) }

func (a *agent) markAttended() {
	if err := os.WriteFile(a.mark(attendedMark), nil, 0o600); err != nil {
		a.Log.Warn("after a crash, routers will keep the routes for the whole graceful restart time", "error", err)
	}
}

// forgetRoutes removes what is of use only while routers hold our routes.
func (a *agent) forgetRoutes() {
	for _, path := range []string{a.inForcePath(), a.handoverPath(), a.mark(attendedMark), a.mark(unattendedMark)} {
		os.Remove(path)
	}
}

// AfterExit is for a service manager to call between agents, with systemd's word
// for how the last one ended. After a crash the next agent gets one chance to
// take the routes over unchanged. If it fails, or the last one hung, routers are
// told to drop them.
func AfterExit(options Options, result string) error {
	a := &agent{Options: options}
	unlock, err := claimRunDir(a.RunDir)
	if err != nil {
		return err
	}
	defer unlock()
	wasReady := os.Rename(a.mark(attendedMark), a.mark(unattendedMark)) == nil
	if hung := result == "watchdog" || result == "timeout"; result == "success" || wasReady && !hung {
		return nil
	}
	if a.flushRoutes(); !wasReady {
		time.Sleep(failedStartPause)
	}
	return nil
}

// takeMarks reports whether routers may hold routes of an earlier agent.
func (a *agent) takeMarks() bool {
	attended, unattended := os.Remove(a.mark(attendedMark)) == nil, os.Remove(a.mark(unattendedMark)) == nil
	return attended || unattended
}

func (a *agent) flushRoutes() {
	if last := a.readLastGood(); a.takeMarks() && last != nil {
		a.flush(last.bgp)
	}
}

// flushDropped is for the neighbours that the agent before had, and that now lacks.
func (a *agent) flushDropped(before *candidate, now *plan) {
	if !a.takeMarks() || before == nil {
		return
	}
	c := before.bgp
	c.Neighbors = slices.DeleteFunc(slices.Clone(c.Neighbors), func(old bgp.Neighbor) bool {
		return slices.ContainsFunc(now.bgp.Neighbors, func(n bgp.Neighbor) bool { return n.Name() == old.Name() })
	})
	a.flush(c)
}

// flush opens each session once without graceful restart, at which a router drops what it kept.
func (a *agent) flush(c bgp.Config) {
	if len(c.Neighbors) == 0 {
		return
	}
	for i := range c.Neighbors {
		c.Neighbors[i].GracefulRestart, c.Neighbors[i].BFD = 0, bfd.Timers{}
	}
	a.Log.Warn("no agent answers for the routes; telling the routers to drop them")
	speaker := bgp.NewSpeaker(a.Log)
	defer speaker.Close()
	speaker.Set(c)
	for timeout := time.After(flushPatience); slices.ContainsFunc(speaker.Status(), func(n bgp.Status) bool { return n.State != bgp.Established }); {
		select {
		case <-speaker.Changed():
		case <-timeout:
			return
		}
	}
}

// Clean does what an agent's own stop does, for one that could not: it withdraws
// the routes, ends HAProxy, and removes the addresses, rules and sysctls.
func Clean(options Options) (err error) {
	if options.RunDir, err = filepath.Abs(options.RunDir); err != nil {
		return err
	}
	a := &agent{Options: options}
	if _, err := os.Stat(a.RunDir); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	unlock, err := claimRunDir(a.RunDir)
	if err != nil {
		return err
	}
	defer unlock()
	a.flushRoutes()
	a.forgetRoutes()
	err = haproxy.NewSupervisor(haproxy.Options{RunDir: a.RunDir, Log: a.Log}).Stop(context.Background(), time.Second)
	keeper, failure := vip.NewKeeper(a.RunDir, a.Log)
	if failure == nil {
		failure = keeper.Remove()
	}
	return errors.Join(err, failure)
}
