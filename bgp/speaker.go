// Package bgp announces host routes to routers, on GoBGP.
//
// Invariants:
//   - Only the routes of the last Set are announced. Nothing that is learned is
//     passed on or installed.
//   - Set never waits for the network.
//   - A session whose settings did not change is not reset.
//   - We dial and never listen, so port 179 stays free.
package bgp

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/routedlb/routedlb/bgp/bfd"
	"github.com/routedlb/routedlb/internal/notify"
)

// Speaker holds a session with each neighbour. Its methods are for one goroutine.
type Speaker struct {
	// OnReaction, if set before the first Set, is called from any goroutine, and must not wait.
	OnReaction func(time.Duration)

	log      *slog.Logger
	changed  notify.Signal
	bfd      bfd.Server
	sessions []*session
	// leaving are no longer wanted, and last until their successors are up.
	leaving []*session
	running sync.WaitGroup

	// What the first Set continues from.
	restarting bool
	suspended  []bfd.Suspended
}

// successorPatience bounds how long a removed neighbour waits for an added one.
const successorPatience = 5 * time.Second

// NewSpeaker returns a Speaker with no neighbours.
func NewSpeaker(log *slog.Logger) *Speaker {
	return &Speaker{log: log, changed: notify.NewSignal()}
}

// Resume has the first Set continue where another process stopped. Routers are
// told that forwarding went on meanwhile, so that they replace the routes that
// they kept in one step.
func (sp *Speaker) Resume(suspended []bfd.Suspended) { sp.restarting, sp.suspended = true, suspended }

// Set makes the sessions and routes those of c. The caller must not change
// c.Routes afterwards.
func (sp *Speaker) Set(c Config) {
	old := make(map[string]*session, len(sp.sessions))
	sp.leaving = slices.DeleteFunc(sp.leaving, (*session).finished)
	for _, s := range slices.Concat(sp.leaving, sp.sessions) {
		old[s.Name()] = s
	}
	before := sp.sessions
	sp.sessions = nil
	var added, replaced []*session
	for _, n := range c.Neighbors {
		wanted, s := newSettings(n, c), old[n.Name()]
		if s == nil || s.settings != wanted || !slices.Contains(before, s) {
			replaced = append(replaced, s)
			s = sp.newSession(wanted, s)
			added = append(added, s)
		}
		delete(old, n.Name())
		s.want(wishes{c.Routes, c.NoticedAt, n.BFD})
		sp.sessions = append(sp.sessions, s)
	}
	for _, s := range old {
		if s.want(wishes{c.Routes, c.NoticedAt, s.wanted.Load().bfd}); !slices.Contains(sp.leaving, s) {
			sp.leaving = append(sp.leaving, s)
			sp.running.Go(func() { s.leaveAfter(added) })
		}
	}
	// Last, since making a GoBGP server writes variables that running ones read.
	for i, s := range added {
		sp.running.Go(func() { s.run(replaced[i]) })
	}
	sp.restarting, sp.suspended = false, nil
}

// Status returns the neighbours in the order of the last Set.
func (sp *Speaker) Status() []Status {
	all := make([]Status, len(sp.sessions))
	for i, s := range sp.sessions {
		all[i] = s.status.Load()
		all[i].BFD, all[i].BFDError = s.liveness.status()
	}
	return all
}

// Changed is raised when Status changes.
func (sp *Speaker) Changed() <-chan struct{} { return sp.changed }

// Close ends every session with a Cease, at which routers drop our routes at once.
func (sp *Speaker) Close() {
	for _, s := range slices.Concat(sp.leaving, sp.sessions) {
		s.stop(errCease)
	}
	sp.running.Wait()
}

// HandOver ends every session without a word, so that routers keep our routes
// for the graceful restart time. It returns what the next process must Resume.
func (sp *Speaker) HandOver() []bfd.Suspended {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	var all sync.WaitGroup
	found := make([]*bfd.Suspended, len(sp.sessions))
	for i, s := range sp.sessions {
		all.Go(func() { found[i] = s.liveness.suspend(ctx, s.GracefulRestart) })
	}
	all.Wait()
	for _, s := range sp.sessions {
		s.stop(errQuietly)
	}
	sp.Close()
	var suspended []bfd.Suspended
	for _, one := range found {
		if one != nil {
			suspended = append(suspended, *one)
		}
	}
	return suspended
}
