package agent

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/agent/config"
	"github.com/routedlb/routedlb/bgp"
	"github.com/routedlb/routedlb/haproxy"
	"github.com/routedlb/routedlb/health"
)

// diff judges text as if it stood in the agent's own file. name is for messages.
func (a *agent) diff(ctx context.Context, name string, text []byte) api.Diff {
	now := a.loop.snapshot()
	d := differ{Diff: api.Diff{Changes: []string{}, Risks: []string{}}, now: now}
	if !now.ready {
		d.Problems = config.Problems{{Message: "the agent is starting; try again"}}
		return d.Diff
	}
	c, problems := a.parseText(text, cmp.Or(a.Node, now.plan.node.Name))
	var forecast *haproxy.Forecast
	if c != nil {
		var err, tooFew error
		if c, tooFew = a.resolve(ctx, c); tooFew != nil {
			d.risk("%v", tooFew)
		}
		if err = checkSwitch(now.plan, c.plan); err == nil {
			forecast, err = a.proxy.Forecast(ctx, c.proxy)
		}
		if problems = slices.Concat(c.file.Warnings, c.file.Lints); err != nil {
			problems, c = c.file.Locate(c.listed, err), nil
		}
	}
	for _, p := range problems {
		if p.File == a.ConfigPath {
			p.File = name
		}
		d.Problems = append(d.Problems, p)
	}
	if d.Valid = c != nil; d.Valid {
		d.next = c.plan
		d.compareNodes()
		d.compareServices()
		d.compareNeighbors()
		d.compareVIPs(forecast)
		if d.ReloadsHAProxy = forecast.Reload; forecast.Reload && a.proxy.OldWorkers() >= c.node.MaxOldWorkers {
			d.risk("max_old_workers is reached, so the oldest worker's connections may be cut")
		}
	}
	return d.Diff
}

type differ struct {
	api.Diff
	now  *snapshot
	next *plan
}

func (d *differ) change(format string, args ...any) {
	d.Changes = append(d.Changes, fmt.Sprintf(format, args...))
}
func (d *differ) risk(format string, args ...any) {
	d.Risks = append(d.Risks, fmt.Sprintf(format, args...))
}

// changedKeys names keys and never shows values, some of which are secret.
func changedKeys[T any](before, after *T, except ...string) (keys []string) {
	a, b := reflect.ValueOf(before).Elem(), reflect.ValueOf(after).Elem()
	for i := range a.NumField() {
		key, _, _ := strings.Cut(a.Type().Field(i).Tag.Get("yaml"), ",")
		if key != "-" && !slices.Contains(except, key) && !reflect.DeepEqual(a.Field(i).Interface(), b.Field(i).Interface()) {
			keys = append(keys, key)
		}
	}
	return keys
}

func (d *differ) compareNodes() {
	if keys := changedKeys(d.now.plan.node, d.next.node, "services", "bgp_neighbors"); keys != nil {
		d.change("~ node: %s", strings.Join(keys, ", "))
	}
}

