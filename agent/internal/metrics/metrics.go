// Package metrics shows the agent's status to Prometheus. It keeps no counts of
// its own, so the two never disagree.
package metrics

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/health"
)

type metric struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

func gauge(name, help string, labels ...string) metric {
	return metric{prometheus.NewDesc("routedlb_"+name, help, labels, nil), prometheus.GaugeValue}
}

func counter(name, help string, labels ...string) metric {
	return metric{prometheus.NewDesc("routedlb_"+name+"_total", help, labels, nil), prometheus.CounterValue}
}

var (
	buildInfo       = gauge("build_info", "Always 1; the labels name the node and the version.", "node", "version")
	ready           = gauge("ready", "Whether a config is in force.")
	lastGood        = gauge("config_last_good", "Whether the file was refused, so that an earlier config serves.")
	reloads         = counter("config_reloads", "Reloads of the file that were tried.")
	reloadFailures  = counter("config_reload_failures", "Reloads of the file that were refused.")
	proxyUp         = gauge("haproxy_up", "Whether HAProxy is serving.")
	proxyReloads    = counter("haproxy_reloads", "Times that HAProxy was reloaded.")
	proxyRestarts   = counter("haproxy_restarts", "Times that HAProxy was lost and replaced.")
	oldWorkers      = gauge("haproxy_old_workers", "Replaced workers that are still finishing connections.")
	workersStopped  = counter("haproxy_workers_stopped", "Old workers that were stopped for max_old_workers.")
	drained         = gauge("drained", "Whether the node is drained.")
	repairs         = counter("drift_repairs", "Addresses, rules, routes and sysctls that had to be put back.", "kind")
	vipDamped       = gauge("vip_damped", "Whether flap damping is holding back the healthy VIP.", "vip")
	bfdUp           = gauge("bfd_session_up", "Whether the BFD session is up; absent where BFD is off.", "neighbor")
	bfdFailures     = counter("bfd_failures", "Times that BFD found the path failed.", "neighbor")
	vipAdvertised   = gauge("vip_advertised", "Whether the VIP is advertised.", "vip")
	serviceHealthy  = gauge("service_healthy", "Whether the service has enough backends up.", "service")
	healthyBackends = gauge("service_healthy_backends", "Backends that are proven, up and would get traffic.", "service")
	minBackends     = gauge("service_min_backends", "Backends that the service needs.", "service")
	backendUp       = gauge("backend_up", "Whether the backend is proven, up and open to traffic.", "service", "backend")
	sessionUp       = gauge("bgp_session_up", "Whether the BGP session is established.", "neighbor")
	sessionDrops    = counter("bgp_session_drops", "Times that the BGP session was established and lost.", "neighbor")
)

// Handler serves the metrics of what status returns at each scrape.
func Handler(status func() *api.Status) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector(status), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 8})
}

type collector func() *api.Status

// Describe sends nothing, which lets the registry take whatever is collected.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	number := func(m metric, value int, labels ...string) {
		out <- prometheus.MustNewConstMetric(m.desc, m.kind, float64(value), labels...)
	}
	flag := func(m metric, on bool, labels ...string) {
		if on {
			number(m, 1, labels...)
		} else {
			number(m, 0, labels...)
		}
	}
	s := c()
	number(buildInfo, 1, s.Node, s.Version)
	flag(ready, s.Ready)
	flag(lastGood, s.Config.LastGood)
	number(reloads, s.Config.Reloads)
	number(reloadFailures, s.Config.ReloadFailures)
	flag(proxyUp, s.HAProxy.Up)
	number(proxyReloads, s.HAProxy.Reloads)
	number(proxyRestarts, s.HAProxy.Restarts)
	number(oldWorkers, s.HAProxy.OldWorkers)
	number(workersStopped, s.HAProxy.WorkersStopped)
	flag(drained, s.Drain != nil)
	for kind, n := range s.Repairs {
		number(repairs, n, kind)
	}
	for _, v := range s.VIPs {
		flag(vipDamped, v.Cause == string(health.Damped), v.Address.String())
		flag(vipAdvertised, v.Advertised, v.Address.String())
	}
	for _, service := range s.Services {
		flag(serviceHealthy, service.Healthy, service.Name)
		number(healthyBackends, service.HealthyBackends, service.Name)
		number(minBackends, service.MinBackends, service.Name)
		for _, b := range service.Backends {
			flag(backendUp, b.State == "up", service.Name, b.Name)
		}
	}
	for _, n := range s.Neighbors {
		flag(sessionUp, n.State == "established", n.Name)
		number(sessionDrops, n.Drops, n.Name)
		if n.BFD != "off" {
			flag(bfdUp, n.BFD == "up", n.Name)
			number(bfdFailures, n.BFDFailures, n.Name)
		}
	}
}
