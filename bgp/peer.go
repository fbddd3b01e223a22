package bgp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	api "github.com/osrg/gobgp/v3/api"
)

// relayAddress is where GoBGP believes every router to be.
const relayAddress = "127.0.0.1"

// peer is GoBGP's side of one connection. A new one is made for each, as a
// peer that has failed sits idle for seconds.
type peer struct {
	*engine
	*relay
	handedOver bool
	states     chan api.PeerState_SessionState
	unwatch    context.CancelFunc
	installed  map[netip.Addr]announcement
}

func (e *engine) connect(conn *net.TCPConn, s settings, restarting bool) (*peer, error) {
	relay, err := startRelay(conn, s)
	if err != nil {
		return nil, err
	}
	ctx, unwatch := context.WithCancel(context.Background())
	p := &peer{
		engine: e, relay: relay, unwatch: unwatch,
		states: make(chan api.PeerState_SessionState), installed: map[netip.Addr]announcement{},
	}
	err = e.server.WatchEvent(ctx, &api.WatchEventRequest{Peer: &api.WatchEventRequest_Peer{}}, func(r *api.WatchEventResponse) {
		if event := r.GetPeer(); event.GetType() == api.WatchEventResponse_PeerEvent_STATE {
			select {
			case p.states <- event.GetPeer().GetState().GetSessionState():
			case <-ctx.Done():
			}
		}
	})
	if err == nil {
		err = e.server.AddPeer(ctx, &api.AddPeerRequest{Peer: describePeer(s, restarting)})
	}
	if err != nil {
		p.close()
		return nil, fmt.Errorf("add the neighbor to GoBGP: %w", err)
	}
	return p, nil
}

func describePeer(s settings, restarting bool) *api.Peer {
	seconds := func(d time.Duration) uint64 { return uint64((d + time.Second - 1) / time.Second) }
	hold, graceful := seconds(s.HoldTime), s.GracefulRestart > 0
	description := &api.Peer{
		Conf:      &api.PeerConf{NeighborAddress: relayAddress, PeerAsn: s.RemoteAS},
		Transport: &api.Transport{PassiveMode: true},
		Timers:    &api.Timers{Config: &api.TimersConfig{HoldTime: hold, KeepaliveInterval: cmp.Or(seconds(s.Keepalive), max(hold/3, 1))}},
		GracefulRestart: &api.GracefulRestart{
			Enabled: graceful, RestartTime: uint32(seconds(s.GracefulRestart)), DeferralTime: 1, LocalRestarting: graceful && restarting,
		},
	}
	// Both families are always offered, so that a first IPv6 VIP needs no new session.
	for _, afi := range []api.Family_Afi{api.Family_AFI_IP, api.Family_AFI_IP6} {
		family := &api.Family{Afi: afi, Safi: api.Family_SAFI_UNICAST}
		description.AfiSafis = append(description.AfiSafis, &api.AfiSafi{
			Config:            &api.AfiSafiConfig{Family: family, Enabled: true},
			MpGracefulRestart: &api.MpGracefulRestart{Config: &api.MpGracefulRestartConfig{Enabled: graceful}},
		})
	}
	return description
}

// handOver gives GoBGP its end of the relay, which it takes only in state Active.
func (p *peer) handOver() {
	if !p.handedOver {
		p.handedOver = true
		p.accepted <- p.theirs
	}
}

var errClosed = errors.New("the session was closed")

// close sends a Cease if the session is still up.
func (p *peer) close() {
	ctx := context.Background()
	goBGPGlobals.RLock()
	// Neither can fail for a peer that exists, and nothing more could be done.
	_ = p.server.DeletePeer(ctx, &api.DeletePeerRequest{Address: relayAddress})
	_ = p.server.DeletePath(ctx, &api.DeletePathRequest{})
	goBGPGlobals.RUnlock()
	p.unwatch()
	if p.handedOver {
		select {
		case <-p.ended:
		case <-time.After(time.Second):
		}
	}
	p.end(errClosed)
	p.theirs.Close()
	p.pumps.Wait()
}
