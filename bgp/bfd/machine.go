package bfd

import "time"

// Timers are what we ask for. The slower side sets the pace.
type Timers struct {
	Interval   time.Duration
	Multiplier uint8
}

// slowInterval is the fastest that a session may send unless it is up (RFC 5880, section 6.8.3).
const slowInterval = time.Second

type intervals struct{ tx, rx time.Duration }

// machine is the state of one session (RFC 5880, section 6.8.1). It has no
// clock and no socket: it is told what happened, and asked what to send.
type machine struct {
	state      State
	diagnostic diagnostic
	mine       uint32
	// remote is the last packet that was accepted.
	remote packet

	timers Timers
	// leastTx stretches the router's patience before a restart.
	leastTx time.Duration
	// advertised is what our packets say, and agreed what the router is known to
	// have heard. They differ during a poll sequence.
	advertised, agreed intervals
	polling            bool
}

func newMachine(discriminator uint32, timers Timers) *machine {
	m := &machine{state: Down, mine: discriminator, timers: timers, remote: packet{state: Down, requiredRx: time.Microsecond}}
	m.negotiate()
	return m
}

// negotiate moves the intervals towards what is wanted, by a poll sequence when
// the session is up, and by one at a time (section 6.8.3).
func (m *machine) negotiate() {
	wanted := intervals{max(m.timers.Interval, m.leastTx), m.timers.Interval}
	switch {
	case m.state != Up:
		wanted.tx = max(wanted.tx, slowInterval)
		m.advertised, m.agreed, m.polling = wanted, wanted, false
	case !m.polling && wanted != m.advertised:
		m.advertised, m.polling = wanted, true
	}
}

// receive follows section 6.8.6. It reports whether the packet was ours, and
// whether it shows that the path has failed.
func (m *machine) receive(p packet) (accepted, failed bool) {
	if p.yours != 0 && p.yours != m.mine {
		return false, false
	}
	m.remote = p
	if p.final && m.polling {
		m.agreed, m.polling = m.advertised, false
	}
	switch m.state {
	case Down:
		m.receiveWhileDown(p.state)
	case Init:
		m.receiveWhileInit(p.state)
	case Up:
		failed = m.receiveWhileUp(p.state)
	case AdminDown:
		return false, false
	}
	m.negotiate()
	return true, failed
}

func (m *machine) receiveWhileDown(remote State) {
	switch remote {
	case Down:
		m.state = Init
	case Init:
		m.state, m.diagnostic = Up, noDiagnostic
	case AdminDown, Up:
	}
}

func (m *machine) receiveWhileInit(remote State) {
	switch remote {
	case AdminDown:
		m.state, m.diagnostic = Down, neighborSaysDown
	case Init, Up:
		m.state, m.diagnostic = Up, noDiagnostic
	case Down:
	}
}

// A router that turns BFD off says nothing about the path (RFC 5882, section 3.2).
func (m *machine) receiveWhileUp(remote State) (failed bool) {
	if remote == Down || remote == AdminDown {
		m.state, m.diagnostic = Down, neighborSaysDown
	}
	return remote == Down
}

// expire is for when the detection time has passed (section 6.8.4).
func (m *machine) expire() (failed bool) {
	failed = m.state == Up
	if m.state == Init || m.state == Up {
		m.state, m.diagnostic = Down, detectionExpired
	}
	// Section 6.8.18 lets us forget a silent router's wishes, or it could mute us for good.
	m.remote = packet{state: Down, requiredRx: time.Microsecond}
	m.negotiate()
	return failed
}

// disable follows section 6.8.16.
func (m *machine) disable() {
	m.state, m.diagnostic = AdminDown, administrative
	m.negotiate()
}

// detectionTime is 0 while nothing has been heard. A shorter interval counts
// only once the router has agreed to it.
func (m *machine) detectionTime() time.Duration {
	return time.Duration(m.remote.multiplier) * max(m.advertised.rx, m.agreed.rx, m.remote.desiredTx)
}

// txInterval is before jitter. A longer interval counts only once the router has agreed to it.
func (m *machine) txInterval() time.Duration {
	return max(min(m.advertised.tx, m.agreed.tx), m.remote.requiredRx)
}

// jittered shortens the interval by up to a quarter, for chance from 0 to 1 (section 6.8.7).
func (m *machine) jittered(chance float64) time.Duration {
	longest := 1.0
	if m.timers.Multiplier == 1 {
		longest = 0.9
	}
	return time.Duration(float64(m.txInterval()) * (0.75 + chance*(longest-0.75)))
}

// muted reports whether the router has asked for no periodic packets (section 6.8.7).
func (m *machine) muted() bool {
	return m.remote.requiredRx == 0 || m.remote.demand && m.state == Up && m.remote.state == Up && !m.polling
}

// packet returns what to send; final makes it the answer to a poll.
func (m *machine) packet(final bool) packet {
	return packet{
		state: m.state, diagnostic: m.diagnostic, poll: m.polling && !final, final: final,
		multiplier: m.timers.Multiplier, mine: m.mine, yours: m.remote.mine,
		desiredTx: m.advertised.tx, requiredRx: m.advertised.rx,
	}
}
