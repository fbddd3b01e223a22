package haproxy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/routedlb/routedlb/internal/notify"
)

// worker follows one HAProxy worker process until it dies, stalls or is replaced.
type worker struct {
	info   workerInfo
	record *record
	socket string
	// session belongs to watch once that runs.
	session *session
	stale   staleSet
	latest  atomic.Pointer[workerView]
	// stallTimeout is a time.Duration.
	stallTimeout atomic.Int64
	// retiring is set while we ourselves are replacing this worker.
	retiring atomic.Bool
	watched  atomic.Bool
	// deaf means that listeners were closed when we adopted it.
	deaf bool
}

// workerView holds the servers twice: as tracked, and as shown to callers.
type workerView struct {
	tracked view
	states  map[string][]ServerState
}

var errReplaced = errors.New("was reloaded")

const (
	// A worker logs a change just before it shows it, so an event is read twice.
	secondLookAfter = 20 * time.Millisecond
	// Past this many stale backends, one dump of all is cheaper.
	maxSingleReads = 32
)

// newWorker reads all servers for the first time. Each is taken to have started
// as from says.
func newWorker(s *session, info workerInfo, r *record, socket string, from *estate) (*worker, error) {
	w := &worker{info: info, record: r, socket: socket, session: s, stale: staleSet{wake: notify.NewSignal()}}
	start := view{}
	for service, servers := range r.Services {
		start[service] = make([]tracked, len(servers))
		for i, server := range servers {
			if from != nil {
				start[service][i].carried = from.of(service, server.Identity).carried
			}
		}
	}
	w.latest.Store(&workerView{start, map[string][]ServerState{}})
	return w, w.read(nil)
}

// read refreshes the named backends, or all when names is nil.
func (w *worker) read(names map[string]bool) error {
	old := w.latest.Load()
	rows, err := w.fetch(old.tracked, names)
	if err != nil {
		return err
	}
	next := &workerView{maps.Clone(old.tracked), maps.Clone(old.states)}
	changed := false
	for service, servers := range rows {
		before, ours := old.tracked[service]
		// A stopping 2.4 worker lists no servers, which is not news about them.
		if !ours || len(servers) == 0 {
			continue
		}
		after, err := w.track(service, before, servers)
		if err != nil {
			return err
		}
		if !slices.Equal(before, after) {
			states := make([]ServerState, len(after))
			for i, t := range after {
				states[i] = t.state()
			}
			next.tracked[service], next.states[service], changed = after, states, true
		}
	}
	if changed {
		w.latest.Store(next)
	}
	return nil
}

func (w *worker) fetch(known view, names map[string]bool) (map[string][]statRow, error) {
	if names == nil || len(names) > maxSingleReads {
		return w.session.stat(allProxies)
	}
	rows := map[string][]statRow{}
	for name := range names {
		if servers := known[name]; len(servers) > 0 {
			one, err := w.session.stat(servers[0].proxyID)
			if err != nil {
				return nil, err
			}
			rows[name] = one[name]
		}
	}
	return rows, nil
}

// track lines rows up with the record, and completes the streaks that are due.
func (w *worker) track(service string, before []tracked, rows []statRow) ([]tracked, error) {
	recorded := w.record.Services[service]
	after := make([]tracked, len(recorded))
	for i, server := range recorded {
		t := &after[i]
		at := i
		if i >= len(rows) || rows[i].name != server.Name {
			// Somebody added or deleted servers on the socket.
			at = slices.IndexFunc(rows, func(r statRow) bool { return r.name == server.Name })
		}
		if at < 0 {
			t.statRow = statRow{name: server.Name, status: "MAINT", proxyID: before[i].proxyID}
			continue
		}
		*t = tracked{rows[at], before[i].carried}
		if t.check.code == notChecked && t.status == "DOWN" {
			t.carried = firstCheckDecides
		}
		var verdict string
		if t.carried, verdict = t.settle(); verdict != "" {
			if err := w.force(service, t, verdict); err != nil {
				return nil, err
			}
		}
	}
	return after, nil
}

