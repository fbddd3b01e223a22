package bgp

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	packet "github.com/osrg/gobgp/v3/pkg/packet/bgp"
)

// relay stands between the router and GoBGP. It lets us dial at our own pace,
// with our own socket options. It sees why a session fails, which GoBGP does
// not tell before the session is up. And it drops the router's routes, so that
// none can be passed on, and a full table costs no memory.
type relay struct {
	settings settings
	router   *net.TCPConn
	// ours and theirs are the ends of a loopback connection; GoBGP is given theirs.
	ours, theirs *net.TCPConn
	offer        atomic.Pointer[routerOffer]
	// afterUpdate is called once, when the next UPDATE has been written to the router.
	afterUpdate atomic.Pointer[func()]

	once   sync.Once
	reason error
	// ended is closed when the session is over and reason is set.
	ended chan struct{}
	pumps sync.WaitGroup
}

func startRelay(router *net.TCPConn, s settings) (*relay, error) {
	r := &relay{settings: s, router: router, ended: make(chan struct{})}
	var err error
	if r.ours, r.theirs, err = loopbackPair(); err != nil {
		router.Close()
		return nil, fmt.Errorf("connect to GoBGP over loopback: %w; check that lo is up and not filtered", err)
	}
	r.pumps.Go(func() { r.end(r.inbound()) })
	r.pumps.Go(func() { r.end(r.outbound()) })
	return r, nil
}

func loopbackPair() (ours, theirs *net.TCPConn, err error) {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.ParseIP(relayAddress)})
	if err != nil {
		return nil, nil, err
	}
	defer listener.Close()
	conn, err := net.DialTimeout("tcp4", listener.Addr().String(), dialTimeout)
	if err != nil {
		return nil, nil, err
	}
	for theirs, err = listener.AcceptTCP(); err == nil; theirs, err = listener.AcceptTCP() {
		if theirs.RemoteAddr().String() == conn.LocalAddr().String() {
			return conn.(*net.TCPConn), theirs, nil
		}
		theirs.Close() // somebody else was quicker
	}
	conn.Close()
	return nil, nil, err
}

// end hangs up on both sides without a word. The first reason counts.
func (r *relay) end(reason error) {
	r.once.Do(func() {
		r.reason = reason
		r.router.Close()
		r.ours.Close()
		close(r.ended)
	})
}

var (
	keepalive = serialize(packet.NewBGPKeepAliveMessage())
	endOfIPv4 = serialize(packet.NewEndOfRib(packet.RF_IPv4_UC))
	endOfIPv6 = serialize(packet.NewEndOfRib(packet.RF_IPv6_UC))
)

// noRoutes ends the router's routes at once, since after a restart GoBGP sends nothing before that.
// It would end the session at a word about a family that the router has not enabled.
func noRoutes(offer *routerOffer) (raw []byte) {
	if offer != nil && offer.ipv4 {
		raw = append(raw, endOfIPv4...)
	}
	if offer != nil && offer.ipv6 {
		raw = append(raw, endOfIPv6...)
	}
	return raw
}

func serialize(m *packet.BGPMessage) []byte {
	raw, _ := m.Serialize() // fails only for a message that is too long
	return raw
}

const headerLength = packet.BGP_HEADER_LENGTH

var errNotBGP = notification("what answers on port 179 does not speak BGP; check the neighbor's ip")

func readMessage(from io.Reader, buffer *[packet.BGP_MAX_MESSAGE_LENGTH]byte) (kind uint8, raw []byte, err error) {
	if _, err := io.ReadFull(from, buffer[:headerLength]); err != nil {
		return 0, nil, err
	}
	length := int(binary.BigEndian.Uint16(buffer[16:]))
	if length < headerLength || length > len(buffer) {
		return 0, nil, errNotBGP
	}
	_, err = io.ReadFull(from, buffer[headerLength:length])
	return buffer[18], buffer[:length], err
}

func (r *relay) inbound() error {
	var buffer [packet.BGP_MAX_MESSAGE_LENGTH]byte
	for confirmed := false; ; {
		kind, raw, err := readMessage(r.router, &buffer)
		switch {
		case errors.Is(err, errNotBGP):
			return err
		case err != nil:
			return r.hungUp()
		case kind == packet.BGP_MSG_NOTIFICATION:
			return explainReceived(raw[headerLength:], r.settings)
		case kind == packet.BGP_MSG_UPDATE:
			raw = keepalive // it is still a sign of life
		case kind == packet.BGP_MSG_KEEPALIVE && !confirmed:
			raw, confirmed = slices.Concat(raw, noRoutes(r.offer.Load())), true
		case kind == packet.BGP_MSG_OPEN:
			if err := r.acceptOpen(raw); err != nil {
				return err
			}
		}
		// If GoBGP has left, outbound reads why and ends the relay.
		_, _ = r.ours.Write(raw)
	}
}

// acceptOpen checks the router's AS here, since to GoBGP "any AS" includes our own.
func (r *relay) acceptOpen(raw []byte) error {
	offer, err := parseOffer(raw)
	if err != nil {
		return err
	}
	if err := checkAS(offer.asn, r.settings); err != nil {
		badAS := packet.NewBGPNotificationMessage(packet.BGP_ERROR_OPEN_MESSAGE_ERROR, packet.BGP_ERROR_SUB_BAD_PEER_AS, nil)
		_, _ = r.router.Write(serialize(badAS)) // a courtesy
		return err
	}
	r.offer.Store(offer)
	return nil
}

func (r *relay) outbound() error {
	var buffer [packet.BGP_MAX_MESSAGE_LENGTH]byte
	for {
		kind, raw, err := readMessage(r.ours, &buffer)
		if err != nil {
			return notification("the router broke the order of BGP's messages; see its log")
		}
		// After a restart GoBGP ends the routes of every family, and a strict router hangs up at one that it has not enabled.
		if offer := r.offer.Load(); offer != nil && (!offer.ipv4 && bytes.Equal(raw, endOfIPv4) || !offer.ipv6 && bytes.Equal(raw, endOfIPv6)) {
			continue
		}
		// If the router has left, inbound reads why and ends the relay.
		_, _ = r.router.Write(raw)
		switch kind {
		case packet.BGP_MSG_NOTIFICATION:
			return explainSent(raw[headerLength:])
		case packet.BGP_MSG_UPDATE:
			if done := r.afterUpdate.Swap(nil); done != nil {
				(*done)()
			}
		}
	}
}

func (r *relay) hungUp() error {
	if r.offer.Load() != nil {
		return fmt.Errorf("%w; see its log", errHungUp)
	}
	local, _, _ := net.SplitHostPort(r.router.LocalAddr().String())
	return fmt.Errorf("%w at once: it may be starting, be waiting after an error, or not have %s as a neighbor", errHungUp, local)
}
