package haproxy

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/google/renameio/v2"

	"github.com/routedlb/routedlb/internal/sockets"
)

// target is a Config with all that is derived from it.
type target struct {
	config *Config
	text   string
	record *record
	// vetted and proven are what Prepare found.
	vetted bool
	proven *estate
}

func (s *Supervisor) newTarget(c *Config) (*target, error) {
	text, fingerprint, err := render(c, s.host)
	if err != nil {
		return nil, err
	}
	return &target{config: c, text: text, record: newRecord(c, s.host, fingerprint)}, nil
}

// loadTime bounds how long HAProxy may take to read the file. On a machine that may stall for long, that takes longer too.
func (t *target) loadTime() time.Duration {
	return max(10*time.Second, 2*t.stallTimeout()) + time.Duration(t.config.serverCount())*2*time.Millisecond
}

// vet finds what would make t fail, without touching what runs.
func (s *Supervisor) vet(ctx context.Context, t *target, running *worker) error {
	// A recovery or a forecast may be vetting at the same time.
	candidate := s.host.configFile() + "." + rand.Text()
	defer os.Remove(candidate)
	bound := &record{}
	if running != nil {
		bound = running.record
	}
	return errors.Join(s.options.Binary.checkText(ctx, candidate, t.text), checkPorts(t.config.listeners(s.host), bound))
}

// install writes the files from which the next worker starts.
func (s *Supervisor) install(t *target, from *estate) error {
	err := errors.Join(t.record.save(s.host), s.writeState(t.record, from))
	if err == nil {
		err = renameio.WriteFile(s.host.configFile(), []byte(t.text), 0o640)
	}
	if err != nil {
		return fmt.Errorf("write HAProxy's files: %w; make room in %s", err, s.host.RunDir)
	}
	return nil
}

// start runs t from cold, in place of whatever is left of an earlier HAProxy.
func (s *Supervisor) start(ctx context.Context, t *target) error {
	ctx, cancel := context.WithTimeout(ctx, t.loadTime())
	defer cancel()
	cold, old := &estate{}, s.host.processes()
	// Written first, since systemd restarts its unit as soon as we end it.
	if err := s.install(t, cold); err != nil {
		return err
	}
	if !s.host.endOnly(ctx, old, syscall.SIGKILL, 2*time.Second) && s.options.Unit == "" {
		return fmt.Errorf("the old HAProxy (pids %v) will not end; kill it", s.host.processes())
	}
	s.awaitRelease(ctx, t)
	if err := checkPorts(t.config.listeners(s.host), &record{}); err != nil && !s.Running() {
		return err
	}
	if err := s.launch(ctx, t.text); err != nil {
		return err
	}
	w, err := s.awaitWorker(ctx, t, cold, 0, func() error {
		if s.options.Unit == "" && len(s.host.processes()) == 0 {
			return fmt.Errorf("it exited at once; run `%s -db -f %s` to see why", s.options.Binary.Path, s.host.configFile())
		}
		return nil
	})
	if err != nil && s.options.Unit != "" {
		return fmt.Errorf("HAProxy did not start: %w; see `journalctl -u %s`, and unless the agent is root, that its path unit is active", err, s.options.Unit)
	} else if err != nil {
		return fmt.Errorf("HAProxy did not start: %w", err)
	}
	s.portsTaken = false
	s.follow(w, t)
	return nil
}

// awaitRelease gives an HAProxy that has just ended the time to free t's ports.
// A dying process loses its arguments, by which we know it, before its sockets.
func (s *Supervisor) awaitRelease(ctx context.Context, t *target) {
	listeners := t.config.listeners(s.host)
	held := func() bool {
		return slices.ContainsFunc(listeners, func(l listener) bool {
			return errors.Is(sockets.TryBind(l.address, false), syscall.EADDRINUSE)
		}) && !s.Running()
	}
	// An HAProxy has run here only if it left its socket.
	if _, err := os.Stat(s.host.masterSocket()); err != nil || s.portsTaken || !held() {
		return
	}
	s.log.Info("waiting for the ended HAProxy's ports")
	ctx, cancel := context.WithTimeout(ctx, releasePatience)
	defer cancel()
	for !s.portsTaken && held() {
		s.portsTaken = !pause(ctx, 5*time.Millisecond)
	}
}

