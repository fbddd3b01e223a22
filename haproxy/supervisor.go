package haproxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/routedlb/routedlb/internal/notify"
)

// Options says how to run HAProxy.
type Options struct {
	Binary Binary
	RunDir string
	// Unit is the systemd unit that runs HAProxy. Without one, the Supervisor does.
	Unit string
	Log  *slog.Logger
}

const (
	defaultStallTimeout = time.Second
	// A frozen HAProxy gets this long to thaw with its connections, then is replaced.
	thawPatience = 5 * time.Second
	// Every load balancer may be waiting to come back, so the back-off stays short.
	maxRestartDelay = 2 * time.Second
	// An HAProxy with many connections takes a while to close them as it dies.
	releasePatience = 2 * time.Second
)

// Supervisor keeps one HAProxy running the last Config that was Set.
type Supervisor struct {
	options Options
	host    Host
	log     *slog.Logger
	state   *notify.Latest[State]
	lost    notify.Signal

	life  context.Context
	close context.CancelFunc
	tasks sync.WaitGroup

	// changing is held while HAProxy is started, reloaded or adopted.
	changing sync.Mutex
	// portsTaken means that ports stayed busy after HAProxy ended, so another program has them.
	portsTaken bool
	prepared   atomic.Pointer[target]
	drains     atomic.Pointer[[]Drain]

	mu       sync.Mutex
	wanted   *target
	worker   *worker // nil while none is followed
	unfollow context.CancelFunc
}

// NewSupervisor returns a Supervisor that does nothing until the first Set.
func NewSupervisor(options Options) *Supervisor {
	s := &Supervisor{
		options: options, host: inspectHost(options.RunDir, options.Unit == ""), log: options.Log,
		state: notify.NewLatest[State](notify.NewSignal()), lost: notify.NewSignal(),
	}
	s.drains.Store(new([]Drain))
	s.life, s.close = context.WithCancel(context.Background())
	s.tasks.Go(s.recoverLosses)
	return s
}

// State returns what is known now.
func (s *Supervisor) State() State { return s.state.Load() }

// Changed is raised when State changes.
func (s *Supervisor) Changed() <-chan struct{} { return s.state.Changed() }

// Running reports whether an HAProxy of this run folder exists.
func (s *Supervisor) Running() bool { return len(s.host.processes()) > 0 }

// Prepare reports why c should not be Set, and changes nothing. Where c would
// leave a service that is healthy now with too few proven servers, it checks
// the new ones for up to patience; with none, it does not check them.
func (s *Supervisor) Prepare(ctx context.Context, c *Config, patience time.Duration) error {
	t, err := s.newTarget(c)
	if err != nil {
		return err
	}
	s.awaitRecovery(ctx)
	if w := s.current(); w != nil && !w.runs(t) {
		if err = s.vet(ctx, t, w); err == nil && patience > 0 {
			err = s.prove(ctx, w, t, patience)
		}
		if err != nil {
			return err
		}
		t.vetted = true
	}
	s.prepared.Store(t)
	return nil
}

// awaitRecovery gives an HAProxy that was just lost the time to come back, so
// that a change at that moment is not spared its proof. One that stays down may
// need the change to come back at all.
func (s *Supervisor) awaitRecovery(ctx context.Context) {
	const firstChecks = 250 * time.Millisecond
	for {
		state := s.State()
		patience := thawPatience + maxRestartDelay
		if state.Serving {
			patience = firstChecks
		}
		if state.Config == nil || state.Serving && state.Restarts == 0 || time.Since(state.Since) >= patience || !pause(ctx, 10*time.Millisecond) {
			return
		}
	}
}

