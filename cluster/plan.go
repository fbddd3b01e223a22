package cluster

import (
	"context"
	"errors"
	"slices"

	"github.com/routedlb/routedlb/cluster/internal/names"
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
	Join      Action = "join"
	Replace   Action = "replace"
	Upgrade   Action = "upgrade"
	Keep      Action = "keep"
	Stop      Action = "stop"
	Restore   Action = "restore"
	Leave     Action = "leave"
)

// Kind is what a change is made to.
type Kind string

// Pools, networks and machines are things in libvirt.
const (
	KindPool    Kind = "pool"
	KindNetwork Kind = "network"
	KindRouter  Kind = "router"
	KindMachine Kind = "machine"
	KindInstall Kind = "install"
	KindAddon   Kind = "addon"
	KindKeys    Kind = "ssh-keys"
	KindDNS     Kind = "dns"
	KindBackup  Kind = "backup"
	KindTimer   Kind = "timer"
)

// Change is one step of a plan.
type Change struct {
	Action Action `json:"action"`
	Kind   Kind   `json:"kind"`
	Name   string `json:"name"`
	URI    string `json:"libvirt_uri,omitempty"`
	Why    string `json:"why,omitempty"`
}

func (at *site) changeOf(action Action, n spec.Node, why string) Change {
	return Change{action, KindMachine, at.Resource(n.Name), at.Cluster.DomainOf(n).URI, why}
}

// Plan is what Apply would do. With any clash, it would do nothing.
type Plan struct {
	Changes []Change `json:"changes"`
	Clashes []string `json:"clashes"`
	// ForRoll is what Apply leaves to Roll.
	ForRoll []Change `json:"for_roll"`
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
	plan, err := at.plan(ctx)
	if s.Stopped && err == nil {
		plan.Clashes = append(plan.Clashes, errStopped.Error())
	}
	return plan, err
}

func (at *site) plan(ctx context.Context) (*Plan, error) {
	p := &Plan{Changes: []Change{}, ForRoll: []Change{}}
	add := func(action Action, kind Kind, name, uri string) {
		p.Changes = append(p.Changes, Change{Action: action, Kind: kind, Name: name, URI: uri})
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
		if found := at.surveys[d.URI].Networks[at.Resource(d.Name)]; found.UUID == at.NetworkMark(d.Name) && found.Active && found.Outdated(render.Network(at.State, &d)) {
			add(Configure, KindNetwork, found.Name, d.URI)
		}
	}
	if !names.Settled(at.State, wantedRecords(at.State, nil)) {
		add(Configure, KindDNS, c.DNSName(), "")
	}
	var err error
	at.outdated, err = at.outdatedBalancers(ctx)
	for _, n := range c.Inventory() {
		uri := c.DomainOf(n).URI
		switch _, exists := at.machine(n); {
		case at.held(n):
		case !retired(at.State, n):
			need(KindMachine, at.Resource(n.Name), at.MachineMark(n.Name), uri, at.surveys[uri].Domains)
		case exists:
			add(Remove, KindMachine, at.Resource(n.Name), uri)
		}
		if at.exists(n) && at.arrives(n) {
			add(Join, KindMachine, at.Resource(n.Name), uri)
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
	for _, n := range at.Leaving() {
		p.Changes = append(p.Changes, at.changeOf(Remove, n, "the file no longer counts it; it is drained first"))
	}
	if !slices.Equal(at.SSHKeys, c.SSHKeys) {
		add(Configure, KindKeys, c.Name, "")
	}
	addons, unreadable := at.outdatedAddons(ctx)
	for _, folder := range addons {
		add(Configure, KindAddon, folder, "")
	}
	for _, job := range at.outdatedMachines() {
		p.ForRoll = append(p.ForRoll, at.changeOf(job.Action, job.Node, job.Why))
	}
	var failure error
	p.Clashes, failure = at.clashes()
	return p, errors.Join(err, unchanged(unreadable), failure)
}

func (at *site) usesOwnPool(uri string) bool {
	return slices.ContainsFunc(at.Cluster.Domains, func(d spec.Domain) bool { return d.URI == uri && d.Pool == "" })
}
