package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/bgp"
	"github.com/routedlb/routedlb/bgp/bfd"
	"github.com/routedlb/routedlb/haproxy"
	"github.com/routedlb/routedlb/internal/store"
)

// ErrRestart is returned by Run when it has handed over, and the caller should
// now execute Options.Executable in its own place.
var ErrRestart = errors.New("restart requested")

const handoverVersion = 1

// handover is what one process leaves for the next, beside HAProxy and the VIPs.
type handover struct {
	store.Header
	BFD []bfd.Suspended `json:"bfd"`
}

func (a *agent) handoverPath() string { return filepath.Join(a.RunDir, "handover.json") }

// handOver stops without withdrawing.
func (a *agent) handOver() {
	a.loop.close()
	err := store.Write(a.handoverPath(), handoverVersion, &handover{BFD: a.speaker.HandOver()})
	if err != nil {
		a.Log.Warn("BFD will start afresh, and routers may drop the routes for a moment", "error", err)
	}
	a.Log.Info("handed over; HAProxy and the routes stay for the next agent")
}

// takeOver tells the speaker that routers may still hold our routes, as they do
// after a handover and for a while after a crash.
func (a *agent) takeOver() {
	var left handover
	if err := store.Read(a.handoverPath(), handoverVersion, &left); err != nil && !errors.Is(err, fs.ErrNotExist) {
		a.Log.Warn("cannot resume BFD", "error", err)
	}
	// The file stays, for the next try if this start fails. What is in it expires by itself.
	if a.proxy.Running() {
		a.speaker.Resume(left.BFD)
	}
}

// checkRestart says what a restart would cost, or why it cannot be done.
func (a *agent) checkRestart(ctx context.Context, force bool) (api.ChangeResult, error) {
	s := a.loop.snapshot()
	if !s.ready || s.stopping {
		return api.ChangeResult{}, errors.New("the agent is starting or stopping; try again")
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if out, err := exec.CommandContext(ctx, a.Executable, "--version").CombinedOutput(); err != nil || !strings.HasPrefix(string(out), "lbagent ") {
		return api.ChangeResult{}, fmt.Errorf("not restarted: %s does not run as lbagent (%v, %.100q); install it again", a.Executable, describe(err), out)
	}
	if _, err := haproxy.FindBinary(ctx, a.HAProxyBinary); err != nil {
		return api.ChangeResult{}, fmt.Errorf("not restarted: %w", err)
	}
	if first := a.readAtStart(); first.file == nil && first.stored == nil {
		return api.ChangeResult{}, fmt.Errorf("%w\nnot restarted: no last good config is stored, so the next agent could not start", first.problems)
	}
	var warnings []string
	for _, n := range s.neighbors {
		if n.State == bgp.Established && !n.GracefulRestart && s.anyAdvertised() {
			warnings = append(warnings, fmt.Sprintf("neighbor %s has no graceful restart, so it drops our routes until the new agent is up", n.Name))
		}
	}
	return api.ChangeResult{OK: warnings == nil || force, Warnings: warnings}, nil
}

func describe(err error) string {
	if err == nil {
		return "exit status 0"
	}
	return err.Error()
}
