package agent

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"runtime/debug"
	"slices"
	"time"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/agent/config"
	"github.com/routedlb/routedlb/internal/version"
)

// startingPoint is what the agent finds on disk when it starts.
type startingPoint struct {
	// file is nil when it has problems.
	file     *candidate
	problems config.Problems
	stored   *candidate
}

func (a *agent) readAtStart() startingPoint {
	var p startingPoint
	p.file, p.problems = a.readFile(a.Node)
	p.stored = a.readLastGood()
	return p
}

// start puts the file in force or, failing that, the last good config.
func (a *agent) start(ctx context.Context, p startingPoint) error {
	a.Log.Info("starting", "version", version.String(), "config", a.ConfigPath)
	defer debug.FreeOSMemory()
	// An HAProxy that is still serving is taken over as it is. The file's changes
	// then get the same care as any reload.
	resume := p.file != nil && p.stored != nil && a.proxy.Running() && !p.file.sameAs(p.stored.plan) &&
		p.file.node.Name == p.stored.node.Name && p.file.node.Routed() == p.stored.node.Routed()
	switch {
	case resume && a.apply(ctx, p.stored) == nil:
		a.loop.do(func(in *intent) { in.ready = true })
		a.conclude(p.file, a.apply(ctx, p.file))
	case p.file != nil:
		if p.problems = a.apply(ctx, p.file); p.problems == nil {
			a.conclude(p.file, nil)
			break
		}
		fallthrough
	default:
		if p.stored == nil || p.file != nil && p.file.sameAs(p.stored.plan) {
			return p.problems
		}
		if more := a.apply(ctx, p.stored); more != nil {
			return slices.Concat(p.problems, config.Problems{{Message: "the last good config fails too:"}}, more)
		}
		a.conclude(nil, p.problems)
	}
	a.loop.do(func(in *intent) { in.ready = true })
	notifySystemd("READY=1")
	return nil
}

type reloadRequest struct {
	// answer, unless nil, has room for the result.
	answer chan<- api.ReloadResult
}

// serveReloads reads the file once for all the requests that are waiting.
func (a *agent) serveReloads(ctx context.Context) {
	for {
		var waiting []reloadRequest
		select {
		case <-ctx.Done():
			return
		case first := <-a.reloads:
			waiting = append(waiting, first)
		}
		for len(a.reloads) > 0 {
			waiting = append(waiting, <-a.reloads)
		}
		result := a.reload(ctx)
		for _, request := range waiting {
			if request.answer != nil {
				request.answer <- result
			}
		}
		debug.FreeOSMemory()
	}
}

func (a *agent) reload(ctx context.Context) api.ReloadResult {
	current := a.loop.snapshot().plan
	node := a.Node
	if node == "" {
		// Once chosen, the node stays: an edit must not turn lb1 into lb2.
		node = current.node.Name
	}
	c, problems := a.readFile(node)
	if c == nil && node != a.Node {
		if other, _ := a.readFile(""); other != nil {
			problems = config.Problems{{File: a.ConfigPath, Message: fmt.Sprintf(
				"this agent runs node %q, and the file now makes this machine %q; restart the agent to take the new name", node, other.node.Name)}}
		}
	}
	if c != nil {
		problems = a.apply(ctx, c)
	}
	a.conclude(c, problems)
	a.loop.do(func(in *intent) {
		if in.config.Reloads++; problems != nil {
			in.config.ReloadFailures++
		}
	})
	if problems != nil {
		return api.ReloadResult{Problems: problems}
	}
	return api.ReloadResult{OK: true, Changed: !c.sameAs(current), Problems: append(config.Problems{}, c.file.Warnings...)}
}

// conclude records what became of the file.
func (a *agent) conclude(c *candidate, refusal config.Problems) {
	if refusal != nil {
		for _, p := range refusal {
			a.Log.Error("the file is refused; the last good config serves", "problem", p.String())
		}
		a.loop.do(func(in *intent) { in.config.LastGood, in.config.Errors = true, refusal })
		return
	}
	for _, p := range c.file.Warnings {
		a.Log.Warn("the file draws a warning", "problem", p.String())
	}
	var unsaved string
	if err := a.saveLastGood(c); err != nil {
		unsaved = err.Error()
		a.Log.Error("cannot store the last good config", "error", err)
	}
	a.loop.do(func(in *intent) { in.config.LastGood, in.config.Errors, in.unsaved = false, nil, unsaved })
	a.Log.Info("config in force", "path", c.source.Path, "services", len(c.node.Services), "vips", len(c.vips))
}

// apply puts c in force, or returns why not with the current plan still serving.
func (a *agent) apply(ctx context.Context, c *candidate) config.Problems {
	if err := a.switchTo(ctx, c.plan); err != nil {
		a.loop.do(func(in *intent) { in.next, in.withdrawing, in.releasing = nil, false, false })
		return c.file.Locate(c.node, err)
	}
	a.loop.do(func(in *intent) { in.config.LoadedAt, in.config.Warnings = c.source.LoadedAt, c.file.Warnings })
	return nil
}

func (a *agent) switchTo(ctx context.Context, next *plan) error {
	now := a.loop.snapshot()
	if now.plan != nil && now.plan.node.Routed() != next.node.Routed() {
		return errors.New("a reload cannot add the first of bgp_neighbors or remove the last, " +
			"since that changes how VIPs answer ARP; stop the agent and start it again")
	}
	if err := checkPrivileges(next); err != nil {
		return err
	}
	a.loop.do(func(in *intent) { in.next = next })
	if now.plan != nil && slices.ContainsFunc(now.plan.vips, func(v netip.Addr) bool { return !next.has(v) }) {
		if err := a.proxy.Check(ctx, next.proxy); err != nil {
			return err
		}
		if err := a.retireVIPs(ctx, next); err != nil {
			return err
		}
	}
	if err := a.proxy.Set(ctx, next.proxy); err != nil {
		return err
	}
	return a.loop.await(ctx, func(s *snapshot) bool { return s.plan == next && s.kernelSettled })
}

// retireVIPs takes the VIPs that next lacks out of service while HAProxy still
// knows them. Until routers have moved on they must answer, and once HAProxy
// has forgotten them, other services' wildcards would.
func (a *agent) retireVIPs(ctx context.Context, next *plan) error {
	before := a.loop.snapshot()
	a.loop.do(func(in *intent) { in.withdrawing = true })
	for i, v := range before.vips {
		if v.advertised && before.plan.node.Routed() && !next.has(before.plan.vips[i]) {
			select {
			case <-time.After(next.node.WithdrawGrace):
			case <-ctx.Done():
				return ctx.Err()
			}
			break
		}
	}
	a.loop.do(func(in *intent) { in.releasing = true })
	return a.loop.await(ctx, func(s *snapshot) bool { return s.kernelSettled })
}
