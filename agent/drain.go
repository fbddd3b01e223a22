package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/haproxy"
	"github.com/routedlb/routedlb/health"
	"github.com/routedlb/routedlb/internal/sockets"
	"github.com/routedlb/routedlb/internal/store"
	"github.com/routedlb/routedlb/internal/suggest"
)

const drainsVersion = 1

// drains is what an operator has taken out of service. It survives restarts and reboots.
type drains struct {
	store.Header
	// Node is nil unless the whole node is drained.
	Node     *api.Drain      `json:"node"`
	Backends []haproxy.Drain `json:"backends"`
}

func (a *agent) drainsPath() string { return filepath.Join(a.StateDir, "drains.json") }

// readDrains takes a file that cannot be read for a drain: somebody may be working on this node.
func (a *agent) readDrains() drains {
	var d drains
	if err := store.Read(a.drainsPath(), drainsVersion, &d); err != nil && !errors.Is(err, fs.ErrNotExist) {
		a.Log.Error("cannot tell whether this node is drained, so it is; run `lbctl undrain`", "error", err)
		return drains{Node: &api.Drain{Since: time.Now(), WithdrawAt: time.Now()}}
	}
	return d
}

// changeDrains acts even if the change cannot be stored, and then returns a warning.
func (a *agent) changeDrains(change func(*drains)) (warnings []string) {
	a.storingDrains.Lock()
	defer a.storingDrains.Unlock()
	d := a.loop.snapshot().drains
	change(&d)
	a.loop.do(func(in *intent) { in.drains = d })
	if err := a.saveState(func() error { return store.Write(a.drainsPath(), drainsVersion, &d) }); err != nil {
		a.Log.Error("cannot store the drains", "error", err)
		return []string{"this will not survive a restart: " + err.Error()}
	}
	return nil
}

func (a *agent) drainNode(notice time.Duration) api.ChangeResult {
	return api.ChangeResult{OK: true, Warnings: a.changeDrains(func(d *drains) {
		if p := a.loop.snapshot().plan; p == nil || !p.node.Routed() {
			notice = 0 // there is no router to warn
		}
		drain := &api.Drain{Since: time.Now(), WithdrawAt: time.Now().Add(notice)}
		// A second drain can hasten the first, and never delays it.
		if d.Node != nil && d.Node.WithdrawAt.Before(drain.WithdrawAt) {
			return
		} else if d.Node != nil {
			drain.Since = d.Node.Since
		}
		d.Node = drain
		a.Log.Info("draining the node", "notice", notice)
	})}
}

func (a *agent) undrainNode() api.ChangeResult {
	return api.ChangeResult{OK: true, Warnings: a.changeDrains(func(d *drains) {
		if d.Node != nil {
			a.Log.Info("the node is no longer drained")
		}
		d.Node = nil
	})}
}

// findBackend returns the indexes of "SERVICE/NAME" in the plan.
func (s *snapshot) findBackend(path string) (service, backend int, err error) {
	if !s.ready {
		return 0, 0, errors.New("the agent is starting; try again")
	}
	serviceName, name, _ := strings.Cut(path, "/")
	var known []string
	for i := range s.plan.node.Services {
		candidate := &s.plan.node.Services[i]
		if known = append(known, candidate.Name); candidate.Name != serviceName {
			continue
		}
		known = nil
		for j, b := range candidate.Backends {
			if known = append(known, b.Name); b.Name == name {
				return i, j, nil
			}
		}
		return 0, 0, fmt.Errorf("service %q has no backend %q; %s", serviceName, name, suggest.Mend(name, known, "see `lbctl status --backends`"))
	}
	return 0, 0, fmt.Errorf("there is no service %q; %s", serviceName, suggest.Mend(serviceName, known, "see `lbctl status`"))
}

// costOfDraining says what would stop being served without that backend.
func (s *snapshot) costOfDraining(service, backend int) (warnings []string) {
	before := s.services[service]
	var backends []health.Backend
	for j, server := range s.proxy.Servers[before.Name] {
		if j != backend {
			backends = append(backends, asBackend(&server))
		}
	}
	after := before
	if after.Up = health.Count(backends); after.Healthy() || !before.Healthy() {
		return nil
	}
	warning := fmt.Sprintf("this leaves service %q with %d backends up, below its min_backends of %d", after.Name, after.Up, after.Min)
	for i, v := range s.vips {
		if at := slices.Index(s.plan.served[i], service); at >= 0 && v.advertised {
			facts := health.Facts{ProxyUp: true, AddressHeld: true, Services: slices.Clone(v.Services)}
			if facts.Services[at] = after; !health.Decide(facts).Advertise() {
				warning += fmt.Sprintf(", and withdraws %s", s.plan.vips[i])
			}
		}
	}
	return []string{warning}
}

