package haproxy

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"syscall"
	"time"
)

const (
	defaultMaxOldWorkers = 64
	// A worker that has just been replaced gets this long to exit by itself
	// before it counts against the limit.
	exitPatience = 500 * time.Millisecond
)

// OldWorkers returns how many replaced workers are still finishing connections.
func (s *Supervisor) OldWorkers() int { return len(s.oldWorkers()) }

// oldWorkers returns their pids, oldest first.
func (s *Supervisor) oldWorkers() []int {
	current := s.State().PID
	master, _ := ancestry(current)
	started := map[int]int{}
	var pids []int
	for _, pid := range s.host.processes() {
		if parent, start := ancestry(pid); parent == master && master != 0 && pid != current {
			started[pid], pids = start, append(pids, pid)
		}
	}
	slices.SortFunc(pids, func(a, b int) int { return cmp.Or(started[a]-started[b], a-b) })
	return pids
}

// ancestry returns a process's parent and start time, or zeros if it is gone.
func ancestry(pid int) (parent, start int) {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	// The name may hold anything, so fields are counted from its end.
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if len(fields) < 20 {
		return 0, 0
	}
	parent, _ = strconv.Atoi(string(fields[1]))
	start, _ = strconv.Atoi(string(fields[19]))
	return parent, start
}

// limitOldWorkers stops the oldest, and so cuts their connections.
func (s *Supervisor) limitOldWorkers(ctx context.Context, c *Config) {
	limit := cmp.Or(c.MaxOldWorkers, defaultMaxOldWorkers)
	old := s.oldWorkers()
	for start := time.Now(); len(old) > limit && time.Since(start) < exitPatience && pause(ctx, 10*time.Millisecond); {
		old = s.oldWorkers()
	}
	for _, pid := range old[:max(len(old)-limit, 0)] {
		if err := syscall.Kill(pid, syscall.SIGTERM); err != nil {
			s.log.Warn("cannot stop the oldest HAProxy worker", "pid", pid, "error", err)
			continue
		}
		s.log.Warn("stopped the oldest HAProxy worker, and cut its connections", "pid", pid, "max_old_workers", limit)
		s.update(func(state *State) { state.WorkersStopped++ })
	}
}
