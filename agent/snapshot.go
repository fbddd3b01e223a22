package agent

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/agent/config"
	"github.com/routedlb/routedlb/agent/internal/vip"
	"github.com/routedlb/routedlb/bgp"
	"github.com/routedlb/routedlb/bgp/bfd"
	"github.com/routedlb/routedlb/haproxy"
	"github.com/routedlb/routedlb/health"
)

// snapshot is all that the loop knew and decided in one pass. Nobody changes it
// once it is published.
type snapshot struct {
	intent
	at            time.Time
	proxy         haproxy.State
	kernel        vip.State
	kernelSettled bool
	neighbors     []bgp.Status
	// services and vips are in the order of the plan.
	services []health.Service
	vips     []verdict
	// outdated is closed when a newer snapshot exists.
	outdated chan struct{}
}

type verdict struct {
	health.Decision
	// advertised adds to the decision that a router, or the link, is being told.
	advertised bool
	since      time.Time
	flaps      health.Flaps
}

func asBackend(s *haproxy.ServerState) health.Backend {
	return health.Backend{Usable: s.Status == haproxy.Up, Backup: s.Backup}
}

// tellingFailure describes the failed check that got furthest.
func tellingFailure(service *config.Service, servers []haproxy.ServerState) string {
	best, unproven := -1, false
	for i := range servers {
		unproven = unproven || servers[i].Status == haproxy.Unproven || servers[i].Status == haproxy.Down
		if check := servers[i].Check; check.Failed() && (best < 0 || check.Depth() > servers[best].Check.Depth()) {
			best = i
		}
	}
	if best < 0 && unproven {
		return "not proven yet"
	} else if best < 0 {
		return ""
	}
	backend := &service.Backends[best]
	port, ok := service.BackendOpts.With(backend.Options).Value("port")
	if !ok {
		port = fmt.Sprint(backend.Address.Port())
	}
	return servers[best].Check.String() + " on :" + port
}

func (s *snapshot) anyAdvertised() bool {
	return slices.ContainsFunc(s.vips, func(v verdict) bool { return v.advertised })
}

// earlier returns the verdict that before had on this snapshot's i-th VIP.
func (s *snapshot) earlier(before *snapshot, i int) (verdict, bool) {
	if before.plan == s.plan {
		return before.vips[i], true
	}
	if before.plan != nil {
		if j, ok := before.plan.index[s.plan.vips[i]]; ok {
			return before.vips[j], true
		}
	}
	return verdict{}, false
}

func (s *snapshot) carryTimes(before *snapshot) {
	for i := range s.vips {
		s.vips[i].since = s.at
		if old, ok := s.earlier(before, i); ok && old.advertised == s.vips[i].advertised {
			s.vips[i].since = old.since
		}
	}
}

// reason says why the i-th VIP is advertised or not, as a code and in words.
func (s *snapshot) reason(i int) (cause, words string) {
	v := s.vips[i]
	switch {
	case v.Cause == health.ProxyDown && s.proxy.Problem != "":
		return string(v.Cause), v.String() + ": " + s.proxy.Problem
	case v.Cause == health.AddressMissing, v.Advertise() && !v.advertised && !s.plan.node.Routed():
		return string(health.AddressMissing), strings.TrimSuffix(health.Decision{Cause: health.AddressMissing}.String()+": "+s.kernel.Problem, ": ")
	case v.Cause == health.Damped:
		return string(v.Cause), fmt.Sprintf("%s for %s more, after %d withdrawals", v, time.Until(v.flaps.HeldUntil).Round(100*time.Millisecond), v.flaps.Count)
	case v.advertised || !v.Advertise():
		return string(v.Cause), v.String()
	}
	for _, n := range s.neighbors {
		if n.State == bgp.Established {
			return api.NoSession, "healthy, but " + n.Obstacle(s.plan.vips[i])
		}
	}
	return api.NoSession, "healthy, but no BGP session is established"
}

// logChanges writes a line for each change of state, and nothing while idle.
func logChanges(log *slog.Logger, before, now *snapshot) {
	switch {
	case now.proxy.Serving && !before.proxy.Serving:
		log.Info("HAProxy is serving", "version", now.proxy.Version, "pid", now.proxy.PID)
	case now.proxy.Problem != "" && now.proxy.Problem != before.proxy.Problem:
		log.Error("HAProxy is not serving", "error", now.proxy.Problem)
	}
	if before.plan == now.plan && before.proxy.Serving && now.proxy.Serving {
		for i := range now.services {
			if before.services[i].Up != now.services[i].Up {
				logBackends(log, &now.plan.node.Services[i], before, now)
			}
		}
	}
	for i, n := range now.neighbors {
		if i < len(before.neighbors) && n.Name == before.neighbors[i].Name && bfdUp(n) != bfdUp(before.neighbors[i]) && n.BFD != nil {
			log.Info("BFD "+n.BFD.State.String(), "neighbor", n.Name, "detail", n.BFD.Detail)
		}
	}
	for i, v := range now.vips {
		old, _ := now.earlier(before, i)
		if v.advertised == old.advertised && (v.Cause == old.Cause && before.ready || !now.ready) {
			continue
		}
		cause, words := now.reason(i)
		if v.advertised {
			log.Info("VIP advertised", "vip", now.plan.vips[i], "reason", words)
		} else if old.advertised || !v.Advertise() {
			log.Warn("VIP withdrawn", "vip", now.plan.vips[i], "cause", cause, "reason", words)
		}
	}
}

func bfdUp(n bgp.Status) bool { return n.BFD != nil && n.BFD.State == bfd.Up }

func logBackends(log *slog.Logger, service *config.Service, before, now *snapshot) {
	old := before.proxy.Servers[service.Name]
	for i, server := range now.proxy.Servers[service.Name] {
		if (server.Status == haproxy.Up) != (old[i].Status == haproxy.Up) {
			log.Info("backend "+string(server.Status), "service", service.Name, "backend", service.Backends[i].Name, "check", server.Check.String())
		}
	}
}
