package bfd

import (
	"encoding/binary"
	"errors"
	"math"
	"time"
)

// State is a session's state, numbered as on the wire.
type State uint8

// The states of RFC 5880, section 6.2.
const (
	AdminDown State = iota
	Down
	Init
	Up
)

func (s State) String() string { return [...]string{"admin_down", "down", "init", "up"}[s&3] }

// diagnostic is why a session last changed state (RFC 5880, section 4.1).
type diagnostic uint8

const (
	noDiagnostic     diagnostic = 0
	detectionExpired diagnostic = 1
	neighborSaysDown diagnostic = 3
	administrative   diagnostic = 7
)

// packet is a control packet (RFC 5880, section 4.1). We use neither
// authentication nor the echo function.
type packet struct {
	state               State
	diagnostic          diagnostic
	poll, final, demand bool
	multiplier          uint8
	mine, yours         uint32 // discriminators
	desiredTx           time.Duration
	requiredRx          time.Duration
}

const (
	packetLength = 24
	version      = 1

	pollBit           = 0x20
	finalBit          = 0x10
	authenticationBit = 0x04
	demandBit         = 0x02
	multipointBit     = 0x01
)

var (
	errMalformed     = errors.New("malformed")
	errAuthenticated = errors.New("the router uses BFD authentication, which is not supported; turn it off there")
)

func (p packet) marshal() []byte {
	raw := make([]byte, packetLength)
	raw[0], raw[1], raw[2], raw[3] = version<<5|byte(p.diagnostic), byte(p.state)<<6, p.multiplier, packetLength
	for bit, set := range map[byte]bool{pollBit: p.poll, finalBit: p.final, demandBit: p.demand} {
		if set {
			raw[1] |= bit
		}
	}
	microseconds := func(d time.Duration) uint32 { return uint32(min(d.Microseconds(), math.MaxUint32)) }
	for i, field := range []uint32{p.mine, p.yours, microseconds(p.desiredTx), microseconds(p.requiredRx)} {
		binary.BigEndian.PutUint32(raw[4+4*i:], field)
	}
	return raw
}

// parsePacket makes the checks of RFC 5880, section 6.8.6 that need no session.
func parsePacket(raw []byte) (packet, error) {
	if len(raw) < packetLength || raw[0]>>5 != version || raw[3] < packetLength || int(raw[3]) > len(raw) {
		return packet{}, errMalformed
	}
	field := func(i int) uint32 { return binary.BigEndian.Uint32(raw[4+4*i:]) }
	p := packet{
		diagnostic: diagnostic(raw[0] & 0x1f), state: State(raw[1] >> 6), multiplier: raw[2],
		poll: raw[1]&pollBit != 0, final: raw[1]&finalBit != 0, demand: raw[1]&demandBit != 0,
		mine: field(0), yours: field(1),
		desiredTx: time.Duration(field(2)) * time.Microsecond, requiredRx: time.Duration(field(3)) * time.Microsecond,
	}
	switch {
	case p.multiplier == 0, raw[1]&multipointBit != 0, p.mine == 0, p.yours == 0 && p.state > Down:
		return packet{}, errMalformed
	case raw[1]&authenticationBit != 0:
		return packet{}, errAuthenticated
	}
	return p, nil
}
