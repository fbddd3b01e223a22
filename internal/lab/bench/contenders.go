package main

import (
	"fmt"
	"net/netip"
	"strings"
	"syscall"

	"github.com/routedlb/routedlb/internal/lab"
)

// contender announces one rack's VIP for as long as its service is healthy.
type contender interface {
	// start launches everything, HAProxy included, and does not wait.
	start()
	stop()
	// workerPID returns HAProxy's worker.
	workerPID() int
	// revive brings back an HAProxy that was killed.
	revive()
}

// site is a rack, and the service that every contender serves there: ten
// backends, all of which it needs.
type site struct {
	*bench
	rack     *lab.Rack
	vip      netip.Addr
	backends []*lab.StandIn
}

// One failed check is a verdict, so the moment of its answer is the verdict's.
// The interval is no multiple of the pollers'.
const verdictOptions = "check inter 170ms fall 1 rise 1"

func (b *bench) newSite(rack int) *site {
	r := b.Racks[rack]
	s := &site{bench: b, rack: r, vip: netip.AddrFrom4([4]byte{192, 168, 100, byte(r.Number)})}
	for i := range uint16(10) {
		s.backends = append(s.backends, r.Nodes.StartStandIn(netip.AddrPortFrom(r.IPv4(10), 7000+i)))
	}
	return s
}

func (s *site) close() {
	for _, backend := range s.backends {
		backend.Stop()
	}
}

// killAll ends what a contender left in its rack.
func (s *site) killAll() {
	s.Await("the contender's end", func() error {
		pids := s.rack.LB.PIDs("")
		for _, pid := range pids {
			_ = syscall.Kill(pid, syscall.SIGKILL) // it may have ended
		}
		if pids != nil {
			return fmt.Errorf("%v remain", pids)
		}
		return nil
	})
}

type routedlb struct {
	*site
	agent *lab.Agent
}

// newRoutedlb adds others more services, each with a VIP and ten backends that are checked at inter.
func (s *site) newRoutedlb(options, neighbor string, others int, inter string) *routedlb {
	var hosts []string
	for i := range s.backends {
		hosts = append(hosts, fmt.Sprintf("{name: b%d, ip: %s, port: %d}", i, s.rack.IPv4(10), 7000+i))
	}
	var text strings.Builder
	fmt.Fprintf(&text, `withdraw_grace: 0s
bgp_asn: %d
bgp_neighbors: [{ip: %s}]
%s
services:
  - {name: api, vips: %s, frontend_port: 6443, min_backends: 10, healthcheck: httpchk GET /readyz HTTP/1.0,
     backend_opts: %s, backend_hosts: &hosts [%s]}
`, lab.LBAS, s.rack.IPv4(lab.RouterHost).String()+neighbor, stallLine(neighbor), s.vip, options, strings.Join(hosts, ", "))
	for i := range others {
		fmt.Fprintf(&text, "  - {name: s%d, vips: 10.%d.%d.%d, frontend_port: %d, backend_opts: check inter %s, backend_hosts: *hosts}\n",
			i, s.rack.Number, i/250, 1+i%250, 10000+i, inter)
	}
	return &routedlb{s, s.rack.LB.NewAgent(s.bin, text.String())}
}

// tuned gives the agent the peers' timers; without it, it has its defaults.
var tuned = fmt.Sprintf(", bfd: {interval: %s}", bfdInterval)

func stallLine(neighbor string) string {
	if neighbor == tuned {
		return fmt.Sprint("haproxy_stall_timeout: ", stallTimeout)
	}
	return ""
}

func (c *routedlb) start()         { c.agent.Launch() }
func (c *routedlb) revive()        {}
func (c *routedlb) workerPID() int { return c.agent.Status().HAProxy.PID }

func (c *routedlb) stop() {
	c.agent.Signal(syscall.SIGTERM)
	c.agent.Wait()
}

// plainHAProxy is the hand-written HAProxy of the other contenders.
type plainHAProxy struct {
	*site
	// extra goes in before the backend's servers.
	global, backend string
	master          *lab.Process
}

const monitorURL = "http://127.0.0.1:8081/check"

func (h *plainHAProxy) revive() {
	text := h.global + `
defaults
  mode tcp
  timeout connect 1s
  timeout client 1h
  timeout server 1h
frontend api
  bind :6443
  default_backend api
frontend monitor
  mode http
  bind :8081
  monitor-uri /check
  monitor fail if { nbsrv(api) lt 10 }
backend api
  option httpchk GET /readyz HTTP/1.0
` + h.backend
	for i := range h.backends {
		text += fmt.Sprintf("  server b%d %s:%d %s\n", i, h.rack.IPv4(10), 7000+i, verdictOptions)
	}
	h.master = h.rack.LB.Start(nil, "haproxy", "-W", "-q", "-f", h.WriteFile(h.rack.LB.Name+"/plain.cfg", text))
}

func (h *plainHAProxy) workerPID() int {
	for _, pid := range h.rack.LB.PIDs("haproxy") {
		if pid != h.master.PID() {
			return pid
		}
	}
	h.T.Fatalf("HAProxy has no worker")
	return 0
}
