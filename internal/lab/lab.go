// Package lab builds a small routed network out of namespaces: a real router,
// a load balancer and backends in each rack, and a client. The demo, the tests
// and the benchmarks all use it, inside Sandbox.
//
//	client ── router ──┬── rack 11: lb1 (.2), nodes1 (.10 to .12)
//	(192.168.20.2)     ├── rack 12: lb2,      nodes2
//	                   └── rack 13: lb3,      nodes3
//
// Rack N is 192.168.N.0/24 and fd00:N::/64, and the router is its first address.
package lab

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"
)

// T is the part of testing.T that the lab needs. The lab fails rather than
// return errors, and undoes its work through Cleanup.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
	Errorf(format string, args ...any)
	Logf(format string, args ...any)
	Failed() bool
	Cleanup(func())
}

// Lab is one network. Several can stand side by side.
type Lab struct {
	T T
	// Dir is in memory, and private to the sandbox.
	Dir    string
	Router *Host
	Client *Host
	Racks  []*Rack

	prefix string
	wires  *Host // holds each rack's switch
}

// Rack is one failure domain.
type Rack struct {
	Number int
	LB     *Host
	// Nodes holds the addresses .10 to .12, for backends.
	Nodes *Host
}

// IPv4 returns the rack's address with that last number.
func (r *Rack) IPv4(host int) netip.Addr {
	return netip.AddrFrom4([4]byte{192, 168, byte(r.Number), byte(host)})
}

// IPv6 returns the rack's address that is written with that last number.
func (r *Rack) IPv6(host int) netip.Addr {
	return netip.MustParseAddr(fmt.Sprintf("fd00:%d::%d", r.Number, host))
}

// The last numbers of the addresses in a rack.
const (
	RouterHost       = 1
	LBHost           = 2
	SecondRouterHost = 254
)

const clientRack = 20

var labs atomic.Int32

// New builds a lab with the given racks. The first lab's namespaces have plain
// names, such as lb1; later ones get a prefix.
func New(t T, racks ...int) *Lab {
	t.Helper()
	if os.Getenv(stageVariable) != "body" {
		t.Fatalf("a lab can be built only inside lab.Sandbox")
	}
	l := &Lab{T: t, Dir: "/run/lab"}
	if n := labs.Add(1); n > 1 {
		l.prefix, l.Dir = fmt.Sprintf("%d-", n), fmt.Sprintf("/run/lab%d", n)
	}
	l.must(os.MkdirAll(l.Dir, 0o755))
	t.Cleanup(func() { os.RemoveAll(l.Dir) })
	l.wires = l.newHost("wires")
	outside := &Rack{Number: clientRack}
	l.addSwitch(outside)
	l.Client = l.newEndHost("client", outside, 2)
	for i, number := range racks {
		rack := &Rack{Number: number}
		l.addSwitch(rack)
		rack.LB = l.newEndHost(fmt.Sprint("lb", i+1), rack, LBHost)
		// Strict, as RHEL has it.
		rack.LB.Sysctl("net.ipv4.conf.all.rp_filter", "1")
		rack.Nodes = l.newEndHost(fmt.Sprint("nodes", i+1), rack, 10, 11, 12)
		l.Racks = append(l.Racks, rack)
	}
	l.Router = l.newRouterHost("router", RouterHost, append([]*Rack{outside}, l.Racks...))
	return l
}

// SecondRouter adds another router to every rack. Traffic does not use it.
func (l *Lab) SecondRouter() *Host { return l.newRouterHost("router2", SecondRouterHost, l.Racks) }

func (l *Lab) addSwitch(r *Rack) {
	l.wires.IP(fmt.Sprintf("link add rack%d up type bridge mcast_snooping 0", r.Number))
}

