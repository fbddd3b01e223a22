package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strings"
	"syscall"

	"github.com/vishvananda/netlink"
)

const stageVariable = "ROUTEDLB_LAB_STAGE"

// Inside reports whether this process already runs in the sandbox.
func Inside() bool { return os.Getenv(stageVariable) != "" }

// Sandbox runs this program again in network, mount and PID namespaces of its
// own, with no route out and an empty /run, and calls body there. It returns
// body's exit code. When that ends, however it ends, the kernel removes every
// process, interface and file that the lab made. started, unless nil, is told
// the sandbox's pid as the host sees it.
func Sandbox(started func(pid int), body func() int) int {
	var (
		code int
		err  error
	)
	switch os.Getenv(stageVariable) {
	case "":
		code, err = enterSandbox(started)
	case "init":
		code, err = actAsInit()
	default:
		return body()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		return 1
	}
	return code
}

// runAgain starts this program at stage, and passes it our stop signals.
func runAgain(stage string, attributes *syscall.SysProcAttr) (*exec.Cmd, error) {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Args[0] = os.Args[0]
	// The first of two equal names counts for Getenv, so the old one must go.
	if err := os.Setenv(stageVariable, stage); err != nil {
		return nil, err
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = os.Stdin, os.Stdout, os.Stderr, attributes
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		for s := range signals {
			_ = cmd.Process.Signal(s) // it may have ended
		}
	}()
	return cmd, nil
}

func enterSandbox(started func(int)) (int, error) {
	if os.Geteuid() != 0 {
		return 0, errors.New("making network namespaces needs root; use sudo, as make does")
	}
	runtime.LockOSThread() // the death signal follows the thread
	cmd, err := runAgain("init", &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID, Pdeathsig: syscall.SIGKILL,
	})
	if err != nil {
		return 0, fmt.Errorf("make namespaces: %w; in a container, the lab needs --privileged", err)
	}
	if started != nil {
		started(cmd.Process.Pid)
	}
	_ = cmd.Wait() // the exit code tells
	return cmd.ProcessState.ExitCode(), nil
}

// actAsInit prepares the sandbox, and reaps orphans such as a daemonised HAProxy.
func actAsInit() (int, error) {
	if os.Getpid() != 1 {
		return 0, errors.New(stageVariable + " is set outside the sandbox; unset it")
	}
	if err := syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, ""); err != nil {
		return 0, fmt.Errorf("make mounts private: %w", err)
	}
	err := errors.Join(syscall.Mount("proc", "/proc", "proc", 0, ""), syscall.Mount("tmpfs", "/run", "tmpfs", 0, "mode=755"))
	// FRR leaves files in /var/tmp.
	if here, _ := os.Getwd(); !strings.HasPrefix(here, "/var/tmp") && !strings.HasPrefix(os.TempDir(), "/var/tmp") {
		err = errors.Join(err, syscall.Mount("tmpfs", "/var/tmp", "tmpfs", 0, ""))
	}
	err = errors.Join(err, netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}),
		os.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin:/usr/lib/frr:/usr/libexec/frr"))
	if err != nil {
		return 0, fmt.Errorf("prepare the sandbox: %w", err)
	}
	cmd, err := runAgain("body", nil)
	if err != nil {
		return 0, err
	}
	for {
		var status syscall.WaitStatus
		if pid, err := syscall.Wait4(-1, &status, 0, nil); pid == cmd.Process.Pid {
			if status.Signaled() {
				return 128 + int(status.Signal()), nil
			}
			return status.ExitStatus(), nil
		} else if err != nil && !errors.Is(err, syscall.EINTR) {
			return 0, err
		}
	}
}
