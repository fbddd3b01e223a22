package bfd

import (
	"context"
	"math"
	"math/rand/v2"
	"net"
	"net/netip"
	"time"

	"github.com/routedlb/routedlb/internal/notify"
)

// Config describes a session.
type Config struct {
	Peer netip.Addr
	// Source is optional.
	Source netip.Addr
	Timers Timers
	// Resume, unless nil, continues a session that another process suspended.
	Resume *Suspended
	// Changed is called, and must not wait, whenever Status changes.
	Changed func()
}

// Status is the standing of a session.
type Status struct {
	State State
	// Detail says why the session is not up.
	Detail string
	// Interval and Multiplier are how often the router sends, and how many may be missed.
	Interval   time.Duration
	Multiplier uint8
	// Failures counts the times that the path failed under a session that was up.
	Failures int
}

// Suspended is what another process needs to continue a session unnoticed.
type Suspended struct {
	Peer                netip.Addr `json:"peer"`
	SourcePort          uint16     `json:"source_port"`
	LocalDiscriminator  uint32     `json:"local_discriminator"`
	RemoteDiscriminator uint32     `json:"remote_discriminator"`
	// Until is when the router stops waiting.
	Until time.Time `json:"until"`
}

// Session is the BFD session with one router.
type Session struct {
	server  *Server
	peer    netip.Addr
	sender  *net.UDPConn
	changed func()
	status  *notify.Latest[Status]
	inbox   chan arrival
	orders  chan func()
	done    chan struct{}

	// The rest belongs to run.
	m        *machine
	lastSent packet
	// trusted is false for a resumed session until the router confirms it.
	trusted  bool
	failures int
	detail   string
	// agreed, unless nil, is closed when no poll sequence is left to finish.
	agreed  chan struct{}
	stopped bool
	// held is what Hold last said. The router has been asking from askedSince to askedLast.
	held                  bool
	askedSince, askedLast time.Time
}

type arrival struct {
	packet packet
	err    error
}

const neverHeard = "the router does not answer, so BGP's hold time alone finds failures; enable BFD there"

// askingPatience is how long a held session lets the router ask in vain.
const askingPatience = 3 * time.Second

// Open starts a session that is held, or says why BFD cannot run here.
func (s *Server) Open(c Config) (*Session, error) {
	session := &Session{
		server: s, peer: c.Peer, changed: c.Changed, status: notify.NewLatest[Status](notify.NewSignal()),
		inbox: make(chan arrival, 16), orders: make(chan func()), done: make(chan struct{}),
		m: newMachine(1+rand.Uint32N(math.MaxUint32), c.Timers), detail: neverHeard, held: true,
	}
	session.lastSent.state = Down
	var port uint16
	if r := c.Resume; r != nil && r.Peer == c.Peer && time.Now().Before(r.Until) {
		m := session.m
		m.state, m.mine, port = Up, r.LocalDiscriminator, r.SourcePort
		// The router's timers are learned again from its next packet.
		m.remote = packet{state: Up, mine: r.RemoteDiscriminator, multiplier: 3, desiredTx: slowInterval, requiredRx: time.Microsecond}
		m.advertised = intervals{c.Timers.Interval, c.Timers.Interval}
		m.polling = true
	}
	var err error
	if session.sender, err = openSender(c.Peer, c.Source, port); err != nil {
		return nil, err
	}
	if err := s.add(session); err != nil {
		session.sender.Close()
		return nil, err
	}
	session.status.Store(session.describe())
	go session.run()
	return session, nil
}

// Status returns the session's standing now.
func (s *Session) Status() Status { return s.status.Load() }

func (s *Session) do(order func()) {
	select {
	case s.orders <- order:
	case <-s.done:
	}
}

// SetTimers renegotiates the session without disturbing it.
func (s *Session) SetTimers(t Timers) {
	s.do(func() {
		s.m.timers = t
		s.m.negotiate()
	})
}

// Hold keeps a session that is not up from coming up. It does not disturb one
// that is, and gives way to a router that goes on asking, which may be one that
// wants BFD before it speaks BGP.
func (s *Session) Hold(held bool) {
	s.do(func() { s.held, s.askedSince = held, time.Time{} })
}

func (s *Session) dormant() bool {
	return s.held && s.m.state == Down && (s.askedSince.IsZero() || s.askedLast.Sub(s.askedSince) < askingPatience)
}

// Close tells the router that we are leaving on purpose.
func (s *Session) Close() {
	s.do(func() {
		s.m.disable()
		// Nobody will be here to repeat it, so it goes out more than once.
		for range 3 {
			s.send(false)
		}
		s.stopped = true
	})
	<-s.done
}

