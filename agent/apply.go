package agent

import (
	"context"
	"errors"
	"net/netip"
	"runtime/debug"
	"slices"
	"time"

	"github.com/routedlb/routedlb/agent/config"
	"github.com/routedlb/routedlb/internal/version"
)

// startingPoint is what the agent finds on disk when it starts.
type startingPoint struct {
	// file is nil when it has problems.
	file     *candidate
	problems config.Problems
	stored   *candidate
	// earlier is what the agent before ran, even as another node.
	earlier *candidate
}

func (a *agent) readAtStart() startingPoint {
	var p startingPoint
	p.file, p.problems = a.readFile(a.Node)
	if p.earlier = a.readLastGood(); p.earlier != nil && (a.Node == "" || p.earlier.source.Node == "" || p.earlier.source.Node == a.Node) {
		p.stored = p.earlier
	}
	if p.file != nil && p.stored != nil {
		// The API cannot be asked yet: it may lie behind this very node.
		p.file = p.file.withNodes(p.stored.source.Nodes)
	}
	return p
}

func (p startingPoint) losesNodes() bool {
	return (&snapshot{intent: intent{plan: p.stored.plan}}).checkNodes(p.file, "") != nil
}

// start puts the file in force or, failing that, the last good config.
func (a *agent) start(ctx context.Context, p startingPoint) error {
	a.Log.Info("starting", "version", version.String(), "config", a.ConfigPath)
	defer debug.FreeOSMemory()
	if err := a.proxy.SetDrains(ctx, a.loop.snapshot().drains.Backends); err != nil {
		return err
	}
	// An HAProxy that is still serving is taken over as it is. The file's changes
	// then get the same care as any reload. So do changes that find too few of the stored Nodes.
	resume := p.file != nil && p.stored != nil && (a.proxy.Running() || p.losesNodes()) && !p.file.sameAs(p.stored.plan) &&
		p.file.node.Name == p.stored.node.Name && p.file.node.Routed() == p.stored.node.Routed()
	switch {
	case resume && a.apply(ctx, p.stored, false) == nil:
		a.requestReload()
	case p.file != nil:
		if p.problems = a.apply(ctx, p.file, false); p.problems == nil {
			// Routes first: storing the file waits for the disk.
			a.loop.do(func(in *intent) { in.speaking = true })
			a.conclude(ctx, p.file, nil)
			break
		}
		fallthrough
	default:
		if p.stored == nil || p.file != nil && p.file.sameAs(p.stored.plan) {
			return p.problems
		}
		if more := a.apply(ctx, p.stored, false); more != nil {
			return slices.Concat(p.problems, config.Problems{{Message: "the last good config fails too:"}}, more)
		}
		a.conclude(ctx, nil, p.problems)
	}
	a.loop.do(func(in *intent) { in.speaking, in.ready = true, true })
	a.flushDropped(p.earlier, a.loop.snapshot().plan)
	a.markAttended()
	notifySystemd("READY=1")
	return nil
}

// conclude records what became of the file.
func (a *agent) conclude(ctx context.Context, c *candidate, refusal config.Problems) {
	a.forgetRemovedDrains(ctx, a.loop.snapshot().plan)
	if refusal != nil {
		for _, p := range refusal {
			a.Log.Error("the file is refused; the last good config serves", "problem", p.String())
		}
		a.loop.do(func(in *intent) { in.config.LastGood, in.config.Errors, in.config.Applying = true, refusal, false })
		return
	}
	for _, p := range c.file.Warnings {
		a.Log.Warn("the file draws a warning", "problem", p.String())
	}
	a.storeLastGood(c)
	a.loop.do(func(in *intent) { in.config.LastGood, in.config.Errors, in.config.Applying = false, nil, false })
	a.Log.Info("config in force", "path", c.source.Path, "services", len(c.node.Services), "vips", len(c.vips))
}

// apply puts c in force, or returns why not with the current plan still serving.
func (a *agent) apply(ctx context.Context, c *candidate, force bool) config.Problems {
	a.loop.do(func(in *intent) { in.config.Applying = true })
	if err := a.switchTo(ctx, c.plan, force); err != nil {
		return c.file.Locate(c.listed, err)
	}
	a.cluster.Set(c.listed.KubeconfigPath)
	a.loop.do(func(in *intent) {
		in.config.LoadedAt, in.config.Warnings = c.source.LoadedAt, c.file.Warnings
		if in.inForce != nil && c.differsFrom(in.inForce) {
			in.replaced = in.inForce
		}
		in.inForce, in.nodesObstacle = c, ""
	})
	return nil
}

// checkSwitch finds what stands in next's way, apart from HAProxy. now may be nil.
func checkSwitch(now, next *plan) error {
	if now != nil && now.node.Routed() != next.node.Routed() {
		return errors.New("a reload cannot add the first of bgp_neighbors or remove the last, " +
			"since that changes how VIPs answer ARP; stop the agent and start it again")
	}
	return checkPrivileges(next)
}

func (a *agent) switchTo(ctx context.Context, next *plan, force bool) (err error) {
	defer func() {
		if err != nil {
			a.loop.do(func(in *intent) { in.next, in.withdrawing, in.releasing = nil, false, false })
		}
	}()
	now := a.loop.snapshot()
	if err := checkSwitch(now.plan, next); err != nil {
		return err
	}
	patience := next.node.ProofTimeout
	if force {
		patience = 0
	}
	if err := a.proxy.Prepare(ctx, next.proxy, patience); err != nil {
		return err
	}
	if err := a.followRenames(ctx, now.plan, next); err != nil {
		return err
	}
	a.loop.do(func(in *intent) { in.next = next })
	if now.plan != nil && slices.ContainsFunc(now.plan.vips, func(v netip.Addr) bool { return !next.has(v) }) {
		if err := a.retireVIPs(ctx, next); err != nil {
			return err
		}
	}
	// A reload that has begun is finished, so that it is known what HAProxy runs.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Minute)
	defer cancel()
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
