// Package metrics shows the agent's status and HAProxy's counts to Prometheus. It
// keeps only reaction times itself, so it never disagrees with them.
package metrics

import (
	"context"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/haproxy"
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
	clusterUp       = gauge("kubernetes_up", "Whether the cluster's Nodes are being followed; absent without backend_nodes.")
	clusterWaiting  = gauge("kubernetes_change_waiting", "Whether a change of the Nodes cannot be put in force yet.")
	clusterNodes    = gauge("kubernetes_nodes", "Nodes that are backends.")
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

// Sources are what a scrape reads.
type Sources struct {
	Status  func() *api.Status
	Traffic func(ctx context.Context, withServers bool) ([]haproxy.Traffic, error)
}

// Exporter serves the metrics.
type Exporter struct {
	sources  Sources
	own      *prometheus.Registry
	reaction prometheus.Histogram
	// turn lets one scrape at a time make HAProxy work, since the port is open to anybody.
	turn chan struct{}
}

// New returns an Exporter that has seen no reaction.
func New(sources Sources) *Exporter {
	e := &Exporter{sources: sources, own: prometheus.NewRegistry(), turn: make(chan struct{}, 1)}
	e.reaction = prometheus.NewHistogram(prometheus.HistogramOpts{
		Name: "routedlb_reaction_seconds", Help: "From noticing a fault of HAProxy or a backend to sending a router the withdrawal.",
		Buckets: []float64{.00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, 1},
	})
	e.own.MustRegister(e.reaction, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return e
}

// ObserveReaction counts one withdrawal to one router.
func (e *Exporter) ObserveReaction(took time.Duration) { e.reaction.Observe(took.Seconds()) }

// ServeHTTP leaves out the series of single backends for ?backends=false.
func (e *Exporter) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	withBackends := r.URL.Query().Get("backends") != "false"
	gather := func() ([]*dto.MetricFamily, error) {
		select {
		case e.turn <- struct{}{}:
			defer func() { <-e.turn }()
		case <-r.Context().Done():
			return nil, r.Context().Err()
		}
		scrape := prometheus.NewRegistry()
		scrape.MustRegister(collector(func(out sink) {
			status := e.sources.Status()
			if out.status(status, withBackends); !status.HAProxy.Up {
				return
			}
			// The rest matters most when HAProxy fails, so that is no error.
			if traffic, err := e.sources.Traffic(r.Context(), withBackends); err == nil {
				out.traffic(traffic)
			}
		}))
		return prometheus.Gatherers{e.own, scrape}.Gather()
	}
	promhttp.HandlerFor(prometheus.GathererFunc(gather), promhttp.HandlerOpts{}).ServeHTTP(w, r)
}

type collector func(sink)

// Describe sends nothing, which lets the registry take whatever is collected.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) { c(out) }

type sink chan<- prometheus.Metric

func (out sink) value(m metric, value float64, labels ...string) {
	out <- prometheus.MustNewConstMetric(m.desc, m.kind, value, labels...)
}

func (out sink) status(s *api.Status, withBackends bool) {
	number := func(m metric, value int, labels ...string) { out.value(m, float64(value), labels...) }
	flag := func(m metric, on bool, labels ...string) {
		if on {
			number(m, 1, labels...)
		} else {
			number(m, 0, labels...)
		}
	}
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
	if k := s.Kubernetes; k != nil {
		flag(clusterUp, k.Connected)
		flag(clusterWaiting, k.Waiting != "")
		number(clusterNodes, k.Nodes)
	}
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
			if withBackends {
				flag(backendUp, b.State == "up", service.Name, b.Name)
			}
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
