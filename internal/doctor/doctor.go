// Package doctor looks for what on this machine keeps a load balancer from
// serving. It changes nothing, sends nothing, and needs no agent.
package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/agent/config"
	"github.com/routedlb/routedlb/haproxy"
)

// Level is how much a finding matters.
type Level string

// Only Fail makes the machine unhealthy.
const (
	Fail Level = "fail"
	Warn Level = "warn"
	OK   Level = "ok"
)

// Finding is one check's outcome. Unless that is OK, Detail ends with the remedy.
type Finding struct {
	Check  string `json:"check"`
	Level  Level  `json:"level"`
	Detail string `json:"detail"`
}

// Report holds the findings, worst first.
type Report struct {
	Healthy  bool      `json:"healthy"`
	Findings []Finding `json:"findings"`
}

// Options say where to look. A running agent's own file and node take the place of empty ones.
type Options struct {
	ConfigPath, Node, HAProxyBinary string
}

type examination struct {
	findings []Finding
	// status is nil without an agent, and node without a file that loads.
	status *api.Status
	node   *config.Node
}

// check records whatever look finds, or fine if that is nothing.
func (e *examination) check(name, fine string, look func(report reporter)) {
	before := len(e.findings)
	look(func(level Level, format string, args ...any) {
		e.findings = append(e.findings, Finding{name, level, fmt.Sprintf(format, args...)})
	})
	if len(e.findings) == before {
		e.findings = append(e.findings, Finding{name, OK, fine})
	}
}

type reporter func(level Level, format string, args ...any)

// Examine runs every check that it can. Without a status, noAgent says why.
func Examine(ctx context.Context, status *api.Status, noAgent error, options Options) Report {
	e := &examination{status: status}
	e.check("agent", "running", func(report reporter) { e.checkAgent(noAgent, report) })
	e.check("file", "valid", func(report reporter) { e.checkFile(options, report) })
	e.check("HAProxy", "", func(report reporter) { e.checkHAProxy(ctx, options.HAProxyBinary, report) })
	e.check("SELinux", "not enforcing, or haproxy_connect_any is on", func(report reporter) { checkSELinux("/sys/fs/selinux", report) })
	if e.node != nil {
		e.check("ports", "free, or held by our HAProxy", e.checkPorts)
		e.check("listeners", "no other program answers on a VIP", e.checkListeners)
		e.check("sysctls", "as they should be", e.checkSysctls)
		e.check("file limit", "enough for max_connections", e.checkFileLimit)
		e.check("firewall", "no nftables rule is seen to block our ports", func(report reporter) { e.checkFirewall(ctx, report) })
	}
	if e.status != nil && len(e.status.Neighbors) > 0 {
		e.check("neighbors", "established", e.checkNeighbors)
		e.check("BFD", "up, or off", e.checkBFD)
	}
	rank := func(f Finding) int { return slices.Index([]Level{Fail, Warn, OK}, f.Level) }
	slices.SortStableFunc(e.findings, func(a, b Finding) int { return rank(a) - rank(b) })
	return Report{e.findings[0].Level != Fail, e.findings}
}

func (e *examination) checkAgent(noAgent error, report reporter) {
	if noAgent != nil {
		report(Warn, "%v", noAgent)
		return
	}
	if e.status.Drain != nil {
		report(Fail, "the node is drained; `lbctl undrain` puts it back")
		return
	}
	for _, vip := range e.status.VIPs {
		if !vip.Advertised && e.status.HAProxy.Up && vip.Cause != api.NoSession {
			report(Fail, "%s is withdrawn: %s; see `lbctl explain %[1]s`", vip.Address, vip.Reason)
		}
	}
}

func (e *examination) checkFile(options Options, report reporter) {
	var running api.Status
	if e.status != nil {
		running = *e.status
	}
	if running.Fleet != nil {
		options.Node = cmp.Or(options.Node, running.Node)
	}
	path := cmp.Or(options.ConfigPath, running.Config.Path, config.DefaultPath)
	file, err := config.Load(path, config.Options{Node: options.Node, Machine: config.ThisMachine()})
	if err == nil {
		e.node = file.Nodes[0]
	}
	switch {
	case err != nil:
		report(Fail, "%v", err)
	case running.Config.LastGood:
		report(Fail, "it is not in force: %v", running.Config.Errors)
	case running.Config.Edited:
		report(Warn, "it was edited and not reloaded; run `lbctl reload`")
	}
}

func (e *examination) checkHAProxy(ctx context.Context, path string, report reporter) {
	if e.status != nil && e.status.HAProxy.Error != "" {
		report(Fail, "%s", e.status.HAProxy.Error)
	} else if e.status != nil && e.status.HAProxy.Up {
		report(OK, "%s is serving", e.status.HAProxy.Version)
	} else if binary, err := haproxy.FindBinary(ctx, path); err != nil {
		report(Fail, "%v", err)
	} else {
		report(OK, "%s at %s", binary.Version, binary.Path)
	}
}

func (e *examination) checkNeighbors(report reporter) {
	for _, n := range e.status.Neighbors {
		if n.State != "established" {
			report(Fail, "%s: %s", n.Name, cmp.Or(n.LastError, "not connected yet; try again"))
		} else if !n.GracefulRestart {
			report(Warn, "%s has no graceful restart, so restarting the agent drops the routes; enable it on both sides", n.Name)
		}
	}
	for _, vip := range e.status.VIPs {
		if vip.Cause == api.NoSession && e.status.Neighbors[0].State == "established" {
			report(Fail, "%s: %s", vip.Address, vip.Reason)
		}
	}
}

func (e *examination) checkBFD(report reporter) {
	for _, n := range e.status.Neighbors {
		if n.BFDDetail != "" {
			report(Warn, "%s: %s", n.Name, n.BFDDetail)
		}
	}
}
