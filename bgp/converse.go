package bgp

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"time"

	api "github.com/osrg/gobgp/v3/api"
)

const (
	openTimeout = 10 * time.Second
	// lookAgain is how often a missing next hop, or a BFD port that was busy, is tried again.
	lookAgain = 2 * time.Second
	// FRR makes its BFD session anew just after BGP is established. If the old one
	// was up by then, it takes that for a failure, and drops the routes.
	bfdDelay = 500 * time.Millisecond
)

// converse speaks BGP over conn until that fails or the session is stopped.
func (s *session) converse(conn *net.TCPConn, located settings) error {
	local := conn.LocalAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
	hops := findNextHops(local, located.Neighbor)
	peer, err := s.engine.connect(conn, located, s.restarting)
	if err != nil {
		return err
	}
	defer peer.close()
	defer s.liveness.release(false)
	var (
		offer           *routerOffer
		openTimer       = time.After(openTimeout)
		again, startBFD <-chan time.Time
		answered        time.Time
		failures        = s.liveness.failures()
	)
	for {
		// The first pass comes before GoBGP has the connection, so a router that
		// kept our routes hears them all again before it hears that there are no more.
		wanted := s.wanted.Load()
		if at := wanted.noticedAt; at != answered && !at.IsZero() && offer != nil && s.onReaction != nil {
			peer.afterUpdate.Store(new(func() { s.onReaction(time.Since(at)) }))
		} else if at != answered {
			peer.afterUpdate.Store(nil)
		}
		answered = wanted.noticedAt
		if err := peer.announce(wanted.routes, hops); err != nil {
			return err
		}
		if offer != nil {
			s.publishEstablished(located.Address, *offer, hops)
		}
		s.liveness.set(located.Address, s.Source, wanted.bfd)
		_, noBFD := s.liveness.status()
		if again == nil && (len(peer.installed) < len(wanted.routes) || noBFD != "") {
			again = time.After(lookAgain)
		}
		select {
		case <-s.life.Done():
			if cause := context.Cause(s.life); errors.Is(cause, errQuietly) {
				peer.end(cause)
			}
			return nil
		case <-s.wanted.Changed():
		case <-startBFD:
			s.liveness.release(true)
		case <-again:
			hops, again = findNextHops(local, located.Neighbor), nil
		case <-s.liveness.news:
			// RFC 5882, section 4.1: the session goes with the path.
			before := failures
			if failures = s.liveness.failures(); failures > before && offer != nil {
				peer.end(errors.New("BFD lost the router; check the link"))
			}
		case <-openTimer:
			return errors.New("the router accepts the connection and does not speak BGP; check that its BGP daemon runs")
		case <-peer.ended:
			return peer.reason
		case state := <-peer.states:
			switch state {
			case api.PeerState_ACTIVE:
				peer.handOver()
			case api.PeerState_ESTABLISHED:
				offer, openTimer, startBFD = peer.offer.Load(), nil, time.After(bfdDelay)
			default:
			}
		}
	}
}

func (s *session) publishEstablished(address netip.Addr, offer routerOffer, hops nextHops) {
	was := s.status.Load()
	now := Status{
		Name: was.Name, Address: address, State: Established, Since: was.Since, RemoteAS: offer.asn, Drops: was.Drops,
		GracefulRestart: offer.gracefulRestart && s.GracefulRestart > 0,
	}
	switch {
	case !offer.ipv4:
		now.NoIPv4 = "the router has not enabled IPv4 unicast for this session; enable it there"
	case hops.ipv4.Is6() && !offer.extendedNextHop:
		now.NoIPv4 = "the session's interface has no IPv4 address for a next hop; add one, or enable extended next hop on the router"
	}
	switch {
	case !offer.ipv6:
		now.NoIPv6 = "the router has not enabled IPv6 unicast for this session; enable it there"
	case !hops.ipv6.IsValid():
		now.NoIPv6 = "the session's interface has no IPv6 address for a next hop; add one, or set next_hop_ipv6"
	}
	if was.State != Established {
		now.Since, s.restarting, s.explained = time.Now(), false, false
		s.log.Info("BGP session established", "remote_as", offer.asn)
		select {
		case <-s.wasUp:
		default:
			close(s.wasUp)
		}
	}
	if now != was {
		s.status.Store(now)
	}
}
