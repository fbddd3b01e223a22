package haproxy

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	parser "github.com/haproxytech/client-native/v5/config-parser"
	"github.com/haproxytech/client-native/v5/config-parser/params"
	"github.com/haproxytech/client-native/v5/config-parser/types"
)

const (
	eventRing = "events"

	// Watches, `oc logs -f` and `oc exec` sit idle for long. Keepalives, not
	// this timeout, find the peers that are gone.
	defaultIdleTimeout    = 24 * time.Hour
	defaultConnectTimeout = time.Second
	defaultQueueTimeout   = 10 * time.Second
	defaultMaxConnections = 50_000

	fingerprintLabel = "routedlb-"
	fingerprintBlank = "description " + fingerprintLabel + "\n"
)

// Render returns the haproxy.cfg for c.
func Render(c *Config, host Host) (string, error) {
	text, _, err := render(c, host)
	return text, err
}

// render also returns a fingerprint of the text. It stands in the file as the
// description, so that a worker can be asked which file it runs.
func render(c *Config, host Host) (text, fingerprint string, err error) {
	model, err := parser.New()
	if err != nil {
		return "", "", fmt.Errorf("render: %w", err)
	}
	var vips []netip.Addr
	for i := range c.Services {
		vips = append(vips, c.Services[i].VIPs...)
	}
	r := renderer{document{model: model}, host, coveringPrefixes(vips)}
	r.globalSection(c)
	r.defaults()
	r.ring()
	if c.StatsPort != 0 {
		r.nodeOnlyFrontend("stats", c.StatsPort).verbatim("stats enable", "stats uri /stats", "stats refresh 10s")
	}
	for i := range c.Services {
		r.service(&c.Services[i])
	}
	if r.err != nil {
		return "", "", r.err
	}
	text = "# Written by routedlb. Edit the LB file instead: changes here are lost.\n" + model.String()
	sum := sha256.Sum256([]byte(text))
	fingerprint = fmt.Sprintf("%s%x", fingerprintLabel, sum[:8])
	return strings.Replace(text, fingerprintBlank, "description "+fingerprint+"\n", 1), fingerprint, nil
}

type renderer struct {
	document
	host Host
	vips []netip.Prefix
}

func (r *renderer) globalSection(c *Config) {
	g := r.global()
	g.text("description", fingerprintLabel)
	if r.host.user != "" {
		g.text("user", r.host.user)
		g.text("group", r.host.user)
	}
	g.number("maxconn", r.maxConnections(c))
	g.insert("stats socket", types.Socket{
		Path: joinWords(r.host.workerSocket()), Params: bindWords("mode 600 level admin expose-fd listeners"),
	})
	g.set("stats maxconn", types.Int64C{Value: 32})
	if !r.host.checksOnly {
		g.text("server-state-file", joinWords(r.host.stateFile()))
	}
	// First checks come at once, but not so many at once that HAProxy stalls.
	g.time("max-spread-checks", time.Duration(1+c.serverCount()/10)*time.Millisecond)
	g.number("spread-checks", 5)
}

// maxConnections fits the limit on open files, past which HAProxy will not start.
func (r *renderer) maxConnections(c *Config) int {
	wanted := cmp.Or(c.MaxConnections, defaultMaxConnections)
	if r.host.maxFiles == 0 {
		return wanted
	}
	const spare = 500
	fixed := spare + c.serverCount() + len(c.listeners(r.host))
	for i := range c.Services {
		for j := range c.Services[i].Servers {
			if _, second := c.Services[i].serverOptions(&c.Services[i].Servers[j]).Value("agent-check"); second {
				fixed++
			}
		}
	}
	return min(wanted, max((int(min(r.host.maxFiles, 1<<30))-fixed)/2, 100))
}

func (r *renderer) defaults() {
	d := r.add(parser.Defaults, ownPrefix+"defaults")
	d.text("mode", "tcp")
	if !r.host.checksOnly {
		d.set("load-server-state-from-file", types.LoadServerStateFromFile{Argument: "global"})
	}
	d.timeout("connect", defaultConnectTimeout)
	d.timeout("queue", defaultQueueTimeout)
	d.timeout("client", defaultIdleTimeout)
	d.timeout("server", defaultIdleTimeout)
	d.timeout("client-fin", time.Minute)
	d.timeout("server-fin", time.Minute)
	d.number("retries", 3)
	everyRetry := int64(1)
	d.set("option redispatch", types.OptionRedispatch{Interval: &everyRetry})
	// Each setting costs every connection a system call, so the count of probes is left at the kernel's.
	for _, side := range []string{"clitcpka", "srvtcpka"} {
		d.option(side)
		d.time(side+"-idle", time.Minute)
		d.time(side+"-intvl", 15*time.Second)
	}
}

