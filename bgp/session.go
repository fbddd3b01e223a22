package bgp

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"time"

	api "github.com/osrg/gobgp/v3/api"

	"github.com/routedlb/routedlb/internal/notify"
)

// settings are what a session is made from. It cannot outlive a change to them.
type settings struct {
	Neighbor
	asn      uint32
	routerID netip.Addr
}

func (s settings) internal() bool { return s.RemoteAS == s.asn }

const (
	firstRetry = 20 * time.Millisecond
	// lastRetry bounds how long a router that is back waits for us.
	lastRetry = 500 * time.Millisecond
	// A router that answers and then refuses us logs each try, so those slow down further.
	lastRefusedRetry = 2 * time.Second
	openTimeout      = 10 * time.Second
)

// session keeps one neighbour connected and up to date.
type session struct {
	settings
	log    *slog.Logger
	routes *notify.Latest[[]Route]
	status *notify.Latest[Status]
	engine *engine
	// explained means that the last error came from the router in so many words.
	explained bool

	life context.Context
	stop context.CancelFunc
	done chan struct{}
}

func newSession(s settings, changed notify.Signal, log *slog.Logger) *session {
	life, stop := context.WithCancel(context.Background())
	n := &session{
		settings: s, log: log.With("neighbor", s.Address), life: life, stop: stop, done: make(chan struct{}),
		routes: notify.NewLatest[[]Route](notify.NewSignal()), status: notify.NewLatest[Status](changed),
	}
	status := Status{Address: s.Address, State: Connecting, Since: time.Now(), RemoteAS: s.RemoteAS}
	var err error
	if n.engine, err = startEngine(s); err != nil {
		status.LastError = err.Error()
	}
	n.status.Store(status)
	return n
}

// run connects until the session is stopped. It takes over from replaced, if any.
func (s *session) run(replaced *session) {
	defer close(s.done)
	if replaced != nil {
		replaced.stop()
		<-replaced.done
	}
	if s.engine == nil {
		return
	}
	defer s.engine.stop()
	for delay := firstRetry; ; {
		longest := lastRetry
		conn, err := dial(s.life, s.settings)
		if err == nil {
			err = s.converse(conn)
			if errors.As(err, new(notification)) {
				longest = lastRefusedRetry
			}
		}
		if s.life.Err() != nil {
			return
		}
		if was := s.fail(err); was.State == Established && time.Since(was.Since) > lastRefusedRetry {
			delay = firstRetry
		}
		select {
		case <-time.After(delay):
		case <-s.life.Done():
			return
		}
		delay = min(2*delay, longest)
	}
}

// fail records why the session is down, and returns its status before.
func (s *session) fail(cause error) Status {
	was := s.status.Load()
	now := Status{
		Address: s.Address, State: Connecting, Since: was.Since, RemoteAS: was.RemoteAS,
		LastError: cause.Error(), Drops: was.Drops,
	}
	switch {
	case was.State == Established:
		now.Since, now.Drops = time.Now(), was.Drops+1
	case errors.Is(cause, errHungUp) && was.LastError != "" && s.explained:
		// A router that told us why goes on to hang up without a word.
		return was
	}
	s.explained = errors.As(cause, new(notification)) && was.State != Established
	if now != was {
		s.log.Warn("BGP session down", "error", now.LastError)
		s.status.Store(now)
	}
	return was
}

// converse speaks BGP over conn until that fails or the session is stopped.
func (s *session) converse(conn *net.TCPConn) error {
	local := conn.LocalAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
	hops := findNextHops(local, s.Neighbor)
	peer, err := s.engine.connect(conn, s.settings)
	if err != nil {
		return err
	}
	defer peer.close()
	var (
		offer       *routerOffer
		openTimer   = time.After(openTimeout)
		lookForHops <-chan time.Time
	)
	for {
		if err := peer.announce(s.routes.Load(), hops); err != nil {
			return err
		}
		if offer != nil {
			s.publishEstablished(*offer, hops)
		}
		if lookForHops == nil && len(peer.installed) < len(s.routes.Load()) {
			lookForHops = time.After(time.Second)
		}
		select {
		case <-s.life.Done():
			return nil
		case <-s.routes.Changed():
		case <-lookForHops:
			hops, lookForHops = findNextHops(local, s.Neighbor), nil
		case <-openTimer:
			return errors.New("the router accepts the connection and does not speak BGP; check that its BGP daemon runs")
		case <-peer.ended:
			return peer.reason
		case state := <-peer.states:
			switch state {
			case api.PeerState_ACTIVE:
				peer.handOver()
			case api.PeerState_ESTABLISHED:
				offer, openTimer = peer.offer.Load(), nil
			default:
			}
		}
	}
}

func (s *session) publishEstablished(offer routerOffer, hops nextHops) {
	was := s.status.Load()
	now := Status{Address: s.Address, State: Established, Since: was.Since, RemoteAS: offer.asn, Drops: was.Drops}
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
		now.Since = time.Now()
		s.log.Info("BGP session established", "remote_as", offer.asn)
	}
	if now != was {
		s.status.Store(now)
	}
}
