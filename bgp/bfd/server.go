// Package bfd is single-hop Bidirectional Forwarding Detection in asynchronous
// mode: RFC 5880, 5881 and 5882, without authentication or echo.
//
// Invariants:
//   - A router that never answers, or that turns BFD off, is not a failure.
//   - Only a packet from the neighbour's address with a TTL of 255 counts.
//   - Each session sends from a goroutine of its own, which waits for nobody.
package bfd

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	controlPort = 3784
	// oneHopTTL proves that a packet crossed no router (RFC 5881, section 5).
	oneHopTTL       = 255
	firstSourcePort = 49152
	networkControl  = 0xc0
)

// Server shares the BFD port among sessions, and holds it only while it has
// any. The zero value is ready for use.
type Server struct {
	// Address, if set before the first Open, is the only local one on which the port is held.
	Address netip.Addr

	mu       sync.Mutex
	sessions map[netip.Addr]*Session
	// listeners is by whether they are for IPv6.
	listeners map[bool]*net.UDPConn
}

type socketOptions struct{ level, sendTTL, receiveTTL, class int }

func optionsFor(peer netip.Addr) (network string, o socketOptions) {
	if peer.Is6() {
		return "udp6", socketOptions{unix.SOL_IPV6, unix.IPV6_UNICAST_HOPS, unix.IPV6_RECVHOPLIMIT, unix.IPV6_TCLASS}
	}
	return "udp4", socketOptions{unix.SOL_IP, unix.IP_TTL, unix.IP_RECVTTL, unix.IP_TOS}
}

func setOptions(conn *net.UDPConn, level int, values map[int]int) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var failure error
	err = raw.Control(func(fd uintptr) {
		for option, value := range values {
			failure = errors.Join(failure, unix.SetsockoptInt(int(fd), level, option, value))
		}
	})
	return errors.Join(err, failure)
}

func (s *Server) add(session *Session) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sessions == nil {
		s.sessions, s.listeners = map[netip.Addr]*Session{}, map[bool]*net.UDPConn{}
	}
	if s.sessions[session.peer] != nil {
		return fmt.Errorf("another neighbor has a BFD session with %s", session.peer)
	}
	if s.listeners[session.peer.Is6()] == nil {
		network, o := optionsFor(session.peer)
		conn, err := net.ListenUDP(network, &net.UDPAddr{IP: s.Address.AsSlice(), Port: controlPort})
		if errors.Is(err, unix.EADDRINUSE) {
			return errors.New("another daemon, such as FRR's bfdd, holds UDP port 3784; stop it, or set bfd: false")
		} else if err != nil {
			return err
		}
		if err := setOptions(conn, o.level, map[int]int{o.receiveTTL: 1}); err != nil {
			conn.Close()
			return err
		}
		s.listeners[session.peer.Is6()] = conn
		go s.dispatch(conn) // until remove closes conn
	}
	s.sessions[session.peer] = session
	return nil
}

func (s *Server) remove(session *Session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.sessions, session.peer)
	for peer := range s.sessions {
		if peer.Is6() == session.peer.Is6() {
			return
		}
	}
	s.listeners[session.peer.Is6()].Close()
	delete(s.listeners, session.peer.Is6())
}

func (s *Server) dispatch(conn *net.UDPConn) {
	data, control := make([]byte, 256), make([]byte, 64)
	for {
		n, controlLength, _, from, err := conn.ReadMsgUDPAddrPort(data, control)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		s.mu.Lock()
		session := s.sessions[from.Addr().Unmap()]
		s.mu.Unlock()
		if err != nil || session == nil || receivedTTL(control[:controlLength]) != oneHopTTL {
			continue
		}
		if p, err := parsePacket(data[:n]); !errors.Is(err, errMalformed) {
			select {
			case session.inbox <- arrival{p, err}:
			default: // a flood for one session must not hold up the others
			}
		}
	}
}

// receivedTTL reads the only control message that we ask for.
func receivedTTL(control []byte) uint32 {
	messages, err := unix.ParseSocketControlMessage(control)
	if err != nil || len(messages) != 1 || len(messages[0].Data) < 4 {
		return 0
	}
	return binary.NativeEndian.Uint32(messages[0].Data)
}

// openSender binds one port of the range that RFC 5881, section 4 requires,
// trying preferred first.
func openSender(peer, source netip.Addr, preferred uint16) (conn *net.UDPConn, err error) {
	network, o := optionsFor(peer)
	for port, tries := int(preferred), 0; tries < 100; port, tries = 0, tries+1 {
		if port == 0 {
			port = firstSourcePort + rand.IntN(1<<16-firstSourcePort)
		}
		conn, err = net.ListenUDP(network, &net.UDPAddr{IP: source.AsSlice(), Zone: source.Zone(), Port: port})
		if !errors.Is(err, unix.EADDRINUSE) {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	if err := setOptions(conn, o.level, map[int]int{o.sendTTL: oneHopTTL, o.class: networkControl}); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}
