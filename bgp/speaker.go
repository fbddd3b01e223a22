// Package bgp announces host routes to routers, on GoBGP.
//
// Invariants:
//   - Only the routes of the last Set are announced. Nothing that is learned is
//     passed on or installed.
//   - Set never waits for the network.
//   - A session whose settings did not change is not reset.
//   - We dial and never listen, so port 179 stays free.
package bgp

import (
	"log/slog"
	"net/netip"
	"sync"
	"time"

	"github.com/routedlb/routedlb/internal/notify"
)

// Config is all that the Speaker should do.
type Config struct {
	ASN uint32
	// RouterID is an IPv4 address.
	RouterID  netip.Addr
	Neighbors []Neighbor
	Routes    []Route
}

// Neighbor is one router.
type Neighbor struct {
	Address netip.Addr
	// Password is the TCP MD5 key.
	Password string
	// RemoteAS is the router's AS; 0 takes any but our own.
	RemoteAS uint32
	HoldTime time.Duration
	// NextHopIPv6 overrides the next hop of IPv6 routes.
	NextHopIPv6 netip.Addr
}

// Route is the host route to one address.
type Route struct {
	Address netip.Addr
}

// SessionState is how far a session has come.
type SessionState string

// A session that fails goes back to Connecting.
const (
	Connecting  SessionState = "connecting"
	Established SessionState = "established"
)

// Status is the standing of one neighbour.
type Status struct {
	Address  netip.Addr
	State    SessionState
	Since    time.Time
	RemoteAS uint32
	// LastError is why the session is not established, with the likely cause.
	LastError string
	// NoIPv4 and NoIPv6 say why an established session cannot carry that family.
	NoIPv4, NoIPv6 string
	// Drops counts the times that the session was established and lost.
	Drops int
}

// Carries reports whether a route to addr reaches this neighbour.
func (s Status) Carries(addr netip.Addr) bool {
	return s.State == Established && s.Obstacle(addr) == ""
}

// Obstacle says why an established session cannot carry a route to addr.
func (s Status) Obstacle(addr netip.Addr) string {
	if addr.Is4() {
		return s.NoIPv4
	}
	return s.NoIPv6
}

// Speaker holds a session with each neighbour. Its methods are for one goroutine.
type Speaker struct {
	log      *slog.Logger
	changed  notify.Signal
	sessions []*session
	running  sync.WaitGroup
}

// NewSpeaker returns a Speaker with no neighbours.
func NewSpeaker(log *slog.Logger) *Speaker {
	return &Speaker{log: log, changed: notify.NewSignal()}
}

// Set makes the sessions and routes those of c. The caller must not change
// c.Routes afterwards.
func (sp *Speaker) Set(c Config) {
	old := make(map[netip.Addr]*session, len(sp.sessions))
	for _, s := range sp.sessions {
		old[s.Address] = s
	}
	sp.sessions = nil
	var starts []func()
	for _, n := range c.Neighbors {
		wanted, s := settings{n, c.ASN, c.RouterID}, old[n.Address]
		delete(old, n.Address)
		if s == nil || s.settings != wanted {
			replaced := s
			s = newSession(wanted, sp.changed, sp.log)
			starts = append(starts, func() { s.run(replaced) })
		}
		s.routes.Store(c.Routes)
		sp.sessions = append(sp.sessions, s)
	}
	for _, s := range old {
		s.stop()
	}
	for _, start := range starts {
		sp.running.Go(start)
	}
}

// Status returns the neighbours in the order of the last Set.
func (sp *Speaker) Status() []Status {
	all := make([]Status, len(sp.sessions))
	for i, s := range sp.sessions {
		all[i] = s.status.Load()
	}
	return all
}

// Changed is raised when Status changes.
func (sp *Speaker) Changed() <-chan struct{} { return sp.changed }

// Close ends every session with a Cease, at which routers drop our routes at once.
func (sp *Speaker) Close() {
	sp.Set(Config{})
	sp.running.Wait()
}
