package cluster

import (
	"context"
	"errors"
	"slices"

	"github.com/routedlb/routedlb/cluster/internal/render"
	"github.com/routedlb/routedlb/cluster/internal/router"
	"github.com/routedlb/routedlb/cluster/internal/virt"
	"github.com/routedlb/routedlb/cluster/spec"
)

// Action is what a change does.
type Action string

// Run is for the installer's steps.
const (
	Create    Action = "create"
	Start     Action = "start"
	Connect   Action = "connect"
	Configure Action = "configure"
	Remove    Action = "remove"
	Run       Action = "run"
)

// Kind is what a change is made to.
type Kind string

// All but KindRouter and KindInstall are things in libvirt.
const (
	KindPool    Kind = "pool"
	KindNetwork Kind = "network"
	KindRouter  Kind = "router"
	KindMachine Kind = "machine"
	KindInstall Kind = "install"
)

// Change is one step of a plan.
type Change struct {
	Action Action `json:"action"`
	Kind   Kind   `json:"kind"`
	Name   string `json:"name"`
	URI    string `json:"libvirt_uri,omitempty"`
}

// Plan is what Apply would do. With any clash, it would do nothing.
type Plan struct {
	Changes []Change `json:"changes"`
	Clashes []string `json:"clashes"`
}

// MakePlan changes nothing.
func MakePlan(ctx context.Context, c *spec.Cluster, dir string) (*Plan, error) {
	s, _, err := wanted(c, dir)
	if err != nil {
		return nil, err
	}
	at, err := open(s)
	defer at.close()
	if err != nil {
		return nil, err
	}
	return at.plan(ctx)
}

func (at *site) plan(ctx context.Context) (*Plan, error) {
	p := &Plan{Changes: []Change{}}
	add := func(action Action, kind Kind, name, uri string) {
		p.Changes = append(p.Changes, Change{action, kind, name, uri})
	}
	need := func(kind Kind, name, mark, uri string, among map[string]virt.Thing) {
		if found := among[name]; found.UUID != mark {
			add(Create, kind, name, uri)
		} else if !found.Active || found.Paused {
			add(Start, kind, name, uri)
		}
	}
	c := at.Cluster
	for _, uri := range uris(c) {
		if pool := render.Pool(at.State); at.usesOwnPool(uri) {
			need(KindPool, pool.Name, pool.UUID, uri, at.surveys[uri].Pools)
		}
	}
	if len(c.HostRouted()) > 0 && router.PID(at.Dir) == 0 {
		add(Start, KindRouter, c.Name, "")
	}
	for _, d := range c.HostRouted() {
		need(KindNetwork, at.Resource(d.Name), at.NetworkMark(d.Name), d.URI, at.surveys[d.URI].Networks)
	}
	var err error
	at.outdated, err = at.outdatedBalancers(ctx)
	for _, n := range c.Inventory() {
		uri := c.DomainOf(n).URI
		switch _, exists := at.machine(n); {
		case !retired(at.State, n):
			need(KindMachine, at.Resource(n.Name), at.MachineMark(n.Name), uri, at.surveys[uri].Domains)
		case exists:
			add(Remove, KindMachine, at.Resource(n.Name), uri)
		}
		if at.unplugged(n) {
			add(Connect, KindMachine, at.Resource(n.Name), uri)
		}
		if slices.Contains(at.outdated, n) {
			add(Configure, KindMachine, at.Resource(n.Name), uri)
		}
	}
	if !at.Bootstrapped {
		add(Run, KindInstall, "bootstrap", "")
	}
	if !at.Installed {
		add(Run, KindInstall, "install", "")
	}
	var failure error
	p.Clashes, failure = at.clashes()
	return p, errors.Join(err, failure)
}

func (at *site) usesOwnPool(uri string) bool {
	return slices.ContainsFunc(at.Cluster.Domains, func(d spec.Domain) bool { return d.URI == uri && d.Pool == "" })
}
