package bgp

import (
	"net/netip"
	"time"

	"github.com/routedlb/routedlb/bgp/bfd"
)

// Config is all that the Speaker should do.
type Config struct {
	ASN uint32
	// RouterID is an IPv4 address.
	RouterID  netip.Addr
	Neighbors []Neighbor
	Routes    []Route
	// NoticedAt, unless zero, is when the fault was noticed that Routes answers by
	// lacking a route. The time until each router is told goes to Speaker.OnReaction.
	NoticedAt time.Time
}

// Neighbor is one router.
type Neighbor struct {
	// Address is the router's. For an unnumbered neighbour it is left out, and
	// the router is found on Interface.
	Address   netip.Addr
	Interface string
	// Source is our address in the session; by default the kernel chooses.
	Source netip.Addr
	// Password is the TCP MD5 key.
	Password string
	// RemoteAS is the router's AS; 0 takes any but our own.
	RemoteAS uint32
	HoldTime time.Duration
	// Keepalive is a third of HoldTime by default.
	Keepalive time.Duration
	// GracefulRestart is how long the router should keep our routes when the
	// session ends without a Cease; 0 turns that off.
	GracefulRestart time.Duration
	// Hops is how far away an external router may be; 0 means 1.
	Hops uint8
	// TTLSecurity refuses packets from further away than Hops (RFC 5082).
	TTLSecurity bool
	// NextHopIPv6 overrides the next hop of IPv6 routes.
	NextHopIPv6 netip.Addr
	// BFD is off when zero. Changing it does not reset the session.
	BFD bfd.Timers
}

// Name is how a neighbour is known: by its address, or else its interface.
func (n Neighbor) Name() string {
	if n.Interface != "" {
		return n.Interface
	}
	return n.Address.String()
}

// Route is the host route to one address.
type Route struct {
	Address netip.Addr
	// Attributes may be nil. Nobody changes it once it has been Set.
	Attributes *Attributes
	// Bandwidth is the link bandwidth in bits a second; 0 sends none.
	Bandwidth float64
	// ShuttingDown asks routers to prefer any other path (RFC 8326).
	ShuttingDown bool
}

// Attributes go with a route.
type Attributes struct {
	Communities      []uint32
	LargeCommunities [][3]uint32
	MED              *uint32
	// LocalPreference is sent only to internal neighbours.
	LocalPreference *uint32
	// Prepend repeats our AS, only towards external neighbours: an internal one would drop the route as a loop.
	Prepend uint8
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
	Name string
	// Address is not valid until an unnumbered neighbour has been found.
	Address  netip.Addr
	State    SessionState
	Since    time.Time
	RemoteAS uint32
	// LastError is why the session is not established, with the likely cause.
	LastError string
	// NoIPv4 and NoIPv6 say why an established session cannot carry that family.
	NoIPv4, NoIPv6 string
	// GracefulRestart means that the router will keep our routes over a restart.
	GracefulRestart bool
	// Drops counts the times that the session was established and lost.
	Drops int

	// BFD is nil when BFD is off, or when it cannot run, for BFDError.
	BFD      *bfd.Status
	BFDError string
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