func (r *renderer) ring() {
	ring := r.add(parser.Ring, eventRing)
	ring.text("format", "raw")
	ring.text("size", "4194304")
}

func (r *renderer) service(s *Service) {
	if err := validateNames(s); err != nil {
		r.err = errors.Join(r.err, err)
		return
	}
	if r.backend(s); r.host.checksOnly {
		return
	}
	r.frontend(s)
	if s.MonitorPort != 0 {
		m := r.nodeOnlyFrontend("monitor:"+s.Name, s.MonitorPort)
		m.set("monitor-uri", types.MonitorURI{URI: "/check_" + s.Name})
		m.insert("acl", types.ACL{
			Name: "too_few", Criterion: "nbsrv(" + s.Name + ")", Value: fmt.Sprintf("lt %d", s.MinServers),
		})
		m.set("monitor fail", types.MonitorFail{Condition: "if", ACLList: []string{"too_few"}})
	}
}

func validateNames(s *Service) error {
	if err := ValidateName(s.Name); err != nil {
		return fmt.Errorf("service name %q %w", s.Name, err)
	}
	for _, server := range s.Servers {
		if err := ValidateName(server.Name); err != nil {
			return fmt.Errorf("server name %q %w", server.Name, err)
		}
		if server.Address.Addr().Zone() != "" {
			return fmt.Errorf("server %q has an address with a zone; use a routable one", server.Name)
		}
	}
	return nil
}

func (r *renderer) frontend(s *Service) {
	f := r.add(parser.Frontends, s.Name)
	f.bind(s.listeners(r.host))
	if s.OnNodeAddresses && len(r.vips) > 0 {
		// The wildcard would otherwise open this port on other services' VIPs.
		// Its own have sockets of their own, and asking for the socket's name first
		// spares their connections a system call.
		f.acl("to_vip", "dst", r.vips)
		f.rejectIf("{ so_name " + wildcardName + " } to_vip")
	}
	if len(s.AllowFrom) > 0 {
		f.acl("allowed", "src", s.AllowFrom)
		f.rejectIf("!allowed")
	}
	if s.MaxConnections != 0 {
		f.number("maxconn", s.MaxConnections)
	}
	f.timeout("client", s.IdleTimeout)
	f.text("default_backend", s.Name)
}

func (r *renderer) backend(s *Service) {
	b := r.add(parser.Backends, s.Name)
	b.set("balance", types.Balance{Algorithm: s.Balance.String()})
	if s.Balance.Sticky() {
		// The default hash sends a retry back to the server that just failed.
		b.set("hash-type", types.HashType{Method: "consistent"})
	}
	b.timeout("connect", s.ConnectTimeout)
	b.timeout("check", s.CheckTimeout)
	b.timeout("queue", s.QueueTimeout)
	b.timeout("server", s.IdleTimeout)
	b.option("log-health-checks")
	b.insert("log", types.Log{Address: "ring@" + eventRing, Facility: "local0", Level: "notice"})
	servers := make([]types.Server, len(s.Servers))
	for i := range s.Servers {
		server := &s.Servers[i]
		servers[i] = types.Server{
			Name: server.Name, Address: server.Address.String(),
			Params: []params.ServerOption{&params.ServerOptionWord{Name: s.serverOptions(server).String()}},
		}
	}
	b.set("server", servers)
	b.verbatim(s.Probe.directives()...)
}

// nodeOnlyFrontend makes an HTTP frontend that does not answer on any VIP.
func (r *renderer) nodeOnlyFrontend(name string, port uint16) section {
	f := r.add(parser.Frontends, ownPrefix+name)
	f.text("mode", "http")
	f.bind(r.host.nodeListeners(port))
	f.timeout("client", 10*time.Second)
	f.timeout("http-request", 10*time.Second)
	if len(r.vips) > 0 {
		f.acl("to_vip", "dst", r.vips)
		f.rejectIf("to_vip")
	}
	return f
}
