package router

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"time"

	"github.com/routedlb/routedlb/bgp/bfd"
	"github.com/routedlb/routedlb/cluster/spec"
)

// announcements holds VIPs, each with whether it is about to be withdrawn.
type announcements map[netip.Addr]bool

// balancer is one load balancer as the router knows it.
type balancer struct {
	spec.Node
	domain      *spec.Domain
	speaker     *speaker
	bfd         *bfd.Session
	problem     string
	bfdFailures int
	up          bool
	// kept is what it announced before it or we restarted. That counts until it has announced all anew, or until keptUntil.
	kept      announcements
	keptUntil time.Time
}

// listen opens what is not open yet. It fails until libvirt has given the bridge its address.
func (r *router) listen(ctx context.Context, b *balancer) (err error) {
	if b.speaker == nil {
		if b.speaker, err = startSpeaker(ctx, r, b); err != nil {
			return fmt.Errorf("listen for BGP: %w", err)
		}
		r.log.Info("listening", "domain", b.Domain)
	}
	if b.bfd == nil {
		// On this address alone, so that another cluster's router can have the port on its own.
		b.bfd, err = (&bfd.Server{Address: b.domain.Gateway()}).Open(bfd.Config{
			Peer: b.IP, Source: b.domain.Gateway(), Changed: r.wake.Raise,
			Timers: bfd.Timers{Interval: r.timers.BFD.Interval, Multiplier: r.timers.BFD.Multiplier},
		})
	}
	return err
}

// announcedBy returns the VIPs that b can be sent.
func (r *router) announcedBy(ctx context.Context, b *balancer) (announcements, error) {
	if time.Now().After(b.keptUntil) {
		clear(b.kept)
	}
	if b.speaker == nil {
		return b.kept, nil
	}
	if b.bfd != nil {
		if failures := b.bfd.Status().Failures; failures != b.bfdFailures {
			// RFC 5882, section 4.1: the session goes with the path.
			r.log.Warn("BFD lost a load balancer", "node", b.Name)
			b.bfdFailures, b.up, b.kept = failures, false, announcements{}
			return nil, b.speaker.renew(ctx)
		}
	}
	now, err := b.speaker.session(ctx, r.Cluster.VIPs())
	if err != nil {
		return nil, err
	}
	if now.up != b.up {
		b.up = now.up
		r.log.Info("BGP session", "node", b.Name, "up", now.up)
	}
	if now.up && now.complete || now.ended && now.restartTime == 0 {
		clear(b.kept)
	}
	if now.ended {
		// GoBGP would refuse the next connection for 5 s, which is all of a graceful restart. So we keep the routes, and it forgets the peer.
		maps.Copy(b.kept, now.routes)
		b.keptUntil = time.Now().Add(now.restartTime)
		time.AfterFunc(now.restartTime, r.wake.Raise)
		return b.kept, b.speaker.renew(ctx)
	}
	maps.DeleteFunc(b.kept, func(vip netip.Addr, _ bool) bool { _, heard := now.routes[vip]; return heard })
	maps.Copy(now.routes, b.kept)
	return now.routes, nil
}
