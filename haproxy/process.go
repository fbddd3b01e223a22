package haproxy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/routedlb/routedlb/internal/sockets"
)

// inspectHost finds out what this machine allows an HAProxy in runDir.
func inspectHost(runDir string, ownProcess bool) Host {
	h := Host{RunDir: runDir, noIPv6: !sockets.HasIPv6()}
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) == nil {
		h.maxFiles = limit.Max
	}
	// In a user namespace, root may have no other user to become.
	mapped, _ := os.ReadFile("/proc/self/uid_map")
	if ownProcess && os.Geteuid() == 0 && bytes.Contains(mapped, []byte("4294967295")) {
		_, noUser := user.Lookup("haproxy")
		if _, noGroup := user.LookupGroup("haproxy"); noUser == nil && noGroup == nil {
			h.user = "haproxy"
		}
	}
	return h
}

// processes returns the master and workers that belong to this run folder. They
// are known by their arguments, since a pid file can outlive its process.
func (h Host) processes() []int {
	mark := []byte("\x00-S\x00" + h.masterSocket() + ",")
	entries, _ := os.ReadDir("/proc")
	var pids []int
	for _, e := range entries {
		if pid, err := strconv.Atoi(e.Name()); err == nil {
			if args, _ := os.ReadFile("/proc/" + e.Name() + "/cmdline"); bytes.Contains(args, mark) {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

// end signals our processes, and reports whether all were gone within patience.
func (h Host) end(ctx context.Context, signal syscall.Signal, patience time.Duration) bool {
	return h.endOnly(ctx, h.processes(), signal, patience)
}

// endOnly does not wait for others, which systemd may have started meanwhile.
func (h Host) endOnly(ctx context.Context, pids []int, signal syscall.Signal, patience time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for _, pid := range pids {
		_ = syscall.Kill(pid, signal) // it may have gone by itself
	}
	for len(pids) > 0 && slices.ContainsFunc(h.processes(), func(pid int) bool { return slices.Contains(pids, pid) }) {
		if !pause(ctx, 5*time.Millisecond) {
			return false
		}
	}
	return true
}

// commandsUnit reports whether we may start and stop the unit. If not, a path
// unit must run it for as long as HAProxy's file exists.
func (s *Supervisor) commandsUnit() bool { return s.options.Unit != "" && os.Geteuid() == 0 }

// launch starts HAProxy on the files in the run folder. As a daemon it outlives us.
func (s *Supervisor) launch(ctx context.Context, text string) error {
	if s.commandsUnit() {
		return systemctl(ctx, "start", s.options.Unit)
	} else if s.options.Unit != "" {
		return nil
	}
	h := s.host
	cmd := s.options.Binary.command(ctx,
		"-W", "-D", "-S", h.masterSocket()+",mode,600", "-p", h.pidFile(), "-f", h.configFile())
	cmd.Dir = "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	out, err := cmd.CombinedOutput()
	if err == nil || errors.Is(err, exec.ErrWaitDelay) {
		return nil
	}
	if complaints := s.options.Binary.complaints(string(out), h.configFile(), text); complaints != nil {
		return complaints
	}
	return fmt.Errorf("start %s: %w", s.options.Binary.Path, err)
}

func systemctl(ctx context.Context, args ...string) error {
	args = append([]string{"--no-ask-password"}, args...)
	if out, err := (Binary{Path: "systemctl"}).command(ctx, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("`systemctl %s` failed: %s (%w); see `journalctl -u %s`",
			strings.Join(args[1:], " "), firstLine(string(out)), err, args[len(args)-1])
	}
	return nil
}

var failedReloads = regexp.MustCompile(`\[failed: *(\d+)\]`)

// masterReport is what `show proc` says.
type masterReport struct {
	// failures counts failed reloads since the last good one; 2.4 does not count.
	failures int
	workers  []int
}

func (h Host) masterReport(ctx context.Context) (masterReport, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	answer, err := askMaster(ctx, h.masterSocket(), "show proc")
	var report masterReport
	if match := failedReloads.FindStringSubmatch(answer); match != nil {
		report.failures, _ = strconv.Atoi(match[1])
	}
	heading := ""
	for line := range strings.Lines(answer) {
		first, _, _ := strings.Cut(line, " ")
		if pid, err := strconv.Atoi(first); err != nil {
			heading = strings.TrimSpace(line)
		} else if heading == "# workers" {
			report.workers = append(report.workers, pid)
		}
	}
	return report, err
}
