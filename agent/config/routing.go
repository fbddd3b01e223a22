package config

import (
	"cmp"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/routedlb/routedlb/internal/yamlin"
)

// BFD is a neighbour's BFD settings. In the file, true or false may stand for the whole.
type BFD struct {
	Enabled    bool          `yaml:"enabled" on:""`
	Interval   time.Duration `yaml:"interval,omitempty" min:"10ms" max:"1m"`
	Multiplier uint8         `yaml:"multiplier,omitempty" min:"1"`
}

// FlapDamping delays advertising a VIP that keeps being withdrawn. In the file,
// true or false may stand for the whole.
type FlapDamping struct {
	Enabled bool          `yaml:"enabled" on:""`
	Initial time.Duration `yaml:"initial,omitempty" min:"100ms" max:"1m"`
	Max     time.Duration `yaml:"max,omitempty" min:"100ms" max:"1m"`
	Forget  time.Duration `yaml:"forget_after,omitempty" min:"1s" max:"24h"`
}

// RouteAttributes go with a VIP's route. What is nil is not sent, or for one
// VIP is taken from the node.
type RouteAttributes struct {
	// VIP says which VIP an item of vip_attributes is for.
	VIP              netip.Addr       `yaml:"vip"`
	Communities      []Community      `yaml:"communities,omitempty" most:"128"`
	LargeCommunities []LargeCommunity `yaml:"large_communities,omitempty" most:"128"`
	MED              *uint32          `yaml:"med,omitempty"`
	LocalPreference  *uint32          `yaml:"local_preference,omitempty"`
	Prepend          *uint8           `yaml:"prepend,omitempty" max:"32"`
	// LinkBandwidth is in Mbit/s for each healthy backend.
	LinkBandwidth *uint32 `yaml:"link_bandwidth,omitempty" max:"1000000"`
}

// Attributes returns the node's route attributes, with those of vip in their place.
func (n *Node) Attributes(vip netip.Addr) RouteAttributes {
	a := n.RouteAttributes
	for i := range n.VIPAttributes {
		own := &n.VIPAttributes[i]
		if own.VIP != vip {
			continue
		}
		if own.Communities != nil {
			a.Communities = own.Communities
		}
		if own.LargeCommunities != nil {
			a.LargeCommunities = own.LargeCommunities
		}
		a.MED, a.LocalPreference = cmp.Or(own.MED, a.MED), cmp.Or(own.LocalPreference, a.LocalPreference)
		a.Prepend, a.LinkBandwidth = cmp.Or(own.Prepend, a.Prepend), cmp.Or(own.LinkBandwidth, a.LinkBandwidth)
	}
	return a
}

// Community is a BGP community (RFC 1997).
type Community uint32

var wellKnownCommunities = map[string]Community{
	"graceful-shutdown": 0xffff0000, "no-export": 0xffffff01, "no-advertise": 0xffffff02, "no-export-subconfed": 0xffffff03, "no-peer": 0xffffff04,
}

// UnmarshalText reads "64998:100", or a name such as no-export.
func (c *Community) UnmarshalText(text []byte) error {
	if known, ok := wellKnownCommunities[strings.ReplaceAll(strings.ToLower(string(text)), "_", "-")]; ok {
		*c = known
		return nil
	}
	parts, ok := colonNumbers(string(text), 2, 16)
	if !ok {
		return fmt.Errorf("%s is not a community; write two numbers up to 65535, as in \"64998:100\", or no-export", yamlin.Quote(string(text)))
	}
	*c = Community(parts[0]<<16 | parts[1])
	return nil
}

// MarshalText returns the form that UnmarshalText reads.
func (c Community) MarshalText() ([]byte, error) {
	return fmt.Appendf(nil, "%d:%d", c>>16, c&0xffff), nil
}

// LargeCommunity is a BGP large community (RFC 8092).
type LargeCommunity [3]uint32

// UnmarshalText reads "64998:1:2".
func (c *LargeCommunity) UnmarshalText(text []byte) error {
	parts, ok := colonNumbers(string(text), 3, 32)
	if !ok {
		return fmt.Errorf("%s is not a large community; write three numbers, as in \"64998:1:2\"", yamlin.Quote(string(text)))
	}
	*c = LargeCommunity(parts)
	return nil
}

// MarshalText returns the form that UnmarshalText reads.
func (c LargeCommunity) MarshalText() ([]byte, error) {
	return fmt.Appendf(nil, "%d:%d:%d", c[0], c[1], c[2]), nil
}

func colonNumbers(text string, count, bits int) (numbers []uint32, ok bool) {
	for part := range strings.SplitSeq(text, ":") {
		n, err := strconv.ParseUint(part, 10, bits)
		if err != nil {
			return nil, false
		}
		numbers = append(numbers, uint32(n))
	}
	return numbers, len(numbers) == count
}

func (m *member) checkRouting() {
	n, top := m.node, m.top()
	if d := &n.FlapDamping; d.Enabled && d.Initial > d.Max && !m.Failed(d) {
		scope{m, "flap_damping: ", d}.fail(&d.Initial, "initial is %s, which is above max (%s); lower it, or raise max", d.Initial, d.Max)
	}
	if n.RouteAttributes.VIP.IsValid() {
		top.fail(&n.RouteAttributes.VIP, "route_attributes holds for every VIP; put those of one VIP under vip_attributes")
	}
	m.checkAttributes(&n.RouteAttributes)
	free := map[netip.Addr]bool{}
	for _, vip := range n.VIPs() {
		free[vip] = true
	}
	for i := range n.VIPAttributes {
		a := &n.VIPAttributes[i]
		in := scope{m, "vip_attributes: ", a}
		switch unused, known := free[a.VIP]; {
		case m.Failed(a):
		case !a.VIP.IsValid():
			in.fail(a, `vip is missing; add it, as in "vip: 192.168.100.240"`)
		case !known:
			in.fail(&a.VIP, "no service has the VIP %q; correct it, or remove this item", a.VIP)
		case !unused:
			in.fail(&a.VIP, "%s is listed twice; join the two items", a.VIP)
		}
		free[a.VIP] = false
		m.checkAttributes(a)
	}
}

// checkAttributes warns of those that no neighbour would be sent.
func (m *member) checkAttributes(a *RouteAttributes) {
	var internal, external bool
	for _, nb := range m.node.Neighbors {
		ours := nb.RemoteAS.Internal || nb.RemoteAS.Number == m.node.ASN
		internal, external = internal || ours, external || !ours
	}
	if a.LocalPreference != nil && !internal {
		m.top().warn(&a.LocalPreference, "local_preference is sent only to internal neighbors, and there is none; use med or prepend")
	}
	if a.Prepend != nil && *a.Prepend > 0 && !external {
		m.top().warn(&a.Prepend, "prepend is sent only to external neighbors, and there is none; use local_preference")
	}
}
