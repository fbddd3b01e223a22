// Package routerconfig writes a router's side of the sessions in an LB file.
package routerconfig

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/routedlb/routedlb/agent/config"
)

// Options narrow and complete what the file says.
type Options struct {
	// Addresses, unless empty, are the router's own; other neighbours are left out.
	Addresses []netip.Addr
	// AS is the router's, for a file that does not say.
	AS config.ASN
}

// Router is one router's view of the fleet.
type Router struct {
	// Notes say what had to be assumed or left out.
	Notes []string

	as    config.ASN
	peers []peer
	vips  []netip.Addr
}

type peer struct {
	config.Neighbor
	// name is safe in either daemon's syntax.
	name string
	as   config.ASN
	// from is the node's address, or the network in which it is expected.
	from netip.Prefix
}

const assumedAS = 64999

// New works out the router's sessions.
func New(nodes []*config.Node, options Options) (*Router, error) {
	r := &Router{as: options.AS}
	for _, n := range nodes {
		for _, nb := range n.Neighbors {
			if len(options.Addresses) > 0 && !slices.Contains(options.Addresses, nb.IP) {
				continue
			}
			if err := r.add(n, nb); err != nil {
				return nil, err
			}
		}
	}
	if len(r.peers) == 0 {
		return nil, errors.New("the file has no neighbor that this router could be; check bgp_neighbors, and --router")
	}
	if r.as == 0 {
		r.as = assumedAS
		r.note("the file does not give the router's AS, so %d is assumed; give --as, or remote_as", assumedAS)
	}
	for _, p := range r.peers {
		if p.as == r.as && p.RemoteAS == (config.RemoteAS{}) {
			return nil, fmt.Errorf("remote_as is external, and the router would be in the nodes' own AS %d; give another with --as", r.as)
		}
	}
	slices.SortFunc(r.vips, netip.Addr.Compare)
	r.vips = slices.Compact(r.vips)
	return r, nil
}

func (r *Router) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(r.Notes, text) {
		r.Notes = append(r.Notes, text)
	}
}

func (r *Router) add(n *config.Node, nb config.Neighbor) error {
	node := cmp.Or(n.Name, "the node")
	if !nb.IP.IsValid() || nb.IP.Zone() != "" {
		r.note("a neighbor of %s is on a link whose name at the router is not known, and is left out; add that session by hand", node)
		return nil
	}
	if nb.PasswordFile != "" && nb.Password == "" {
		return fmt.Errorf("the password_file %q of %s cannot be read here; run this where it can", nb.PasswordFile, node)
	}
	as := nb.RemoteAS.Number
	if nb.RemoteAS.Internal {
		as = n.ASN
	}
	if r.as = cmp.Or(r.as, as); as != 0 && as != r.as {
		return fmt.Errorf("neighbor %s of %s is in AS %d, and this router in AS %d; name one router's addresses with --router", nb.IP, node, as, r.as)
	}
	p := peer{Neighbor: nb, name: fmt.Sprint("routedlb_", len(r.peers)+1), as: n.ASN}
	if own := cmp.Or(nb.Source, n.Address); own.IsValid() && own.Is4() == nb.IP.Is4() && !dialsFromElsewhere(n, nb) {
		p.from = netip.PrefixFrom(own, own.BitLen())
	} else {
		p.from = surroundings(nb.IP)
		r.note("the address that %s dials from is not in the file, so any host of %s may open its session, and a restart may move the routes; give it an address or a source_address",
			node, p.from)
	}
	r.vips = append(r.vips, n.VIPs()...)
	switch at := slices.IndexFunc(r.peers, func(other peer) bool { return other.from == p.from }); {
	case at < 0:
		r.peers = append(r.peers, p)
	case r.peers[at].Password != p.Password || r.peers[at].as != p.as:
		return fmt.Errorf("two sessions from %s differ in password or AS; name one router's addresses with --router, and give each node its address", p.from)
	}
	return nil
}

// surroundings guesses the subnet of an address.
func surroundings(a netip.Addr) netip.Prefix {
	if a.Is4() {
		return netip.PrefixFrom(a, 24).Masked()
	}
	return netip.PrefixFrom(a, 64).Masked()
}

// dialsFromElsewhere reports whether the node's address lies towards another of its neighbours than nb.
func dialsFromElsewhere(n *config.Node, nb config.Neighbor) bool {
	near := func(nb config.Neighbor) bool { return surroundings(nb.IP).Contains(n.Address) }
	return !nb.Source.IsValid() && !near(nb) && slices.ContainsFunc(n.Neighbors, near)
}

func (r *Router) family(ipv6 bool) []netip.Prefix {
	var prefixes []netip.Prefix
	for _, vip := range r.vips {
		if vip.Is6() == ipv6 {
			prefixes = append(prefixes, netip.PrefixFrom(vip, vip.BitLen()))
		}
	}
	return prefixes
}

// lines collects a configuration.
type lines struct{ text []byte }

func (l *lines) add(format string, args ...any) {
	l.text = append(fmt.Appendf(l.text, format, args...), '\n')
}

func (l *lines) addIf(applies bool, format string, args ...any) {
	if applies {
		l.add(format, args...)
	}
}

// checkPasswords refuses one that the daemon would read as something else.
func (r *Router) checkPasswords(daemon string, forbidden string) error {
	for _, p := range r.peers {
		for _, c := range []byte(p.Password) {
			if c < ' ' || c > '~' || slices.Contains([]byte(forbidden), c) {
				return fmt.Errorf("the password for neighbor %s cannot be written in %s's configuration; use plain ASCII without any of %q", p.IP, daemon, forbidden)
			}
		}
	}
	return nil
}
