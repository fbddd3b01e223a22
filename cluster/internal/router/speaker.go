package router

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"syscall"
	"time"

	api "github.com/osrg/gobgp/v3/api"
	"github.com/osrg/gobgp/v3/pkg/apiutil"
	bgplog "github.com/osrg/gobgp/v3/pkg/log"
	packet "github.com/osrg/gobgp/v3/pkg/packet/bgp"
	"github.com/osrg/gobgp/v3/pkg/server"

	"github.com/routedlb/routedlb/cluster/spec"
)

// speaker accepts one load balancer's session. It is never stopped: the routes are to outlive us.
type speaker struct {
	server  *server.BgpServer
	address string
	peer    *api.Peer
}

const (
	bgpPort = 179
	// mostRoutes bounds what one load balancer can make us store.
	mostRoutes       = 1000
	gracefulShutdown = 0xffff0000
)

var family = &api.Family{Afi: api.Family_AFI_IP, Safi: api.Family_SAFI_UNICAST}

func startSpeaker(ctx context.Context, r *router, b *balancer) (*speaker, error) {
	gateway := b.domain.Gateway()
	// Tried first, since a GoBGP server that failed to start cannot be ended.
	err := tryBind(gateway)
	if err != nil {
		return nil, fmt.Errorf("%s port %d: %w", gateway, bgpPort, err)
	}
	global := &api.Global{Asn: spec.HostRouterAS, RouterId: gateway.String(), ListenPort: bgpPort, ListenAddresses: []string{gateway.String()}}
	quiet := bgplog.NewDefaultLogger()
	quiet.SetLevel(bgplog.ErrorLevel)
	s := &speaker{server: server.NewBgpServer(server.LoggerOption(quiet)), address: b.IP.String()}
	go s.server.Serve()
	err = s.server.StartBgp(ctx, &api.StartBgpRequest{Global: global})
	if err == nil {
		err = s.server.SetPolicyAssignment(ctx, &api.SetPolicyAssignmentRequest{Assignment: &api.PolicyAssignment{
			Name: "global", Direction: api.PolicyDirection_EXPORT, DefaultAction: api.RouteAction_REJECT,
		}})
	}
	if err == nil {
		err = s.server.WatchEvent(ctx, &api.WatchEventRequest{
			Peer:  &api.WatchEventRequest_Peer{},
			Table: &api.WatchEventRequest_Table{Filters: []*api.WatchEventRequest_Table_Filter{{Type: api.WatchEventRequest_Table_Filter_ADJIN}, {Type: api.WatchEventRequest_Table_Filter_BEST}}},
		}, func(*api.WatchEventResponse) { r.wake.Raise() })
	}
	if err == nil {
		s.peer = &api.Peer{
			Conf:            &api.PeerConf{NeighborAddress: b.IP.String(), PeerAsn: uint32(r.Cluster.LoadBalancer.ASN), AuthPassword: r.Passwords[b.Domain]},
			Transport:       &api.Transport{PassiveMode: true},
			Timers:          &api.Timers{Config: &api.TimersConfig{HoldTime: uint64(r.timers.Hold.Seconds())}},
			GracefulRestart: &api.GracefulRestart{Enabled: true, HelperOnly: true, RestartTime: 5},
			AfiSafis: []*api.AfiSafi{{
				Config:            &api.AfiSafiConfig{Family: family, Enabled: true},
				MpGracefulRestart: &api.MpGracefulRestart{Config: &api.MpGracefulRestartConfig{Enabled: true}},
				PrefixLimits:      &api.PrefixLimit{Family: family, MaxPrefixes: mostRoutes},
			}},
		}
		err = s.server.AddPeer(ctx, &api.AddPeerRequest{Peer: s.peer})
	}
	if err != nil {
		s.server.Stop()
		return nil, err
	}
	return s, nil
}

// tryBind does not listen: a child that is being started could hold such a socket open, and so keep GoBGP off the port.
func tryBind(address netip.Addr) error {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer syscall.Close(fd)
	return errors.Join(syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1),
		syscall.Bind(fd, &syscall.SockaddrInet4{Addr: address.As4(), Port: bgpPort}))
}

// renew ends the session, forgets its routes, and takes the next connection at once.
func (s *speaker) renew(ctx context.Context) error {
	_ = s.server.DeletePeer(ctx, &api.DeletePeerRequest{Address: s.address}) // it is gone if the last renewal failed
	return s.server.AddPeer(ctx, &api.AddPeerRequest{Peer: s.peer})
}

// session is the state of one, since its last renewal.
type session struct {
	up, ended bool
	// complete means that the peer has sent all its routes.
	complete bool
	// restartTime is how long the routes of a session that has ended are to be kept.
	restartTime time.Duration
	routes      announcements
}

func (s *speaker) session(ctx context.Context, vips []netip.Addr) (now session, err error) {
	known := false
	err = s.server.ListPeer(ctx, &api.ListPeerRequest{Address: s.address}, func(p *api.Peer) {
		known, now.up = true, p.GetState().GetSessionState() == api.PeerState_ESTABLISHED
		now.ended = !now.up && p.GetTimers().GetState().GetUptime().GetSeconds() > 0
		now.complete = slices.ContainsFunc(p.GetAfiSafis(), func(f *api.AfiSafi) bool {
			state := f.GetMpGracefulRestart().GetState()
			return !state.GetReceived() || state.GetEndOfRibReceived()
		})
		if restart := p.GetGracefulRestart(); restart.GetPeerRestarting() {
			now.restartTime = time.Duration(restart.GetPeerRestartTime()) * time.Second
		}
	})
	if !known {
		return session{ended: true}, err
	}
	now.routes, err = s.routesOf(ctx, vips)
	return now, err
}

// routesOf returns those of vips that the peer announces.
// Their next hops are not read: traffic only ever goes to the peer itself.
func (s *speaker) routesOf(ctx context.Context, vips []netip.Addr) (announcements, error) {
	routes := announcements{}
	err := s.server.ListPath(ctx, &api.ListPathRequest{
		TableType: api.TableType_ADJ_IN, Name: s.address, Family: family,
	}, func(d *api.Destination) {
		prefix, _ := netip.ParsePrefix(d.GetPrefix())
		if !prefix.IsSingleIP() || !slices.Contains(vips, prefix.Addr()) || len(d.GetPaths()) == 0 {
			return
		}
		attributes, _ := apiutil.GetNativePathAttributes(d.GetPaths()[0])
		routes[prefix.Addr()] = slices.ContainsFunc(attributes, func(a packet.PathAttributeInterface) bool {
			communities, ok := a.(*packet.PathAttributeCommunities)
			return ok && slices.Contains(communities.Value, gracefulShutdown)
		})
	})
	return routes, err
}
