package router

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/util"
	"golang.org/x/sys/unix"

	"github.com/routedlb/routedlb/cluster/internal/state"
	"github.com/routedlb/routedlb/cluster/internal/units"
)

const (
	lockFile = "router.lock"
	logFile  = "router.log"
)

// Files are what a router leaves in the state folder.
var Files = []string{lockFile, logFile}

// claim takes a POSIX lock, since the kernel tells who holds one, and a pid file can outlive its process.
func claim(dir state.Dir) (release func(), err error) {
	file, err := os.OpenFile(dir.Path(lockFile), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if unix.FcntlFlock(file.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}) != nil {
		file.Close()
		return nil, fmt.Errorf("this cluster's router runs already (pid %d); stop that one first", PID(dir))
	}
	return func() { file.Close() }, nil
}

// PID is that of the cluster's router, or 0.
func PID(dir state.Dir) int {
	file, err := os.Open(dir.Path(lockFile))
	if err != nil {
		return 0
	}
	defer file.Close()
	holder := unix.Flock_t{Type: unix.F_WRLCK}
	if unix.FcntlFlock(file.Fd(), unix.F_GETLK, &holder) != nil || holder.Type == unix.F_UNLCK {
		return 0
	}
	return int(holder.Pid)
}

func unitName(s *state.State) string { return "lbcluster-router@" + s.Volume("router") + ".service" }

func unit(s *state.State, program string) string {
	return fmt.Sprintf(`# Written by lbcluster apply, and removed by lbcluster destroy.
[Unit]
Description=Router of the cluster %[1]s
After=nftables.service firewalld.service
Before=libvirtd.service virtnetworkd.service virtqemud.service
RequiresMountsFor=%[3]s
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart=:%[2]s router --dir %[3]s
Restart=always
RestartSec=1s

[Install]
WantedBy=multi-user.target
`, s.Cluster.DNSName(), units.Quote(program), units.Quote(string(s.Dir)))
}

// Where says where the router's log is.
func Where(s *state.State) string {
	if util.IsRunningSystemd() {
		return "`journalctl -u " + unitName(s) + "`"
	}
	return s.Dir.Path(logFile)
}

// Ensure has program run the router: under systemd and so also after a reboot, or else detached.
func Ensure(ctx context.Context, s *state.State, program string) error {
	if err := guard(ctx, s); err != nil || PID(s.Dir) != 0 {
		return err
	}
	if util.IsRunningSystemd() {
		if err := units.Write(unitName(s), unit(s, program)); err != nil {
			return err
		}
		return units.Enable(ctx, unitName(s))
	}
	log, err := os.OpenFile(s.Dir.Path(logFile), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(program, "router", "--dir", string(s.Dir))
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = "/", log, log, &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() { _ = cmd.Wait() }() // only so that it leaves no zombie
	return awaitRunning(ctx, s, true)
}

func awaitRunning(ctx context.Context, s *state.State, running bool) error {
	for start := time.Now(); (PID(s.Dir) != 0) != running; time.Sleep(10 * time.Millisecond) {
		if ctx.Err() != nil || time.Since(start) > 30*time.Second {
			return fmt.Errorf("the router does not start or stop; see %s", Where(s))
		}
	}
	return nil
}

// Remove stops the router, and takes away its unit, routes and rules.
func Remove(ctx context.Context, s *state.State) error {
	if err := units.Remove(ctx, unitName(s)); err != nil {
		return err
	}
	if pid := PID(s.Dir); pid > 0 {
		_ = syscall.Kill(pid, syscall.SIGKILL) // it has nothing to save
	}
	return errors.Join(awaitRunning(ctx, s, false), unguard(ctx, s))
}
