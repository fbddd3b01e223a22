// Package router makes the KVM host the router of one cluster's load balancers.
//
// Invariants:
//   - Only the cluster's VIPs are routed, and only to its load balancers. Nothing is announced.
//   - A VIP that none of them announces is unreachable.
//   - Routes and firewall rules outlive the process, and the next one takes them over.
package router

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/routedlb/routedlb/cluster/internal/render"
	"github.com/routedlb/routedlb/cluster/internal/state"
	"github.com/routedlb/routedlb/cluster/spec"
	"github.com/routedlb/routedlb/internal/notify"
)

type router struct {
	*state.State
	log       *slog.Logger
	timers    render.Timers
	balancers []*balancer
	wake      notify.Signal
	retry     *time.Timer
	routes    map[netip.Addr][]netip.Addr
}

const (
	// repairEvery is how often what others may have removed is put back.
	repairEvery = 2 * time.Second
	retryAfter  = 200 * time.Millisecond
)

// Run routes until ctx ends.
func Run(ctx context.Context, s *state.State, log *slog.Logger) error {
	release, err := claim(s.Dir)
	if err != nil {
		return err
	}
	defer release()
	r := &router{State: s, log: log, timers: render.TimersFor(s.Cluster), wake: notify.NewSignal()}
	r.retry = time.AfterFunc(0, r.wake.Raise)
	// Before the networks exist, so that there is no moment at which 22623 is open.
	if err := guard(ctx, s); err != nil {
		return err
	}
	_, _ = daemon.SdNotify(false, daemon.SdNotifyReady) // does nothing outside systemd
	if r.routes, err = Routes(s.Cluster); err != nil {
		return err
	}
	for _, n := range s.Cluster.Inventory() {
		if d := s.Cluster.DomainOf(n); n.Role == spec.RoleLoadBalancer && d.Router == nil {
			b := &balancer{Node: n, domain: d, kept: announcements{}, keptUntil: time.Now().Add(r.timers.Hold)}
			for vip, hops := range r.routes {
				if slices.Contains(hops, n.IP) {
					b.kept[vip] = false
				}
			}
			r.balancers = append(r.balancers, b)
		}
	}
	var repairing sync.WaitGroup
	defer repairing.Wait()
	repairing.Go(func() { r.repair(ctx) })
	for problem := ""; ctx.Err() == nil; {
		r.report(ctx, r.log, &problem, r.step(ctx))
		select {
		case <-ctx.Done():
		case <-r.wake:
		}
	}
	return nil
}

// repair runs programs, and so runs beside the loop.
func (r *router) repair(ctx context.Context) {
	for problem, tick := "", time.Tick(repairEvery); ctx.Err() == nil; r.wake.Raise() {
		r.report(ctx, r.log, &problem, errors.Join(guard(ctx, r.State), trustBridges(ctx, r.Cluster), tellResolver(ctx, r.Cluster)))
		select {
		case <-ctx.Done():
		case <-tick:
		}
	}
}

// report logs err unless it is the last one again.
func (r *router) report(ctx context.Context, log *slog.Logger, last *string, err error) {
	switch text := fmt.Sprint(err); {
	case err == nil, text == *last, ctx.Err() != nil:
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		log.Info("waiting for libvirt to start the network")
	default:
		log.Error("failed", "error", err)
	}
	*last = fmt.Sprint(err)
}

func (r *router) step(ctx context.Context) error {
	wanted, leaving := map[netip.Addr][]netip.Addr{}, map[netip.Addr][]netip.Addr{}
	// Each by itself, so that a domain whose network is down does not hold up the others.
	for _, b := range r.balancers {
		failure := r.listen(ctx, b)
		if failure != nil {
			r.retry.Reset(retryAfter)
		}
		announced, err := r.announcedBy(ctx, b)
		r.report(ctx, r.log.With("domain", b.Domain), &b.problem, errors.Join(failure, err))
		for vip, shuttingDown := range announced {
			if shuttingDown {
				leaving[vip] = append(leaving[vip], b.IP)
			} else {
				wanted[vip] = append(wanted[vip], b.IP)
			}
		}
	}
	actual, err := Routes(r.Cluster)
	for _, vip := range r.Cluster.VIPs() {
		hops := wanted[vip]
		if hops == nil {
			hops = leaving[vip]
		}
		if slices.SortFunc(hops, netip.Addr.Compare); !slices.Equal(hops, actual[vip]) {
			err = errors.Join(err, writeRoute(vip, hops))
		}
		if !slices.Equal(hops, r.routes[vip]) {
			r.routes[vip] = hops
			r.log.Info("route changed", "vip", vip, "via", hops)
		}
	}
	return err
}
