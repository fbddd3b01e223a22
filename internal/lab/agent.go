package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/routedlb/routedlb/agent/api"
)

// Agent is lbagent on one host. Its folders outlast its process.
type Agent struct {
	*Process
	Host *Host
	// BinDir holds lbagent and lbctl.
	BinDir                       string
	ConfigPath, RunDir, StateDir string
	// Args and Env are added at each Start.
	Args, Env []string
}

// NewAgent writes config to the host's LB file, and starts nothing.
func (h *Host) NewAgent(binDir, config string) *Agent {
	h.lab.T.Helper()
	dir := filepath.Join(h.lab.Dir, h.Name)
	a := &Agent{Host: h, BinDir: binDir, RunDir: filepath.Join(dir, "run"), StateDir: filepath.Join(dir, "state")}
	a.WriteConfig(config)
	return a
}

// WriteConfig replaces the LB file.
func (a *Agent) WriteConfig(text string) {
	a.ConfigPath = a.Host.lab.WriteFile(filepath.Join(a.Host.Name, "config.yaml"), text)
}

// Command returns the agent's command line.
func (a *Agent) Command() []string {
	return slices.Concat([]string{
		filepath.Join(a.BinDir, "lbagent"), "--config", a.ConfigPath, "--run-dir", a.RunDir, "--state-dir", a.StateDir,
	}, a.Args)
}

// Launch starts a process, and does not wait for it.
func (a *Agent) Launch() *Agent {
	a.Host.lab.T.Helper()
	a.Process = a.Host.Start(a.Env, a.Command()...)
	return a
}

// Start returns once a config is in force.
func (a *Agent) Start() *Agent {
	a.Host.lab.T.Helper()
	a.Launch().Await("a config in force", func(s *api.Status) bool { return s.Ready })
	return a
}

// Await returns the first status of which holds is true.
func (a *Agent) Await(what string, holds func(*api.Status) bool) *api.Status {
	l := a.Host.lab
	l.T.Helper()
	var status *api.Status
	l.Await(what+" on "+a.Host.Name, func() (err error) {
		if a.Process != nil && a.Exited() {
			l.T.Fatalf("lbagent exited while we waited for %s", what)
		}
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		if status, err = api.NewClient(a.RunDir).Status(ctx); err == nil && !holds(status) {
			err = fmt.Errorf("problems %q, VIPs %+v, neighbors %+v", status.Problems, status.VIPs[:min(len(status.VIPs), 4)], status.Neighbors)
		}
		return err
	})
	return status
}

// Status returns the agent's status.
func (a *Agent) Status() *api.Status {
	a.Host.lab.T.Helper()
	return a.Await("a status", func(*api.Status) bool { return true })
}

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Execute runs a command to its end, outside any host.
func Execute(t T, command ...string) Result {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		t.Errorf("run %s: %v", command[0], err)
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Ctl runs lbctl against the agent.
func (a *Agent) Ctl(args ...string) Result {
	a.Host.lab.T.Helper()
	return Execute(a.Host.lab.T, slices.Concat([]string{filepath.Join(a.BinDir, "lbctl"), "--run-dir", a.RunDir}, args)...)
}

// Reload puts text in force, and fails if the agent refuses it.
func (a *Agent) Reload(text string) Result {
	a.Host.lab.T.Helper()
	a.WriteConfig(text)
	result := a.Ctl("reload")
	if result.Code != 0 {
		a.Host.lab.T.Fatalf("lbctl reload: %+v", result)
	}
	return result
}
