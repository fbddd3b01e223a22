package main

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/internal/lab"
)

var requestRate = regexp.MustCompile(`Requests/sec: +([0-9.]+)`)

// startFastBackend uses HAProxy, since a slower backend would hide any difference.
func (b *bench) startFastBackend(rack *lab.Rack, body string) {
	rack.Nodes.Start(nil, "haproxy", "-db", "-q", "-f", b.WriteFile(rack.Nodes.Name+".cfg", `global
  nbthread 1
  tune.bufsize 131072
  maxconn 1000
frontend f
  mode http
  timeout client 1m
  bind :8000
  http-request return status 200 content-type text/plain file `+body+` if { path /large }
  http-request return status 200
`))
	for _, h := range []*lab.Host{rack.LB, rack.Nodes, b.Client} {
		// Sockets in TIME_WAIT would otherwise use up the ports.
		h.Sysctl("net.ipv4.tcp_max_tw_buckets", "0")
	}
}

const largeBody = 100_000

// traffic runs both HAProxies on one node, with one VIP and one backend, so that only their files differ.
func (b *bench) traffic() {
	rack := b.Racks[0]
	b.startFastBackend(rack, b.WriteFile("large", strings.Repeat("x", largeBody)))
	b.awaitRouterReady(rack)
	agent := rack.LB.NewAgent(b.bin, fmt.Sprintf(`bgp_asn: %d
bgp_neighbors: [%s]
services: [{name: web, vips: 192.168.100.1, frontend_port: 80, backend_port: 8000, backend_hosts: [%s]}]
`, lab.LBAS, rack.IPv4(lab.RouterHost), rack.IPv4(10))).Start()
	agent.Await("health", func(s *api.Status) bool { return s.Healthy })
	// A daemon, as ours is: the scheduler gives each session a share of its own.
	rack.LB.Run("haproxy", "-W", "-D", "-q", "-f", b.WriteFile("hand-written.cfg", fmt.Sprintf(`defaults
  mode tcp
  timeout connect 1s
  timeout client 1h
  timeout server 1h
listen web
  bind :81
  server b %s:8000 check
`, rack.IPv4(10))))
	hosts := []string{"http://192.168.100.1:80", "http://192.168.100.1:81"}
	for _, host := range hosts {
		b.Await(host, func() error {
			_, _, err := b.Client.Get(host)
			return err
		})
	}
	b.compare("throughput, MB/s", largeBody/1e6, hosts, "/large")
	b.compare("connections a second", 1, hosts, "/", "-H", "Connection: close")
}

// compare takes the median of the ratios of neighbouring runs, as the machine's speed drifts.
func (b *bench) compare(measure string, scale float64, hosts []string, path string, args ...string) {
	var rates [2]samples
	var ratios samples
	for pair := range 12 * b.rounds {
		for turn := range 2 {
			i := (pair + turn) % 2
			out := b.Client.Run(slices.Concat([]string{"wrk", "-t1", "-c32", "-d1s"}, args, []string{hosts[i] + path})...)
			match := requestRate.FindStringSubmatch(out)
			if match == nil || strings.Contains(out, "Non-2xx") {
				b.T.Fatalf("wrk said: %s", out)
			}
			rate, _ := strconv.ParseFloat(match[1], 64)
			rates[i] = append(rates[i], rate*scale)
		}
		ratios = append(ratios, rates[0][pair]/rates[1][pair])
	}
	b.table.addWorst(measure, "routedlb", rates[0], slices.Min[samples])
	b.table.addWorst(measure, "hand-written haproxy.cfg", rates[1], slices.Min[samples])
	b.table.judge(measure+": 0.97 of hand-written", ratios.median() >= 0.97, "%.3f ± %.3f", ratios.median(), 2*ratios.medianError())
}