// Suspend asks the router to wait for window, and falls silent. It returns nil
// if the session is not up. If ctx ends before the router agrees, it falls
// silent all the same, and the router waits for less.
func (s *Session) Suspend(ctx context.Context, window time.Duration) *Suspended {
	agreed := make(chan struct{})
	s.do(func() {
		s.m.leastTx, s.agreed = window/time.Duration(s.m.timers.Multiplier), agreed
		s.m.negotiate()
	})
	select {
	case <-agreed:
	case <-ctx.Done():
	}
	var saved *Suspended
	s.do(func() {
		if s.stopped = true; s.m.state == Up {
			s.send(false)
			saved = &Suspended{
				Peer: s.peer, SourcePort: s.sender.LocalAddr().(*net.UDPAddr).AddrPort().Port(),
				LocalDiscriminator: s.m.mine, RemoteDiscriminator: s.m.remote.mine,
				Until: time.Now().Add(time.Duration(s.m.timers.Multiplier) * s.m.txInterval()),
			}
		}
	})
	<-s.done
	return saved
}

func (s *Session) send(final bool) {
	p := s.m.packet(final)
	if !final {
		s.lastSent = p
	}
	// A packet that cannot be sent is one that was lost, which is what BFD is there to find.
	_, _ = s.sender.WriteToUDPAddrPort(p.marshal(), netip.AddrPortFrom(s.peer, controlPort))
}

// lateGrace lets packets be read that arrived while this process stood still.
const lateGrace = 2 * time.Millisecond

func (s *Session) run() {
	defer close(s.done)
	defer s.sender.Close()
	defer s.server.remove(s)
	transmit, detect := time.NewTimer(0), time.NewTimer(s.m.detectionTime())
	defer transmit.Stop()
	defer detect.Stop()
	var (
		sentAt   time.Time
		interval time.Duration
		late     bool
	)
	for {
		due, wasDormant := false, s.dormant()
		select {
		case order := <-s.orders:
			if order(); s.stopped {
				return
			}
		case a := <-s.inbox:
			if s.receive(a) {
				late = false
				detect.Reset(s.m.detectionTime())
			}
		case <-detect.C:
			if late = !late; late {
				detect.Reset(lateGrace)
			} else if s.m.remote.multiplier != 0 {
				s.note(s.m.expire(), "the router stopped answering")
			}
		case <-transmit.C:
			due = true
		}
		// News goes out at once; only repeats wait for the timer.
		p := s.m.packet(false)
		news := p.state != s.lastSent.state || p.poll && p != s.lastSent || wasDormant && !s.dormant()
		if due && !s.m.muted() && !s.dormant() || news {
			s.send(false)
		}
		if due || news {
			sentAt = time.Now()
		}
		if due || news || interval != s.m.txInterval() {
			interval = s.m.txInterval()
			transmit.Reset(time.Until(sentAt.Add(s.m.jittered(rand.Float64()))))
		}
		if s.agreed != nil && !s.m.polling {
			close(s.agreed)
			s.agreed = nil
		}
		if now := s.describe(); now != s.Status() {
			s.status.Store(now)
			s.changed()
		}
	}
}

func (s *Session) receive(a arrival) bool {
	if a.err != nil {
		s.detail = a.err.Error()
		return false
	}
	if s.dormant() {
		if s.askedSince.IsZero() || time.Since(s.askedLast) > askingPatience {
			s.askedSince = time.Now()
		}
		s.askedLast, s.detail = time.Now(), "it starts after BGP"
		return false
	}
	accepted, failed := s.m.receive(a.packet)
	if !accepted {
		return false
	}
	if a.packet.poll {
		s.send(true)
	}
	if a.packet.state == AdminDown {
		s.note(false, "the router has turned BFD off")
	} else {
		s.note(failed, "the router does not hear us; check that UDP port 3784 is open there")
	}
	if s.m.state == Up {
		s.trusted, s.askedSince = true, time.Time{}
	}
	return true
}

func (s *Session) note(failed bool, detail string) {
	if s.detail = detail; failed && s.trusted {
		s.failures++
	}
}

func (s *Session) describe() Status {
	status := Status{State: s.m.state, Detail: s.detail, Failures: s.failures}
	if s.m.state == Up {
		status.Detail, status.Multiplier = "", s.m.remote.multiplier
		status.Interval = s.m.detectionTime() / time.Duration(status.Multiplier)
	}
	return status
}
