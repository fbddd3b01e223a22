package bgp

import (
	"context"
	"log/slog"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/routedlb/routedlb/bgp/bfd"
	"github.com/routedlb/routedlb/internal/notify"
)

// liveness is a neighbour's BFD session. It outlives the BGP sessions that a
// change of settings replaces, so that the router sees no failure.
type liveness struct {
	server  *bfd.Server
	log     *slog.Logger
	changed notify.Signal
	// news is for the BGP session, as changed is for the Speaker's owner.
	news   notify.Signal
	resume []bfd.Suspended

	session atomic.Pointer[bfd.Session]
	problem atomic.Pointer[string]

	mu                  sync.Mutex
	peer, source        netip.Addr
	timers              bfd.Timers
	released, suspended bool
}

// set opens, changes or closes the session. A failure to open is tried again at the next call.
func (l *liveness) set(peer, source netip.Addr, timers bfd.Timers) {
	l.mu.Lock()
	defer l.mu.Unlock()
	session, off := l.session.Load(), timers == bfd.Timers{}
	switch {
	case l.suspended:
		return
	case session != nil && (off || peer != l.peer || source != l.source):
		session.Close()
		session = nil
		l.session.Store(nil)
		l.changed.Raise()
	case session != nil && timers != l.timers:
		session.SetTimers(timers)
	}
	l.peer, l.source, l.timers = peer, source, timers
	if off && l.problem.Swap(nil) != nil {
		l.changed.Raise()
	}
	if session == nil && !off {
		l.open()
	}
}

func (l *liveness) open() {
	c := bfd.Config{Peer: l.peer, Source: l.source, Timers: l.timers, Changed: func() {
		l.changed.Raise()
		l.news.Raise()
	}}
	for i := range l.resume {
		if l.resume[i].Peer == l.peer {
			c.Resume = &l.resume[i]
		}
	}
	session, err := l.server.Open(c)
	if err == nil {
		l.resume = nil
		session.Hold(!l.released)
		l.session.Store(session)
		l.problem.Store(nil)
		l.changed.Raise()
		return
	}
	problem := err.Error()
	if old := l.problem.Swap(&problem); old == nil || *old != problem {
		l.log.Warn("running without BFD", "error", problem)
		l.changed.Raise()
	}
}

// release lets BFD come up, or holds it back again.
func (l *liveness) release(released bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.released = released
	if session := l.session.Load(); session != nil {
		session.Hold(!released)
	}
}

func (l *liveness) close() { l.set(netip.Addr{}, netip.Addr{}, bfd.Timers{}) }

func (l *liveness) status() (*bfd.Status, string) {
	if session := l.session.Load(); session != nil {
		status := session.Status()
		return &status, ""
	}
	if problem := l.problem.Load(); problem != nil {
		return nil, *problem
	}
	return nil, ""
}

func (l *liveness) failures() int {
	if status, _ := l.status(); status != nil {
		return status.Failures
	}
	return 0
}

func (l *liveness) suspend(ctx context.Context, window time.Duration) *bfd.Suspended {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.suspended = true
	if session := l.session.Load(); session != nil {
		return session.Suspend(ctx, window)
	}
	return nil
}
