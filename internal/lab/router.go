package lab

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

// RouterKind is a routing daemon.
type RouterKind string

// The daemons that the lab can run.
const (
	BIRD RouterKind = "bird"
	FRR  RouterKind = "frr"
)

// The AS numbers of the published example.
const (
	LBAS     = 64998
	RouterAS = 64999
)

// RouterOptions differ from a router that has an eBGP session with each LB's IPv4 address.
type RouterOptions struct {
	Kind RouterKind
	// Host defaults to the lab's router.
	Host     *Host
	AS       uint32
	PeerAS   uint32
	Password string
	// Peers replaces the LBs' IPv4 addresses. A link-local one has its interface as zone.
	Peers []netip.Addr
	// Unnumbered replaces Peers by whoever is on that interface. Only FRR can.
	Unnumbered string
	// BFD is the router's interval, with a multiplier of 3; 0 is off.
	BFD time.Duration
	// Announce is sent to the LBs, which must neither install it nor pass it on.
	Announce netip.Prefix
	// PeerLines go into each neighbour's configuration. In FRR's, PEER stands for the neighbour.
	PeerLines []string
	// Config, unless empty, is the whole configuration, and the other options have no effect.
	Config string
	// Lines go at the end of the configuration.
	Lines []string
}

// Router is a running routing daemon, and a record of its kernel's routes.
type Router struct {
	*RouteLog
	options RouterOptions
	lab     *Lab
	dir     string
	daemons []*Process
}

// StartRouter returns once the daemon accepts sessions.
func (l *Lab) StartRouter(o RouterOptions) *Router {
	l.T.Helper()
	o.Host, o.AS, o.PeerAS = cmp.Or(o.Host, l.Router), cmp.Or(o.AS, RouterAS), cmp.Or(o.PeerAS, LBAS)
	if o.Peers == nil && o.Unnumbered == "" {
		for _, rack := range l.Racks {
			o.Peers = append(o.Peers, rack.IPv4(LBHost))
		}
	}
	r := &Router{RouteLog: o.Host.WatchRoutes(), options: o, lab: l, dir: filepath.Join(l.Dir, o.Host.Name)}
	l.must(os.MkdirAll(r.dir, 0o777))
	l.must(os.Chmod(r.dir, 0o777)) // FRR runs as its own user
	r.Start()
	return r
}

// Start runs the daemon again after Kill.
func (r *Router) Start() {
	r.lab.T.Helper()
	if r.options.Kind == FRR {
		r.startFRR()
	} else {
		r.startBIRD()
	}
	r.lab.Await("the router to listen", func() error {
		if !strings.Contains(r.options.Host.Run("ss", "-Hltn", "sport = :179"), "179") {
			return fmt.Errorf("port 179 is closed")
		}
		return nil
	})
}

// Kill ends the daemon without a word to its peers, and empties its kernel's table as a reboot would.
func (r *Router) Kill() {
	for _, p := range r.daemons {
		p.Kill()
	}
	r.daemons = nil
	r.options.Host.Run("ip", "nexthop", "flush") // FRR's routes go with their next hops
	r.options.Host.Run("ip", "-4", "route", "flush", "proto", "bird")
	r.options.Host.Run("ip", "-6", "route", "flush", "proto", "bird")
}

func (r *Router) path(name string) string { return filepath.Join(r.dir, name) }

func (r *Router) id() netip.Addr {
	return r.lab.Racks[0].IPv4(cmp.Or(r.options.Host.number, SecondRouterHost))
}

// Ask runs one command of birdc or vtysh.
func (r *Router) Ask(command string) (string, error) {
	if r.options.Kind == FRR {
		return r.vtysh("-c", command)
	}
	return r.options.Host.Try("", "birdc", "-s", r.path("bird.sock"), command)
}

// Describe returns the daemon's account of the routes to addr, with their attributes.
func (r *Router) Describe(addr netip.Addr) string {
	r.lab.T.Helper()
	prefix := netip.PrefixFrom(addr, addr.BitLen())
	command := fmt.Sprint("show route all ", prefix)
	if r.options.Kind == FRR && addr.Is4() {
		command = fmt.Sprint("show bgp ipv4 unicast ", prefix)
	} else if r.options.Kind == FRR {
		command = fmt.Sprint("show bgp ipv6 unicast ", prefix)
	}
	out, _ := r.Ask(command) // an absent route is an error to both, and the text says so
	return out
}

// DescribePeers returns the daemon's account of its sessions.
func (r *Router) DescribePeers() string {
	r.lab.T.Helper()
	out, err := r.Ask(map[RouterKind]string{BIRD: "show protocols all", FRR: "show bgp neighbors"}[r.options.Kind])
	r.lab.must(err)
	return out
}

var bfdUp = regexp.MustCompile(`(?i)\sup\s`)

// BFDUp reports whether the daemon has a BFD session that is up.
func (r *Router) BFDUp() bool {
	r.lab.T.Helper()
	out, err := r.Ask(map[RouterKind]string{BIRD: "show bfd sessions", FRR: "show bfd peers brief"}[r.options.Kind])
	r.lab.must(err)
	return bfdUp.MatchString(out)
}
