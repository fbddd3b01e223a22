package config

import (
	"context"
	"errors"
	"slices"

	"github.com/routedlb/routedlb/haproxy"
	"github.com/routedlb/routedlb/internal/yamlin"
)

// HAProxy returns what HAProxy should do on this node.
func (n *Node) HAProxy() *haproxy.Config {
	c := &haproxy.Config{StallTimeout: n.StallTimeout, MaxConnections: n.MaxConnections, MaxOldWorkers: n.MaxOldWorkers}
	if n.Stats {
		c.StatsPort = n.StatsPort
	}
	users := n.portUsers()
	for i := range n.Services {
		s := &n.Services[i]
		c.Services = append(c.Services, haproxy.Service{
			Name: s.Name, Port: s.FrontendPort, VIPs: s.VIPs, OnNodeAddresses: s.onNodeAddresses(users),
			AllowFrom: s.AllowFrom, MonitorPort: s.MonitorPort, MinServers: s.MinBackends,
			Balance: s.Balance, Probe: s.Healthcheck, Options: s.BackendOpts, Servers: s.Backends,
			Vital: s.Required || n.StrictVIPs, ProxyProtocol: s.ProxyProtocol, MaxConnections: s.MaxConnections,
			ConnectTimeout: s.Timeouts.Connect, IdleTimeout: s.Timeouts.Idle, QueueTimeout: s.Timeouts.Queue, CheckTimeout: s.Timeouts.Check,
		})
	}
	return c
}

type setting struct {
	service string
	part    haproxy.Part
}

// nodePlaces outlives the parsed document, which is large.
type nodePlaces map[setting]yamlin.Place

func (m *member) places() nodePlaces {
	n, places := m.node, nodePlaces{}
	places[setting{"", haproxy.PartStatsPort}], _ = m.Place(&n.StatsPort, &n.Stats, n)
	for i := range n.Services {
		s := &n.Services[i]
		for part, field := range map[haproxy.Part]any{
			haproxy.PartUnknown: s, haproxy.PartServers: &s.BackendOpts, haproxy.PartProbe: &s.Healthcheck,
			haproxy.PartHosts: s, haproxy.PartBalance: &s.Balance, haproxy.PartPort: &s.FrontendPort, haproxy.PartMonitorPort: &s.MonitorPort,
		} {
			places[setting{s.Name, part}], _ = m.Place(field, s)
		}
	}
	return places
}

// Locate turns an error from putting node in force into Problems, each at the
// line of the setting that HAProxy or the kernel refused, where there is one.
func (f *File) Locate(node *Node, err error) Problems {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		var all Problems
		for _, err := range joined.Unwrap() {
			all = append(all, f.Locate(node, err)...)
		}
		return all
	}
	if refusal, ok := errors.AsType[*haproxy.ConfigError](err); ok {
		at := f.places[node][setting{refusal.Service, refusal.Part}]
		return Problems{{File: f.Path, Line: at.Line, Column: at.Column, Message: err.Error()}}
	}
	return Problems{{Message: err.Error()}}
}

// CheckWith has binary check each node's rendered configuration.
func (f *File) CheckWith(ctx context.Context, binary haproxy.Binary) Problems {
	var all Problems
	for _, n := range f.Nodes {
		if err := binary.Check(ctx, n.HAProxy()); err != nil {
			for _, p := range f.Locate(n, err) {
				if !slices.Contains(all, p) {
					all = append(all, p)
				}
			}
		}
	}
	return all
}
