package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// Process is a program that runs on a host until it is stopped or the lab ends.
type Process struct {
	lab     *Lab
	cmd     *exec.Cmd
	logPath string
	exited  chan struct{}
}

// Start runs command with env added to the environment. If the lab fails, the
// end of its output is shown.
func (h *Host) Start(env []string, command ...string) *Process {
	l := h.lab
	l.T.Helper()
	log, err := os.CreateTemp(l.Dir, fmt.Sprintf("%s-%s-*.log", h.Name, filepath.Base(command[0])))
	l.must(err)
	defer log.Close()
	p := &Process{lab: l, cmd: exec.Command(command[0], command[1:]...), logPath: log.Name(), exited: make(chan struct{})}
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.Env = log, log, append(os.Environ(), env...)
	// Ctrl-C is for the program that runs the lab.
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := h.Do(p.cmd.Start); err != nil {
		l.T.Fatalf("start %s: %v; `make tools` installs what the lab needs", command[0], err)
	}
	go func() {
		_ = p.cmd.Wait() // Wait returns the exit code
		close(p.exited)
	}()
	l.T.Cleanup(func() {
		p.Kill()
		output := p.Output()
		if at := strings.Index(output, "WARNING: DATA RACE"); at >= 0 {
			l.T.Errorf("%s on %s:\n%s", command[0], h.Name, output[at:min(at+6000, len(output))])
		} else if l.T.Failed() && output != "" {
			l.T.Logf("%s on %s said:\n%s", filepath.Base(command[0]), h.Name, output[max(len(output)-4000, 0):])
		}
	})
	return p
}

// PID returns the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Output returns all that the process has printed.
func (p *Process) Output() string {
	data, _ := os.ReadFile(p.logPath)
	return string(data)
}

// Signal sends s to a process that must still run.
func (p *Process) Signal(s syscall.Signal) {
	p.lab.T.Helper()
	p.lab.must(p.cmd.Process.Signal(s))
}

// Kill ends the process at once, if it still runs.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // it may have ended
	<-p.exited
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Wait returns the exit code.
func (p *Process) Wait() int {
	p.lab.T.Helper()
	return p.WaitUpTo(patience)
}

// WaitUpTo is Wait for a process that is known to take long.
func (p *Process) WaitUpTo(limit time.Duration) int {
	p.lab.T.Helper()
	select {
	case <-p.exited:
	case <-time.After(limit):
		p.lab.T.Fatalf("%s did not exit within %s", p.cmd.Path, limit)
	}
	return p.cmd.ProcessState.ExitCode()
}
