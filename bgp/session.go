package bgp

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"slices"
	"time"

	"github.com/routedlb/routedlb/bgp/bfd"
	"github.com/routedlb/routedlb/internal/notify"
)

// settings are what a session is made from. It cannot outlive a change to them.
type settings struct {
	Neighbor
	asn      uint32
	routerID netip.Addr
}

func newSettings(n Neighbor, c Config) settings {
	n.BFD = bfd.Timers{}
	return settings{n, c.ASN, c.RouterID}
}

func (s settings) internal() bool { return s.RemoteAS == s.asn }

// wishes are what can change while a session lasts.
type wishes struct {
	routes    []Route
	noticedAt time.Time
	bfd       bfd.Timers
}

const (
	firstRetry = 10 * time.Millisecond
	// lastRetry bounds how long a router that is back waits for us.
	lastRetry = 250 * time.Millisecond
	// A router that answers and then refuses us logs each try, so those slow down further.
	lastRefusedRetry = 2 * time.Second
)

// The ways to stop a session.
var (
	errCease   = errors.New("stopped with a Cease")
	errQuietly = errors.New("stopped without a word")
)

// session keeps one neighbour connected and up to date.
type session struct {
	settings
	log        *slog.Logger
	wanted     *notify.Latest[wishes]
	status     *notify.Latest[Status]
	engine     *engine
	liveness   *liveness
	onReaction func(time.Duration)
	// restarting holds until the first session is established.
	restarting bool
	// explained means that the last error came from the router in so many words.
	explained bool

	life context.Context
	stop context.CancelCauseFunc
	// wasUp is closed when the session is first established, and done when run returns.
	wasUp, done chan struct{}
}

func (sp *Speaker) newSession(wanted settings, replaced *session) *session {
	s := &session{
		settings: wanted, log: sp.log.With("neighbor", wanted.Name()), restarting: sp.restarting || replaced != nil,
		wanted: notify.NewLatest[wishes](notify.NewSignal()), status: notify.NewLatest[Status](sp.changed),
		wasUp: make(chan struct{}), done: make(chan struct{}), onReaction: sp.OnReaction,
	}
	s.life, s.stop = context.WithCancelCause(context.Background())
	status := Status{Name: s.Name(), Address: s.Address, State: Connecting, Since: time.Now(), RemoteAS: s.RemoteAS}
	if replaced != nil {
		s.liveness, status.Drops = replaced.liveness, replaced.status.Load().Drops
	} else {
		s.liveness = &liveness{server: &sp.bfd, log: s.log, changed: sp.changed, news: notify.NewSignal(), resume: sp.suspended}
	}
	var err error
	if s.engine, err = startEngine(wanted); err != nil {
		status.LastError = err.Error()
	}
	s.status.Store(status)
	return s
}

func (s *session) want(next wishes) {
	if old := s.wanted.Load(); old.bfd != next.bfd || !slices.Equal(old.routes, next.routes) {
		s.wanted.Store(next)
	}
}

func (s *session) finished() bool {
	select {
	case <-s.done:
		return true
	default:
		return false
	}
}

// leaveAfter stops the session once its successors carry the routes.
func (s *session) leaveAfter(successors []*session) {
	patience, cancel := context.WithTimeout(s.life, successorPatience)
	defer cancel()
	for _, next := range successors {
		select {
		case <-next.wasUp:
		case <-patience.Done():
		}
	}
	s.stop(errCease)
}

// run connects until the session is stopped. It takes over from replaced, if
// any, by a graceful restart: the router then keeps the routes meanwhile.
func (s *session) run(replaced *session) {
	defer close(s.done)
	if replaced != nil {
		replaced.stop(errQuietly)
		<-replaced.done
	}
	if s.engine != nil {
		s.keepConnected()
		s.engine.stop()
	}
	if <-s.life.Done(); errors.Is(context.Cause(s.life), errCease) {
		s.liveness.close()
	}
}

func (s *session) keepConnected() {
	for delay := firstRetry; ; {
		address, err := s.attempt()
		if s.life.Err() != nil {
			return
		}
		if was := s.fail(address, err); was.State == Established && time.Since(was.Since) > lastRefusedRetry {
			delay = firstRetry
		}
		select {
		case <-time.After(delay):
		case <-s.life.Done():
			return
		}
		longest := lastRetry
		if s.explained {
			longest = lastRefusedRetry
		}
		delay = min(2*delay, longest)
	}
}

// attempt lasts for one connection, and returns where the router was sought.
func (s *session) attempt() (netip.Addr, error) {
	located := s.settings
	if s.Interface != "" {
		var err error
		if located.Address, err = discover(s.life, s.Interface); err != nil {
			return netip.Addr{}, err
		}
	}
	s.liveness.set(located.Address, s.Source, s.wanted.Load().bfd)
	conn, err := dial(s.life, located)
	if err != nil {
		return located.Address, err
	}
	return located.Address, s.converse(conn, located)
}

// fail records why the session is down, and returns its status before.
func (s *session) fail(address netip.Addr, cause error) Status {
	was := s.status.Load()
	now := Status{
		Name: was.Name, Address: address, State: Connecting, Since: was.Since, RemoteAS: was.RemoteAS,
		LastError: cause.Error(), Drops: was.Drops,
	}
	switch {
	case was.State == Established:
		now.Since, now.Drops = time.Now(), was.Drops+1
	case errors.Is(cause, errHungUp) && s.explained:
		// A router that told us why goes on to hang up without a word.
		return was
	}
	s.explained = errors.As(cause, new(notification)) && was.State != Established
	if now != was {
		s.status.Store(now)
		s.log.Warn("BGP session down", "error", now.LastError)
	}
	return was
}