func (d *differ) compareServices() {
	old := map[string]*config.Service{}
	for i := range d.now.plan.node.Services {
		old[d.now.plan.node.Services[i].Name] = &d.now.plan.node.Services[i]
	}
	for i := range d.next.node.Services {
		after := &d.next.node.Services[i]
		before := old[after.Name]
		if delete(old, after.Name); before == nil {
			d.change("+ service %s on port %d", after.Name, after.FrontendPort)
			continue
		}
		if keys := changedKeys(before, after); keys != nil {
			d.change("~ service %s: %s", after.Name, strings.Join(keys, ", "))
		}
		d.judgeTraffic(before, after)
		for _, list := range []struct {
			sign       string
			of, lacked *config.Service
		}{{"+", after, before}, {"-", before, after}} {
			if only := backendsOnlyIn(list.of, list.lacked); only != "" {
				d.change("%s backends of %s: %s", list.sign, after.Name, only)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(old)) {
		d.change("- service %s", name)
	}
	served := listenersOf(d.next)
	for _, l := range slices.SortedFunc(maps.Keys(listenersOf(d.now.plan)), netip.AddrPort.Compare) {
		if !served[l] && d.next.has(l.Addr()) {
			d.risk("%s will refuse new connections, while its VIP stays", l)
		}
	}
}

// judgeTraffic finds what can fail connections while every check passes.
func (d *differ) judgeTraffic(before, after *config.Service) {
	allowed := func(p netip.Prefix) bool {
		return slices.ContainsFunc(after.AllowFrom, func(q netip.Prefix) bool { return q.Bits() <= p.Bits() && q.Contains(p.Addr()) })
	}
	if len(after.AllowFrom) > 0 && (len(before.AllowFrom) == 0 || slices.ContainsFunc(before.AllowFrom, func(p netip.Prefix) bool { return !allowed(p) })) {
		d.risk("%s will refuse clients that allow_from no longer lists", after.Name)
	}
	if _, elsewhere := after.BackendOpts.Value("port"); elsewhere && (before.BackendPort != after.BackendPort || before.ProxyProtocol != after.ProxyProtocol) {
		d.risk("%s is probed on another port, so no check shows whether its backends take the changed traffic", after.Name)
	}
	if idle := after.Timeouts.Idle; idle != 0 && (before.Timeouts.Idle == 0 || idle < before.Timeouts.Idle) {
		d.risk("new connections to %s are cut after %s of silence", after.Name, idle)
	}
}

func listenersOf(p *plan) map[netip.AddrPort]bool {
	all := map[netip.AddrPort]bool{}
	for i := range p.node.Services {
		for _, vip := range p.node.Services[i].VIPs {
			all[netip.AddrPortFrom(vip, p.node.Services[i].FrontendPort)] = true
		}
	}
	return all
}

func backendsOnlyIn(s, other *config.Service) string {
	has := map[netip.AddrPort]bool{}
	for _, b := range other.Backends {
		has[b.Address] = true
	}
	var only []string
	for _, b := range s.Backends {
		if !has[b.Address] {
			only = append(only, b.Address.String())
		}
	}
	if most := 4; len(only) > most {
		only = append(only[:most], fmt.Sprintf("and %d more", len(only)-most))
	}
	return strings.Join(only, " ")
}

func (d *differ) compareNeighbors() {
	before, after := d.now.plan, d.next
	find := func(p *plan, name string) int {
		return slices.IndexFunc(p.bgp.Neighbors, func(n bgp.Neighbor) bool { return n.Name() == name })
	}
	for i, n := range after.bgp.Neighbors {
		at := find(before, n.Name())
		if at < 0 {
			d.change("+ neighbor %s", n.Name())
			continue
		}
		old, next := &before.node.Neighbors[at], &after.node.Neighbors[i]
		if keys := changedKeys(old, next); keys != nil {
			d.change("~ neighbor %s: %s", n.Name(), strings.Join(keys, ", "))
		}
		if changedKeys(old, next, "bfd", "password_file") != nil || before.bgp.ASN != after.bgp.ASN || before.bgp.RouterID != after.bgp.RouterID {
			d.risk("the session with %s is replaced: its routes go unless the router accepts the new one and has graceful restart", n.Name())
		} else if old.BFD.Enabled && !next.BFD.Enabled {
			d.risk("turning BFD off makes some routers drop the session with %s for a moment", n.Name())
		}
	}
	for _, n := range before.bgp.Neighbors {
		if find(after, n.Name()) < 0 {
			d.change("- neighbor %s", n.Name())
			d.risk("%s loses our routes, and the connections that it moves are cut", n.Name())
		}
	}
}

func (d *differ) compareVIPs(forecast *haproxy.Forecast) {
	for i, vip := range d.now.plan.vips {
		if !d.next.has(vip) {
			d.change("- VIP %s", vip)
			if d.now.vips[i].advertised {
				d.risk("%s is withdrawn, and its connections to this node are cut", vip)
			}
		}
	}
	// What is proven already, and what would be if every new backend passed.
	sure, hoped := d.outlook(forecast, haproxy.Up), d.outlook(forecast, haproxy.Unproven)
	for i, vip := range d.next.vips {
		at, kept := d.now.plan.index[vip]
		switch {
		case !kept:
			d.change("+ VIP %s", vip)
		// By health, since a drained node is changed in order to serve again.
		case !health.Decide(health.Facts{ProxyUp: true, AddressHeld: true, Services: d.now.vips[at].Services}).Advertise():
		case sure.vips[i].Advertise():
		case hoped.vips[i].Advertise():
			d.risk("%s depends on backends that have not passed a check yet; they are checked first", vip)
		default:
			d.Withdraws = append(d.Withdraws, vip)
			d.risk("%s would be withdrawn: %s", vip, hoped.vips[i].Decision)
		}
	}
}

// outlook applies the health rule to the forecast, with servers of the status alsoUp taken for up.
func (d *differ) outlook(forecast *haproxy.Forecast, alsoUp haproxy.Status) *snapshot {
	s := &snapshot{intent: intent{plan: d.next}, at: d.now.at}
	s.proxy, s.kernel.Held = haproxy.State{Serving: true, Servers: map[string][]haproxy.ServerState{}}, map[netip.Addr]bool{}
	for name, servers := range forecast.Servers {
		s.proxy.Servers[name] = slices.Clone(servers)
		for i := range servers {
			if servers[i].Status == alsoUp {
				s.proxy.Servers[name][i].Status = haproxy.Up
			}
		}
	}
	for _, vip := range d.next.vips {
		s.kernel.Held[vip] = true
	}
	s.judge(&snapshot{})
	return s
}