// Set starts, adopts or reloads HAProxy, and returns once c is in force. The
// caller must not change c afterwards.
func (s *Supervisor) Set(ctx context.Context, c *Config) (err error) {
	t := s.prepared.Swap(nil)
	if t == nil || t.config != c {
		if t, err = s.newTarget(c); err != nil {
			return err
		}
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	// What Prepare found holds only now, not when t is used for a recovery.
	defer func() { t.vetted, t.proven = false, nil }()
	return s.converge(ctx, t)
}

func (s *Supervisor) converge(ctx context.Context, t *target) error {
	if err := os.MkdirAll(s.host.RunDir, 0o750); err != nil {
		return err
	}
	w := s.current()
	if w == nil {
		w = s.adopt(ctx, t)
	}
	if w.runs(t) {
		s.follow(w, t)
		return nil
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if w == nil && s.Running() {
		s.log.Warn("HAProxy does not answer; replacing it")
		s.host.end(ctx, syscall.SIGKILL, 2*time.Second)
	}
	if w == nil {
		s.awaitRelease(ctx, t)
	}
	if !t.vetted {
		if err := s.vet(ctx, t, w); err != nil && !s.unitHoldsPorts(w, err) {
			return err
		}
	}
	if w == nil {
		return s.start(ctx, t)
	}
	if err := s.reload(ctx, w, t); err == nil || s.Running() {
		return err
	}
	s.log.Warn("HAProxy ended during a reload; starting it again")
	return s.start(ctx, t)
}

// unitHoldsPorts recognises ports that are busy because systemd has just
// restarted our HAProxy by itself.
func (s *Supervisor) unitHoldsPorts(w *worker, err error) bool {
	var refusal *ConfigError
	return w == nil && s.options.Unit != "" && errors.As(err, &refusal) && refusal.Part >= PartPort && s.Running()
}

// adopt follows the worker that is already there, if one answers.
func (s *Supervisor) adopt(ctx context.Context, t *target) *worker {
	ctx, cancel := context.WithTimeout(ctx, max(thawPatience, 3*t.stallTimeout()))
	defer cancel()
	for s.Running() {
		if session, info, err := s.greet(ctx, time.Hour); err == nil {
			r := t.record
			if info.fingerprint != r.Fingerprint {
				r = loadRecord(s.host, info.fingerprint)
			}
			session.patience = thawPatience
			if w, err := newWorker(session, info, r, s.host.workerSocket(), nil); err == nil {
				w.deaf = closedListener(session, r) != nil
				s.log.Info("adopted the running HAProxy", "pid", info.pid)
				w.stallTimeout.Store(int64(t.stallTimeout()))
				if err := s.sendDrains(ctx, w, nil); err != nil {
					s.log.Warn("cannot drain backends", "error", err)
				}
				s.follow(w, nil)
				return w
			}
			session.close()
		}
		if !pause(ctx, 5*time.Millisecond) {
			break
		}
	}
	return nil
}

func (w *worker) runs(t *target) bool {
	return w != nil && t != nil && !w.deaf && w.record.Fingerprint == t.record.Fingerprint
}

func (t *target) stallTimeout() time.Duration {
	if t.config.StallTimeout > 0 {
		return t.config.StallTimeout
	}
	return defaultStallTimeout
}

func (s *Supervisor) current() *worker {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.worker
}

// follow makes w the worker that State describes, and t, unless nil, the
// target in force. Both change at once, so State never mixes two configs.
func (s *Supervisor) follow(w *worker, t *target) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t != nil {
		s.wanted = t
		w.stallTimeout.Store(int64(t.stallTimeout()))
		removeRecords(s.host, t.record.Fingerprint)
	}
	if w != s.worker && w.watched.CompareAndSwap(false, true) {
		if s.worker != nil {
			s.unfollow()
		}
		ctx, cancel := context.WithCancel(s.life)
		s.worker, s.unfollow = w, cancel
		s.tasks.Go(func() {
			defer cancel()
			err := w.watch(ctx, func(noticed time.Time) { s.update(func(state *State) { state.NoticedAt = noticed }) })
			s.lose(w, err)
		})
	}
	s.publish(func(*State) {})
	if s.worker == nil {
		s.lost.Raise()
	}
}

func (s *Supervisor) lose(w *worker, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.worker != w || s.life.Err() != nil {
		return
	}
	problem := fmt.Sprintf("the worker (pid %d) exited; it is being started again", w.info.pid)
	var hangUp *os.SyscallError
	switch {
	case errors.Is(cause, errSilent):
		problem = fmt.Sprintf("the worker (pid %d) is frozen: silent for %s; it is replaced unless it resumes",
			w.info.pid, time.Duration(w.stallTimeout.Load()))
	case !errors.Is(cause, io.EOF) && !errors.As(cause, &hangUp):
		problem = fmt.Sprintf("the worker (pid %d) %v", w.info.pid, cause)
	}
	s.worker = nil
	s.publish(func(state *State) { state.Problem, state.NoticedAt = problem, time.Now() })
	s.lost.Raise()
}

func (s *Supervisor) update(change func(*State)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.publish(change)
}

// publish derives State from the worker and the target. The caller holds mu.
func (s *Supervisor) publish(change func(*State)) {
	state := s.state.Load()
	change(&state)
	w, t := s.worker, s.wanted
	if t != nil {
		state.Config = t.config
	}
	serving := w.runs(t)
	if serving != state.Serving {
		if first := state.Since.IsZero(); first {
			state.Since = time.Now().Add(-w.info.uptime)
		} else {
			state.Since = time.Now()
		}
	}
	state.Serving, state.Servers = serving, nil
	if serving {
		state.Problem, state.PID, state.Version = "", w.info.pid, w.info.version
		state.Servers = w.latest.Load().states
	}
	s.state.Store(state)
}

// recoverLosses brings HAProxy back whenever it is lost, however long that takes.
func (s *Supervisor) recoverLosses() {
	var (
		delay time.Duration
		last  time.Time
	)
	for {
		select {
		case <-s.life.Done():
			return
		case <-s.lost:
		}
		if time.Since(last) > 5*maxRestartDelay {
			delay = 0
		}
		// Even the first try waits, to leave the processor to the withdrawal.
		if delay = min(2*delay+10*time.Millisecond, maxRestartDelay); !pause(s.life, delay) {
			return
		}
		if err := s.recover(); err != nil && s.life.Err() == nil {
			s.update(func(state *State) { state.Problem = err.Error() })
			s.lost.Raise()
		}
		last = time.Now()
	}
}

func (s *Supervisor) recover() error {
	s.changing.Lock()
	defer s.changing.Unlock()
	s.mu.Lock()
	t := s.wanted
	s.mu.Unlock()
	before := s.State()
	if t == nil || before.Serving {
		return nil
	}
	if err := s.converge(s.life, t); err != nil {
		return err
	}
	s.update(func(state *State) {
		if state.PID != before.PID {
			state.Restarts++
		}
	})
	return nil
}

// Close stops supervising, and leaves HAProxy running for the next Supervisor.
func (s *Supervisor) Close() {
	s.close()
	s.tasks.Wait()
}

// Stop closes the Supervisor and ends HAProxy, giving open connections grace to finish.
func (s *Supervisor) Stop(ctx context.Context, grace time.Duration) error {
	s.Close()
	// First, or a path unit would start it again.
	os.Remove(s.host.configFile())
	if s.commandsUnit() {
		// Not waited for: systemd may have ordered that job after our own stop.
		return systemctl(ctx, "stop", "--no-block", s.options.Unit)
	}
	if !s.host.end(ctx, syscall.SIGUSR1, grace) && !s.host.end(ctx, syscall.SIGKILL, 2*time.Second) {
		return fmt.Errorf("HAProxy (pids %v) will not end; kill it", s.host.processes())
	}
	removeRecords(s.host, "")
	for _, path := range []string{s.host.stateFile(), s.host.pidFile(), s.host.workerSocket(), s.host.masterSocket()} {
		os.Remove(path)
	}
	return nil
}