func (l *Lab) plug(h *Host, device string, r *Rack, hosts ...int) {
	port := fmt.Sprintf("%s-%d", h.Name, r.Number)
	l.wires.IP(fmt.Sprintf("link add %s master rack%d up type veth peer name %s netns %s", port, r.Number, device, h.namespace))
	commands := []string{"link set " + device + " up"}
	for _, host := range hosts {
		commands = append(commands,
			fmt.Sprintf("address add %s/24 dev %s", r.IPv4(host), device), fmt.Sprintf("address add %s/64 dev %s nodad", r.IPv6(host), device))
	}
	h.IP(commands...)
}

func (l *Lab) newEndHost(name string, r *Rack, hosts ...int) *Host {
	h := l.newHost(name)
	l.plug(h, "eth0", r, hosts...)
	h.IP(fmt.Sprint("route add default via ", r.IPv4(RouterHost)), fmt.Sprint("route add default via ", r.IPv6(RouterHost)))
	return h
}

func (l *Lab) newRouterHost(name string, host int, racks []*Rack) *Host {
	h := l.newHost(name)
	h.number = host
	h.Sysctl("net.ipv4.ip_forward", "1")
	h.Sysctl("net.ipv6.conf.all.forwarding", "1")
	for _, family := range []string{"ipv4", "ipv6"} {
		// Addresses, protocol and ports. Policy 1 reuses the sender's hash over veth, which is not stable.
		h.Sysctl("net."+family+".fib_multipath_hash_fields", "55")
		h.Sysctl("net."+family+".fib_multipath_hash_policy", "3")
	}
	// A redirect would pin a client to the LB in its rack.
	h.Sysctl("net.ipv4.conf.all.send_redirects", "0")
	h.Sysctl("net.ipv4.conf.default.send_redirects", "0")
	for _, r := range racks {
		l.plug(h, fmt.Sprint("rack", r.Number), r, host)
	}
	return h
}

// Connect joins two hosts by a link of their own, with only link-local addresses.
func (l *Lab) Connect(a *Host, aDevice string, b *Host, bDevice string) {
	a.IP(fmt.Sprintf("link add %s up type veth peer name %s netns %s", aDevice, bDevice, b.namespace))
	b.IP("link set " + bDevice + " up")
}

// Unplug cuts a host off from its rack without a sign: its link stays up.
func (l *Lab) Unplug(h *Host, r *Rack) {
	l.wires.IP(fmt.Sprintf("link set %s-%d nomaster", h.Name, r.Number))
}

// Replug undoes Unplug.
func (l *Lab) Replug(h *Host, r *Rack) {
	l.wires.IP(fmt.Sprintf("link set %s-%d master rack%d", h.Name, r.Number, r.Number))
}

// WriteFile replaces a file in Dir at once, and returns its path.
func (l *Lab) WriteFile(name, text string) string {
	l.T.Helper()
	path := filepath.Join(l.Dir, name)
	l.must(os.MkdirAll(filepath.Dir(path), 0o755))
	l.must(os.WriteFile(path+"~", []byte(text), 0o644))
	l.must(os.Rename(path+"~", path))
	return path
}

func (l *Lab) must(err error) {
	l.T.Helper()
	if err != nil {
		l.T.Fatalf("lab: %v", err)
	}
}

// patience bounds every wait. It is generous, because no wait is a measurement.
const patience = 40 * time.Second

// Await polls until check returns nil, and fails with its last error otherwise.
func (l *Lab) Await(what string, check func() error) {
	l.T.Helper()
	l.AwaitUpTo(patience, what, check)
}

// AwaitUpTo is Await for what is known to take long.
func (l *Lab) AwaitUpTo(limit time.Duration, what string, check func() error) {
	l.T.Helper()
	start := time.Now()
	for err := check(); err != nil; err = check() {
		if time.Since(start) > limit {
			l.T.Fatalf("waited %s for %s: %v", limit, what, err)
		}
		time.Sleep(min(time.Millisecond+time.Since(start)/10, 100*time.Millisecond))
	}
}
