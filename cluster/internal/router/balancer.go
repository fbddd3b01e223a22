package router

import (
	"context"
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
	bfd         *bfd.Session
	bfdFailures int
	up          bool
	// kept is what it announced before it or we restarted. That counts until it has announced all anew, or until keptUntil.
	kept      announcements
	keptUntil time.Time
}

// announcedBy returns the VIPs that b can be sent.
func (r *router) announcedBy(ctx context.Context, b *balancer) (announcements, error) {
	if b.bfd != nil {
		if failures := b.bfd.Status().Failures; failures != b.bfdFailures {
			// RFC 5882, section 4.1: the session goes with the path.
			r.log.Warn("BFD lost a load balancer", "node", b.Name)
			b.bfdFailures, b.up, b.kept = failures, false, announcements{}
			return nil, r.speaker.renew(ctx, b.IP)
		}
	}
	now, err := r.speaker.session(ctx, b.IP, r.Cluster.VIPs())
	if err != nil {
		return nil, err
	}
	if now.up != b.up {
		b.up = now.up
		r.log.Info("BGP session", "node", b.Name, "up", now.up)
	}
	if now.up && now.complete || now.ended && now.restartTime == 0 || time.Now().After(b.keptUntil) {
		clear(b.kept)
	}
	if now.ended {
		// GoBGP would refuse the next connection for 5 s, which is all of a graceful restart. So we keep the routes, and it forgets the peer.
		maps.Copy(b.kept, now.routes)
		b.keptUntil = time.Now().Add(now.restartTime)
		time.AfterFunc(now.restartTime, r.wake.Raise)
		return b.kept, r.speaker.renew(ctx, b.IP)
	}
	maps.DeleteFunc(b.kept, func(vip netip.Addr, _ bool) bool { _, heard := now.routes[vip]; return heard })
	maps.Copy(now.routes, b.kept)
	return now.routes, nil
}