// force sets a server's health. Its coming up counts only once HAProxy shows it.
func (w *worker) force(service string, t *tracked, verdict string) error {
	if verdict == "down" {
		t.status, t.health = "DOWN", 0
	}
	w.stale.add(service)
	return w.session.order(fmt.Sprintf("set server %s/%s health %s", service, t.name, verdict))
}

// catchUp fails the servers that started up, but that the worker before saw go
// down after their state was written.
func (w *worker) catchUp(written, last *estate) error {
	late := map[string]bool{}
	for service, servers := range w.latest.Load().tracked {
		for i, t := range servers {
			identity := w.record.Services[service][i].Identity
			if t.passing() && written.of(service, identity).up && !last.of(service, identity).up {
				late[service] = true
				if err := w.force(service, &t, "down"); err != nil {
					return err
				}
			}
		}
	}
	return w.read(late)
}

// watch calls changed after each change, and returns why it can follow no more.
func (w *worker) watch(ctx context.Context, changed func(noticed time.Time)) error {
	ctx, cancel := context.WithCancel(ctx)
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer cancel()
	context.AfterFunc(ctx, w.session.close)
	doubt := notify.NewSignal()
	helpers.Go(func() { followEvents(ctx, w.socket, &w.stale, doubt) })
	deaf := make(chan error, 1)
	helpers.Go(func() { w.poll(ctx, deaf) })

	heartbeat, secondLook := time.NewTimer(0), time.NewTimer(secondLookAfter)
	defer heartbeat.Stop()
	defer secondLook.Stop()
	recent, seen := map[string]bool{}, w.latest.Load()
	var stoppingSince time.Time
	for noticed := time.Now(); ; {
		// Silence is counted from the last answer, which is at most a beat old.
		stall := time.Duration(w.stallTimeout.Load())
		beat := min(stall/4, 250*time.Millisecond)
		w.session.patience = stall - beat
		var err error
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-w.stale.wake:
			noticed = time.Now()
			if names := w.stale.take(); names != nil {
				err = w.read(names)
				if len(recent) == 0 {
					secondLook.Reset(secondLookAfter)
				}
				maps.Copy(recent, names)
			}
		case <-secondLook.C:
			err = w.read(recent)
			clear(recent)
		case err = <-deaf:
		case <-doubt:
			err = w.beat(&stoppingSince, stall)
		case <-heartbeat.C:
			err = w.beat(&stoppingSince, stall)
			heartbeat.Reset(beat)
		}
		if err != nil {
			return err
		}
		if now := w.latest.Load(); now != seen {
			seen = now
			changed(noticed)
		}
	}
}

// beat proves that the worker runs: a frozen one still completes handshakes. A
// stopping worker vouches for its successor only briefly, and only if we sent for it.
func (w *worker) beat(stoppingSince *time.Time, stall time.Duration) error {
	info, err := w.session.info()
	if err != nil || !info.stopping {
		return err
	}
	if stoppingSince.IsZero() {
		*stoppingSince = time.Now()
	}
	if !w.retiring.Load() || time.Since(*stoppingSince) > stall {
		return errReplaced
	}
	return nil
}

// poll is the backstop for changes that log nothing, such as a weight of 0. It
// has its own session, so that a long dump never delays an event, and only
// marks backends stale, so that an old dump never overrules a newer read.
func (w *worker) poll(ctx context.Context, deaf chan<- error) {
	servers := 0
	for _, s := range w.record.Services {
		servers += len(s)
	}
	for pause(ctx, max(2*time.Second, time.Duration(servers)*2*time.Millisecond)) {
		s, err := openSession(ctx, w.socket, time.Minute)
		if err != nil {
			continue // watch finds out why
		}
		rows, _ := s.stat(allProxies)
		closed := closedListener(s, w.record)
		s.close()
		// A reload closes the listeners that it does not keep.
		if closed != nil && !w.retiring.Load() && !w.deaf && ctx.Err() == nil {
			deaf <- closed
			return
		}
		for service, known := range w.latest.Load().tracked {
			if !slices.EqualFunc(known, rows[service], func(t tracked, r statRow) bool { return t.statRow == r }) {
				w.stale.add(service)
			}
		}
	}
}
