package agent

import (
	"bytes"
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/agent/config"
	"github.com/routedlb/routedlb/agent/internal/discovery"
	"github.com/routedlb/routedlb/agent/internal/vip"
	"github.com/routedlb/routedlb/bgp"
	"github.com/routedlb/routedlb/internal/version"
)

func (s *snapshot) isReady() bool { return s.ready && s.proxy.Serving && !s.stopping }

func (a *agent) status() *api.Status {
	s := a.loop.snapshot()
	status := s.status(a.cluster.State())
	status.StartedAt, status.HAProxy.OldWorkers = a.started, a.proxy.OldWorkers()
	if s.plan != nil {
		_, port, _ := net.SplitHostPort(a.MetricsListen)
		number, _ := strconv.ParseUint(cmp.Or(port, "9179"), 10, 16)
		for _, m := range s.plan.file.Fleet {
			status.Fleet = append(status.Fleet, api.Member{Name: m.Name, Endpoint: netip.AddrPortFrom(m.Address, uint16(number)), TLS: a.secure.Load()})
		}
	}
	return status
}

// localStatus also reads files, which the open port is not allowed to make us do.
func (a *agent) localStatus() *api.Status {
	status := a.status()
	if current := a.loop.snapshot().inForce; current != nil {
		text, _ := config.Read(a.ConfigPath)
		status.Config.Edited = !bytes.Equal(text, current.source.Text)
	}
	if _, err := checkWebConfig(a.WebConfig); err != nil {
		status.Problems, status.Healthy = append(status.Problems, "the metrics port does not answer: "+err.Error()), false
	}
	return status
}

func (s *snapshot) status(cluster discovery.State) *api.Status {
	status := &api.Status{
		Version: version.String(), Ready: s.isReady(), Config: s.config,
		HAProxy: api.HAProxy{
			Up: s.proxy.Serving, Error: s.proxy.Problem, Version: s.proxy.Version, PID: s.proxy.PID,
			Since: s.proxy.Since, Reloads: s.proxy.Reloads, Restarts: s.proxy.Restarts, WorkersStopped: s.proxy.WorkersStopped,
		},
		VIPs: []api.VIP{}, Services: []api.Service{}, Neighbors: []api.Neighbor{},
		Drain: s.drains.Node, Repairs: map[string]int{}, Kubernetes: s.kubernetesStatus(cluster),
	}
	status.Config.Proving = s.proxy.Proving
	for _, kind := range []vip.Kind{vip.Address, vip.Rule, vip.Route, vip.Sysctl} {
		status.Repairs[string(kind)] = s.kernel.Repairs[kind]
	}
	for _, d := range s.drains.Backends {
		status.DrainedBackends = append(status.DrainedBackends, d.Service+"/"+d.Name)
	}
	if s.plan != nil {
		status.Node = s.plan.node.Name
	}
	if status.Node == "" {
		status.Node, _ = os.Hostname()
	}
	for i := range s.vips {
		status.VIPs = append(status.VIPs, s.vipStatus(i))
	}
	for i := range s.services {
		status.Services = append(status.Services, s.serviceStatus(i))
	}
	for _, n := range s.neighbors {
		status.Neighbors = append(status.Neighbors, neighborStatus(n))
	}
	status.Problems = s.problems(status.Kubernetes)
	status.Healthy = len(status.Problems) == 0
	return status
}

func neighborStatus(n bgp.Status) api.Neighbor {
	neighbor := api.Neighbor{
		Name: n.Name, Address: n.Address, State: string(n.State), RemoteAS: n.RemoteAS, Since: n.Since, LastError: n.LastError,
		Drops: n.Drops, GracefulRestart: n.GracefulRestart, BFD: "off",
	}
	if b := n.BFD; b != nil {
		neighbor.BFD, neighbor.BFDDetail, neighbor.BFDFailures = b.State.String(), b.Detail, b.Failures
		neighbor.BFDIntervalMS, neighbor.BFDMultiplier = b.Interval.Milliseconds(), b.Multiplier
	} else if n.BFDError != "" {
		neighbor.BFD, neighbor.BFDDetail = "unavailable", n.BFDError
	}
	return neighbor
}

func (s *snapshot) vipStatus(i int) api.VIP {
	v := api.VIP{Address: s.plan.vips[i], Advertised: s.vips[i].advertised, Since: s.vips[i].since}
	v.Cause, v.Reason = s.reason(i)
	if flaps := s.vips[i].flaps; !v.Advertised || time.Since(v.Since) < s.plan.damping.Forget {
		if v.Flaps = flaps.Count; time.Now().Before(flaps.HeldUntil) {
			v.HeldUntil = flaps.HeldUntil
		}
	}
	for _, service := range s.vips[i].Services {
		v.Services = append(v.Services, service.Name)
	}
	return v
}

func (s *snapshot) serviceStatus(i int) api.Service {
	standing, configured := s.services[i], &s.plan.node.Services[i]
	service := api.Service{
		Name: standing.Name, Healthy: standing.Healthy(), HealthyBackends: standing.Up, MinBackends: standing.Min,
		Required: standing.Required, Port: configured.FrontendPort, Failure: standing.Failure,
		Backends: make([]api.Backend, len(configured.Backends)),
	}
	servers := s.proxy.Servers[standing.Name]
	for j, b := range configured.Backends {
		service.Backends[j] = api.Backend{Name: b.Name, Address: b.Address, State: "unknown", FromKubernetes: j >= len(s.plan.listed.Services[i].Backends)}
		if backend := &service.Backends[j]; j < len(servers) {
			backend.State, backend.Check, backend.Backup = string(servers[j].Status), servers[j].Check.String(), servers[j].Backup
		}
	}
	return service
}

// problems lists what keeps the node from being healthy, causes before effects.
func (s *snapshot) problems(cluster *api.Kubernetes) []string {
	problems := []string{}
	add := func(applies bool, format string, args ...any) {
		if applies {
			problems = append(problems, fmt.Sprintf(format, args...))
		}
	}
	add(!s.ready, "the agent is starting")
	add(s.stopping, "the agent is stopping")
	add(s.drains.Node != nil, "the node is drained; `lbctl undrain` puts it back")
	add(s.config.LastGood, "the file is not in force, and the last good config is; mend what is listed, then run `lbctl reload`")
	add(s.unsaved != "", "the last good config is not stored: %s", s.unsaved)
	add(s.ready && !s.proxy.Serving, "HAProxy is not serving: %s", s.proxy.Problem)
	add(s.kernel.Problem != "", "the VIPs are not fully set up: %s", s.kernel.Problem)
	if cluster != nil {
		add(cluster.Error != "", "the cluster's Nodes are not followed, and the last known %d serve: %s", cluster.Nodes, cluster.Error)
		add(cluster.Waiting != "", "a change of the cluster's Nodes is waiting: %s", cluster.Waiting)
	}
	for _, n := range s.neighbors {
		add(n.State != bgp.Established && n.LastError == "", "neighbor %s is not connected yet", n.Name)
		add(n.State != bgp.Established && n.LastError != "", "neighbor %s is down: %s", n.Name, n.LastError)
	}
	for i, service := range s.services {
		add(len(s.plan.node.Services[i].VIPs) == 0 && s.proxy.Serving && !service.Healthy(), "service %s", service)
	}
	withdrawn := len(slices.DeleteFunc(slices.Clone(s.vips), func(v verdict) bool { return v.advertised }))
	add(withdrawn > 0, "%d of %d VIPs are not advertised", withdrawn, len(s.vips))
	return problems
}
