package bgp

import (
	"context"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"time"

	api "github.com/osrg/gobgp/v3/api"
	"github.com/osrg/gobgp/v3/pkg/apiutil"
	packet "github.com/osrg/gobgp/v3/pkg/packet/bgp"
)

// announcement is a route as one neighbour gets it.
type announcement struct {
	Route
	nextHop netip.Addr
}

// announce makes GoBGP hold exactly routes. Withdrawals go first.
func (p *peer) announce(routes []Route, hops nextHops) error {
	wanted := make(map[netip.Addr]announcement, len(routes))
	for _, r := range routes {
		if hop := hops.of(r.Address); hop.IsValid() {
			wanted[r.Address] = announcement{r, hop}
		}
	}
	ctx := context.Background()
	goBGPGlobals.RLock()
	defer goBGPGlobals.RUnlock()
	for address, old := range p.installed {
		if _, kept := wanted[address]; kept {
			continue
		}
		path, err := old.path(p.settings)
		if err == nil {
			err = p.server.DeletePath(ctx, &api.DeletePathRequest{Path: path})
		}
		if err != nil {
			return fmt.Errorf("withdraw %s: %w", address, err)
		}
		delete(p.installed, address)
	}
	for address, a := range wanted {
		if p.installed[address] == a {
			continue
		}
		path, err := a.path(p.settings)
		if err == nil {
			_, err = p.server.AddPath(ctx, &api.AddPathRequest{Path: path})
		}
		if err != nil {
			return fmt.Errorf("announce %s: %w", address, err)
		}
		p.installed[address] = a
	}
	return nil
}

func (a announcement) path(s settings) (*api.Path, error) {
	var prefix packet.AddrPrefixInterface = packet.NewIPAddrPrefix(32, a.Address.String())
	if a.Address.Is6() {
		prefix = packet.NewIPv6AddrPrefix(128, a.Address.String())
	}
	attributes := a.attributes(s)
	if a.nextHop.Is4() {
		attributes = append(attributes, packet.NewPathAttributeNextHop(a.nextHop.String()))
	} else {
		attributes = append(attributes, packet.NewPathAttributeMpReachNLRI(a.nextHop.String(), []packet.AddrPrefixInterface{prefix}))
	}
	return apiutil.NewPath(prefix, false, attributes, time.Now())
}

// gracefulShutdown is the community of RFC 8326.
const gracefulShutdown = 0xffff0000

func (r Route) attributes(s settings) []packet.PathAttributeInterface {
	var a Attributes
	if r.Attributes != nil {
		a = *r.Attributes
	}
	if r.ShuttingDown {
		a.Communities, a.LocalPreference = append(slices.Clip(a.Communities), gracefulShutdown), new(uint32)
	}
	all := []packet.PathAttributeInterface{packet.NewPathAttributeOrigin(packet.BGP_ORIGIN_ATTR_TYPE_IGP)}
	if a.Prepend > 0 && !s.internal() {
		repeats := packet.NewAs4PathParam(packet.BGP_ASPATH_ATTR_TYPE_SEQ, slices.Repeat([]uint32{s.asn}, int(a.Prepend)))
		all = append(all, packet.NewPathAttributeAsPath([]packet.AsPathParamInterface{repeats}))
	}
	if a.MED != nil {
		all = append(all, packet.NewPathAttributeMultiExitDisc(*a.MED))
	}
	if a.LocalPreference != nil && s.internal() {
		all = append(all, packet.NewPathAttributeLocalPref(*a.LocalPreference))
	}
	if len(a.Communities) > 0 {
		all = append(all, packet.NewPathAttributeCommunities(a.Communities))
	}
	if r.Bandwidth > 0 {
		// The community has room for a two-byte AS only, and counts bytes.
		asn := uint16(packet.AS_TRANS)
		if s.asn <= math.MaxUint16 {
			asn = uint16(s.asn)
		}
		bandwidth := packet.NewLinkBandwidthExtended(asn, float32(r.Bandwidth/8))
		all = append(all, packet.NewPathAttributeExtendedCommunities([]packet.ExtendedCommunityInterface{bandwidth}))
	}
	if len(a.LargeCommunities) > 0 {
		large := make([]*packet.LargeCommunity, len(a.LargeCommunities))
		for i, c := range a.LargeCommunities {
			large[i] = packet.NewLargeCommunity(c[0], c[1], c[2])
		}
		all = append(all, packet.NewPathAttributeLargeCommunities(large))
	}
	return all
}