// setBackendDrain returns once status shows the change.
func (a *agent) setBackendDrain(ctx context.Context, path string, drain, force bool) (api.ChangeResult, error) {
	// One at a time, or two drains could each count on the other's backend.
	a.drainingBackend.Lock()
	defer a.drainingBackend.Unlock()
	s := a.loop.snapshot()
	i, j, err := s.findBackend(path)
	if err != nil {
		return api.ChangeResult{}, err
	}
	service := &s.plan.node.Services[i]
	backend := service.Backends[j]
	list := slices.DeleteFunc(slices.Clone(s.drains.Backends), func(d haproxy.Drain) bool {
		return d.Covers(service.Name, backend.Name, backend.Address)
	})
	result := api.ChangeResult{OK: true}
	record := func() {
		result.Warnings = append(result.Warnings, a.changeDrains(func(d *drains) { d.Backends = list })...)
	}
	// In this order, a crash in between leaves a drain that is on record.
	if drain {
		if result.Warnings = s.costOfDraining(i, j); result.Warnings != nil && !force {
			return api.ChangeResult{Warnings: result.Warnings}, nil
		}
		list = append(list, haproxy.Drain{Service: service.Name, Name: backend.Name, Address: backend.Address})
		record()
	}
	if err := a.proxy.SetDrains(ctx, list); err != nil {
		return result, fmt.Errorf("%w; try again", err)
	}
	if !drain {
		record()
	}
	a.Log.Info("changed a backend's drain", "service", service.Name, "backend", backend.Name, "drained", drain)
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	unwanted := map[bool]haproxy.Status{true: haproxy.Up, false: haproxy.Draining}[drain]
	// A backend with a weight of 0 goes on draining, which is no failure.
	_ = a.loop.await(ctx, func(now *snapshot) bool {
		return now.plan != s.plan || !now.proxy.Serving || now.proxy.Servers[service.Name][j].Status != unwanted
	})
	return result, nil
}

// followRenames extends the drains of a service that next lacks to those that are
// new in it, where they have the same backend.
func (a *agent) followRenames(ctx context.Context, now, next *plan) error {
	a.drainingBackend.Lock()
	defer a.drainingBackend.Unlock()
	before := a.loop.snapshot().drains.Backends
	list := slices.Clone(before)
	for _, d := range before {
		for i := 0; i < len(next.node.Services) && now != nil && !next.hasService(d.Service); i++ {
			service := &next.node.Services[i]
			if slices.ContainsFunc(service.Backends, func(b haproxy.Server) bool { return b.Address == d.Address }) && !now.hasService(service.Name) {
				list = append(list, haproxy.Drain{Service: service.Name, Name: d.Name, Address: d.Address})
			}
		}
	}
	if len(list) == len(before) {
		return nil
	}
	a.changeDrains(func(d *drains) { d.Backends = list })
	return a.proxy.SetDrains(ctx, list)
}

// forgetRemovedDrains keeps a backend that comes back months later from arriving drained.
func (a *agent) forgetRemovedDrains(ctx context.Context, p *plan) {
	a.drainingBackend.Lock()
	defer a.drainingBackend.Unlock()
	var kept []haproxy.Drain
	before := a.loop.snapshot().drains.Backends
	for i := 0; i < len(p.node.Services) && len(before) > 0; i++ {
		service := &p.node.Services[i]
		for _, b := range service.Backends {
			if slices.ContainsFunc(before, func(d haproxy.Drain) bool { return d.Covers(service.Name, b.Name, b.Address) }) {
				kept = append(kept, haproxy.Drain{Service: service.Name, Name: b.Name, Address: b.Address})
			}
		}
	}
	if !slices.Equal(kept, before) {
		a.changeDrains(func(d *drains) { d.Backends = kept })
		if err := a.proxy.SetDrains(ctx, kept); err != nil {
			a.Log.Warn("cannot update the drains", "error", err)
		}
	}
}

// countConnections asks the kernel, which also knows those of replaced workers.
func (s *snapshot) countConnections(backendPath string) (api.Connections, error) {
	var (
		count   api.Connections
		backend netip.AddrPort
	)
	if backendPath != "" {
		i, j, err := s.findBackend(backendPath)
		if err != nil {
			return count, err
		}
		backend = s.plan.node.Services[i].Backends[j].Address
	}
	open, err := sockets.Connected()
	for _, c := range open {
		switch {
		case c.Remote == backend:
			count.ToBackend++
		case s.ports[c.Local.Port()] && s.plan.has(c.Local.Addr()):
			count.OnVIPs++
		case s.ports[c.Local.Port()]:
			count.OnNodeAddresses++
		}
	}
	return count, err
}
