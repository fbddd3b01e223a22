package haproxy

import (
	"bufio"
	"context"
	"io"
	"regexp"
	"sync"
	"time"

	"github.com/routedlb/routedlb/internal/notify"
)

// staleSet holds the backends whose servers must be read again.
type staleSet struct {
	mu    sync.Mutex
	names map[string]bool
	wake  notify.Signal
}

func (s *staleSet) add(backend string) {
	s.mu.Lock()
	if s.names == nil {
		s.names = map[string]bool{}
	}
	s.names[backend] = true
	s.mu.Unlock()
	s.wake.Raise()
}

func (s *staleSet) take() map[string]bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	names := s.names
	s.names = nil
	return names
}

var eventSubject = regexp.MustCompile(`[Ss]erver ([^ /]+)/`)

// followEvents marks a backend stale whenever HAProxy logs about one of its
// servers. Events only wake us; the truth is then read from the worker. The
// ring is read from its start, so that none falls between attaching and reading.
func followEvents(ctx context.Context, socket string, stale *staleSet, lost notify.Signal) {
	for {
		if conn, unwatch, err := dialSocket(ctx, socket); err == nil {
			if _, err := io.WriteString(conn, "set timeout cli 86400; show events "+eventRing+" -w\n"); err == nil {
				for lines := bufio.NewScanner(conn); lines.Scan(); {
					if match := eventSubject.FindSubmatch(lines.Bytes()); match != nil {
						stale.add(string(match[1]))
					}
				}
			}
			unwatch()
			conn.Close()
		}
		// This is usually the first sign of the worker's death.
		lost.Raise()
		if !pause(ctx, 100*time.Millisecond) {
			return
		}
	}
}

// pause waits for d, and reports whether ctx outlasted it.
func pause(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
