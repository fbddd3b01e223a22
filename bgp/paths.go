package bgp

import (
	"context"
	"fmt"
	"net/netip"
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
	for address, old := range p.installed {
		if _, kept := wanted[address]; kept {
			continue
		}
		path, err := old.path()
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
		path, err := a.path()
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

func (a announcement) path() (*api.Path, error) {
	var prefix packet.AddrPrefixInterface = packet.NewIPAddrPrefix(32, a.Address.String())
	if a.Address.Is6() {
		prefix = packet.NewIPv6AddrPrefix(128, a.Address.String())
	}
	attributes := []packet.PathAttributeInterface{packet.NewPathAttributeOrigin(packet.BGP_ORIGIN_ATTR_TYPE_IGP)}
	if a.nextHop.Is4() {
		attributes = append(attributes, packet.NewPathAttributeNextHop(a.nextHop.String()))
	} else {
		attributes = append(attributes, packet.NewPathAttributeMpReachNLRI(a.nextHop.String(), []packet.AddrPrefixInterface{prefix}))
	}
	return apiutil.NewPath(prefix, false, attributes, time.Now())
}