// reload replaces old by a worker that runs t. On failure old goes on serving.
func (s *Supervisor) reload(ctx context.Context, old *worker, t *target) (err error) {
	ctx, cancel := context.WithTimeout(ctx, t.loadTime())
	defer cancel()
	// The new worker would inherit a socket that nobody can reach.
	if _, err := os.Stat(s.host.workerSocket()); err != nil {
		return fmt.Errorf("something removed %s, so HAProxy cannot be reloaded; kill it (pid %d), and the agent starts another",
			s.host.workerSocket(), old.info.pid)
	}
	before, err := s.awaitMaster(ctx, old.info.pid)
	if err != nil {
		return err
	}
	previous, _ := os.ReadFile(s.host.configFile())
	old.retiring.Store(true)
	defer func() {
		old.retiring.Store(false)
		// Health is never left on disk, where a later start would trust it.
		running := t.record
		if err != nil {
			running = old.record
			err = errors.Join(err, renameio.WriteFile(s.host.configFile(), previous, 0o640))
		}
		if failure := s.writeState(running, &estate{}); failure != nil {
			s.log.Warn("cannot reset HAProxy's state file", "error", failure)
		}
	}()
	written := old.estate().with(t.proven)
	if err := s.install(t, written); err != nil {
		return err
	}
	// Before 2.7 the master answers by hanging up, so only a "no" means anything.
	answer, _ := askMaster(ctx, s.host.masterSocket(), "reload")
	w, err := s.awaitWorker(ctx, t, written, old.info.pid, func() error {
		if now, _ := s.host.masterReport(ctx); now.failures > before.failures || strings.Contains(answer, "Success=0") {
			return errors.New("the new worker could not start")
		}
		if len(s.host.processes()) == 0 {
			return errors.New("HAProxy exited")
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("HAProxy did not reload: %w", errors.Join(err, s.options.Binary.complaints(answer, s.host.configFile(), t.text)))
	}
	if err := w.catchUp(written, old.estate().with(t.proven)); err != nil {
		s.log.Warn("cannot pass late failures to the new worker", "error", err)
	}
	s.update(func(state *State) { state.Reloads++ })
	s.follow(w, t)
	s.limitOldWorkers(ctx, t.config)
	return nil
}

func (w *worker) estate() *estate {
	var e estate
	e.add(w.record, w.latest.Load().tracked)
	return &e
}

// awaitMaster waits until the master takes commands again. Straight after a
// reload it does not, and would lose the next one.
func (s *Supervisor) awaitMaster(ctx context.Context, workerPID int) (masterReport, error) {
	for {
		report, err := s.host.masterReport(ctx)
		if err == nil && slices.Contains(report.workers, workerPID) {
			return report, nil
		}
		if !s.Running() || !pause(ctx, 5*time.Millisecond) {
			return report, fmt.Errorf("HAProxy's master does not answer on %s; kill it, and the agent starts another", s.host.masterSocket())
		}
	}
}

// awaitWorker waits for a worker other than oldPID that runs t, until failed
// has a reason to give up.
func (s *Supervisor) awaitWorker(ctx context.Context, t *target, from *estate, oldPID int, failed func() error) (*worker, error) {
	for attempt, start := 1, time.Now(); ; attempt++ {
		if session, info, err := s.greet(ctx, t.loadTime()); err == nil {
			if info.pid != oldPID && info.fingerprint == t.record.Fingerprint {
				if w, err := newWorker(session, info, t.record, s.host.workerSocket(), from); err == nil {
					return w, nil
				}
			}
			session.close()
		}
		if attempt%20 == 0 {
			if err := failed(); err != nil {
				return nil, err
			}
		}
		// On a slow machine, asking often takes the processor from the HAProxy that is starting.
		if !pause(ctx, min(2*time.Millisecond+max(time.Since(start)-250*time.Millisecond, 0)/20, 100*time.Millisecond)) {
			return nil, fmt.Errorf("no new worker answered on %s: %w", s.host.workerSocket(), ctx.Err())
		}
	}
}

// greet opens a session with the current worker. ctx bounds only the greeting.
func (s *Supervisor) greet(ctx context.Context, patience time.Duration) (*session, workerInfo, error) {
	session, err := openSession(ctx, s.host.workerSocket(), patience)
	if err != nil {
		return nil, workerInfo{}, err
	}
	info, err := session.info()
	if err == nil && info.stopping {
		err = errReplaced
	}
	if err != nil {
		session.close()
		return nil, info, err
	}
	session.unwatch()
	return session, info, nil
}
