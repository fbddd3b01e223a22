package e2e

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/internal/lab"
)

var (
	apiVIP     = netip.MustParseAddr("192.168.100.240")
	ingressVIP = netip.MustParseAddr("192.168.100.250")
	vip6       = netip.MustParseAddr("fd00:100::240")
	lb1        = netip.MustParseAddr("192.168.11.2")
	lb2        = netip.MustParseAddr("192.168.12.2")
	lb3        = netip.MustParseAddr("192.168.13.2")
)

const (
	apiURL = "http://192.168.100.240:6443/"
	webURL = "http://192.168.100.250:80/"
)

// The pieces of most tests' files. A test adds keys to a neighbour or a
// service by appending lines to its piece. The long check timeout keeps a busy
// machine from failing the stand-ins.
const (
	routed = `
withdraw_grace: 300ms
bgp_asn: 64998
bgp_neighbors:
  - ip: 192.168.11.1
`
	apiService = `services:
  - name: api
    vips: [192.168.100.240]
    frontend_port: 6443
    backend_port: 7000
    healthcheck: httpchk GET /readyz HTTP/1.0
    backend_opts: check inter 200ms fall 3 rise 2
    timeouts: {check: 5s}
    backend_hosts: [{name: m0, ip: 192.168.11.10}, {name: m1, ip: 192.168.11.11}]
`
	webService = `  - name: web
    vips: [192.168.100.250]
    frontend_port: 80
    backend_port: 7000
    healthcheck: httpchk GET /readyz HTTP/1.0
    backend_opts: check inter 200ms fall 3 rise 2
    timeouts: {check: 5s}
    backend_hosts: [{name: w0, ip: 192.168.11.12}]
`
	standard = routed + apiService + webService
)

// edit replaces pairs of texts, each of which must be there.
func edit(t *testing.T, text string, pairs ...string) string {
	t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		if !strings.Contains(text, pairs[i]) {
			t.Fatalf("%q is not in the file", pairs[i])
		}
		text = strings.Replace(text, pairs[i], pairs[i+1], 1)
	}
	return text
}

// rig is one rack with a router and the three backends of the standard file.
type rig struct {
	*lab.Lab
	t          *testing.T
	rack       *lab.Rack
	router     *lab.Router
	m0, m1, w0 *lab.StandIn
}

func newRig(t *testing.T) *rig { return newRigWith(t, lab.RouterOptions{Kind: lab.BIRD}) }

func newRigWith(t *testing.T, router lab.RouterOptions) *rig {
	t.Helper()
	r := newBareRig(t)
	r.router = r.StartRouter(router)
	return r
}

func newBareRig(t *testing.T) *rig {
	t.Helper()
	t.Parallel()
	l := lab.New(t, 11)
	r := &rig{Lab: l, t: t, rack: l.Racks[0]}
	r.m0, r.m1, r.w0 = r.standIn(10, 7000), r.standIn(11, 7000), r.standIn(12, 7000)
	return r
}

func (r *rig) standIn(host int, port uint16) *lab.StandIn {
	return r.rack.Nodes.StartStandIn(netip.AddrPortFrom(r.rack.IPv4(host), port))
}

func (r *rig) agent(config string) *lab.Agent { return r.rack.LB.NewAgent(raceBin, config) }

// serve starts an agent, and waits until the router has every VIP.
func (r *rig) serve(config string) *lab.Agent {
	r.t.Helper()
	a := r.agent(config).Start()
	r.awaitServing(a)
	return a
}

func (r *rig) awaitServing(a *lab.Agent) {
	r.t.Helper()
	for _, vip := range a.Await("health", healthy).VIPs {
		r.Await("a route to "+vip.Address.String(), func() error {
			return expect(r.router.Table()[vip.Address] != nil, "there is none")
		})
	}
}

func healthy(s *api.Status) bool { return s.Healthy }

func backendsUp(service, n int) func(*api.Status) bool {
	return func(s *api.Status) bool { return s.Ready && s.Services[service].HealthyBackends == n }
}

func expect(holds bool, format string, args ...any) error {
	if holds {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func eachRouter(t *testing.T, test func(*testing.T, lab.RouterKind)) {
	t.Helper()
	t.Parallel()
	for _, kind := range []lab.RouterKind{lab.BIRD, lab.FRR} {
		t.Run(string(kind), func(t *testing.T) { test(t, kind) })
	}
}

func ask(t *testing.T, from *lab.Host, url string) lab.Answer {
	t.Helper()
	answer, err := from.Ask(url)
	if err != nil {
		t.Fatalf("%s cannot reach %s: %v", from.Name, url, err)
	}
	return answer
}

func refused(t *testing.T, from *lab.Host, url string) {
	t.Helper()
	if status, body, err := from.Get(url); err == nil {
		t.Errorf("%s reached %s: %d %s", from.Name, url, status, body)
	} else if os.IsTimeout(err) {
		t.Errorf("%s was left hanging by %s: %v", from.Name, url, err)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

// steady fails the test if, before the returned function is called, a request
// to url fails or a route changes.
func (r *rig) steady(url string) (end func()) {
	before := len(r.router.Changes())
	load := r.Client.StartLoad(url)
	r.awaitMore(load)
	return func() {
		r.t.Helper()
		r.awaitMore(load)
		if failures := load.Stop(); len(failures) > 0 {
			r.t.Errorf("%d requests failed and %d passed; the first: %v", len(failures), load.Answered(), failures[0])
		}
		if changes := r.router.Changes()[before:]; len(changes) > 0 {
			r.t.Errorf("routes changed: %+v", changes)
		}
	}
}

func (r *rig) awaitMore(load *lab.Load) {
	r.t.Helper()
	target := load.Answered() + 60
	r.Await("more answers", func() error { return expect(load.Answered() >= target, "%d of %d", load.Answered(), target) })
}

// awaitProbes lets HAProxy check s a few more times, which is how tests give a
// wrong thing its chance to happen.
func (r *rig) awaitProbes(s *lab.StandIn, n int) {
	r.t.Helper()
	target := s.Probes() + n
	r.Await("more probes", func() error { return expect(s.Probes() >= target, "%d of %d", s.Probes(), target) })
}

func onLoopback(h *lab.Host, vip netip.Addr) bool {
	return strings.Contains(h.Run("ip", "address", "show", "dev", "lo"), " "+vip.String()+"/")
}

// tellHAProxy sends a command to the worker's socket, as an operator could.
func tellHAProxy(t *testing.T, a *lab.Agent, command string) string {
	t.Helper()
	conn, err := net.Dial("unix", filepath.Join(a.RunDir, "haproxy.sock"))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(10 * time.Second))
	fmt.Fprintln(conn, command)
	answer, err := io.ReadAll(conn)
	if err != nil {
		t.Fatal(err)
	}
	return string(answer)
}

func metricsOf(t *testing.T, a *lab.Agent) string {
	t.Helper()
	_, body, err := a.Host.Get("http://127.0.0.1:9179/metrics")
	if err != nil {
		t.Fatal(err)
	}
	return body
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// sample returns the path of a file from outside the project. Such tests are
// extra, and run only where ROUTEDLB_SAMPLES names the folder.
func sample(t *testing.T, name string) string {
	t.Helper()
	dir := os.Getenv("ROUTEDLB_SAMPLES")
	if dir == "" {
		t.Skip("ROUTEDLB_SAMPLES is not set")
	}
	return filepath.Join(dir, name)
}

func lbctl(t *testing.T, args ...string) lab.Result {
	t.Helper()
	return lab.Execute(t, append([]string{filepath.Join(releaseBin, "lbctl")}, args...)...)
}
