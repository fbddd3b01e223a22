package metrics

import (
	"github.com/routedlb/routedlb/haproxy"
)

// figure is one of HAProxy's counts. It lacks the metric of a level at which it means nothing.
type figure struct {
	service, backend metric
	read             func(*haproxy.Traffic) float64
}

func both(kind func(name, help string, labels ...string) metric, name, help string, read func(*haproxy.Traffic) int64) figure {
	return figure{
		kind("service_"+name, help, "service"), kind("backend_"+name, help, "service", "backend"),
		func(t *haproxy.Traffic) float64 { return float64(read(t)) },
	}
}

var figures = []figure{
	both(gauge, "open_connections", "Connections that are open in the current HAProxy worker.", func(t *haproxy.Traffic) int64 { return t.Open }),
	both(gauge, "queued_connections", "Connections that wait for a backend at its maxconn.", func(t *haproxy.Traffic) int64 { return t.Queued }),
	both(counter, "connections", "Connections since HAProxy's last reload.", func(t *haproxy.Traffic) int64 { return t.Connections }),
	both(counter, "received_bytes", "Bytes from clients.", func(t *haproxy.Traffic) int64 { return t.BytesIn }),
	both(counter, "sent_bytes", "Bytes to clients.", func(t *haproxy.Traffic) int64 { return t.BytesOut }),
	both(counter, "connect_errors", "Connections that reached no backend, even with retries.", func(t *haproxy.Traffic) int64 { return t.ConnectErrors }),
	both(counter, "connect_retries", "Connects to a backend that were tried again.", func(t *haproxy.Traffic) int64 { return t.Retries }),
	{
		service: counter("service_refused_connections", "Connections refused by allow_from, or for coming to another service's VIP.", "service"),
		read:    func(t *haproxy.Traffic) float64 { return float64(t.Refused) },
	},
	{
		backend: counter("backend_check_failures", "Checks that failed while the backend was up.", "service", "backend"),
		read:    func(t *haproxy.Traffic) float64 { return float64(t.FailedChecks) },
	},
	{
		backend: counter("backend_downs", "Times that the backend went from up to down.", "service", "backend"),
		read:    func(t *haproxy.Traffic) float64 { return float64(t.Downs) },
	},
	{
		backend: gauge("backend_check_duration_seconds", "How long the last check took, in whole milliseconds.", "service", "backend"),
		read:    func(t *haproxy.Traffic) float64 { return t.LastCheck.Seconds() },
	},
}

func (out sink) traffic(all []haproxy.Traffic) {
	for i := range all {
		t := &all[i]
		for _, f := range figures {
			switch {
			case t.Server == "" && f.service.desc != nil:
				out.value(f.service, f.read(t), t.Service)
			case t.Server != "" && f.backend.desc != nil:
				out.value(f.backend, f.read(t), t.Service, t.Server)
			}
		}
	}
}
