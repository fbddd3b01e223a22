package importer

import (
	"bytes"
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/routedlb/routedlb/agent/config"
	"github.com/routedlb/routedlb/haproxy"
	"github.com/routedlb/routedlb/internal/yamlin"
)

var conditional = regexp.MustCompile(`(?m)^[ \t]*\.if\b`)

func (d *draft) readHAProxy(text []byte) error {
	sections := splitSections(string(text))
	if line := conditional.FindIndex(text); line != nil {
		return d.fail("line %d starts a conditional block, which is not evaluated; remove the branches that do not apply",
			1+bytes.Count(text[:line[1]], []byte("\n")))
	}
	backends := map[string]*section{}
	for _, s := range sections {
		if s.kind == "backend" || s.kind == "listen" {
			backends[s.name] = s
		}
	}
	for _, front := range sections {
		back := front
		if named := front.take("default_backend"); named != nil && (front.kind == "frontend" || len(front.all("server")) == 0) {
			back = backends[named.from(1)]
		}
		if rules := front.all("use_backend"); len(rules) > 0 && len(rules[0].words) == 2 {
			back, rules[0].settled = backends[rules[0].from(1)], true
		}
		if (front.kind == "frontend" || front.kind == "listen") && len(front.all("disabled")) == 0 && len(back.all("server")) > 0 {
			d.addServices(front, back)
		}
	}
	for _, s := range sections {
		if !s.used && s.kind != "defaults" && len(s.directives) > 0 {
			d.note(s.line, "not carried over: %s", strings.TrimSpace(s.kind+" "+strings.Trim(yamlin.Quote(s.name), `"`)))
			continue
		}
		for _, left := range s.directives {
			if !left.settled {
				d.note(left.line, "not carried over: %s", left.shown())
			}
		}
	}
	slices.SortStableFunc(d.notes, func(a, b config.Problem) int { return a.Line - b.Line })
	if d.notes = slices.Compact(d.notes); len(d.services) == 0 {
		return d.fail("it has no listen, or frontend with a default_backend, that has a port and servers; name a file that has")
	}
	if !slices.ContainsFunc(d.services, func(s config.Service) bool { return len(s.Hosts) > 0 }) {
		return d.fail("none of its servers could be carried over; write their IP addresses in place of host names")
	}
	return nil
}

// addServices makes one for each port that front binds.
func (d *draft) addServices(front, back *section) {
	ports, addresses := d.readBinds(front)
	if len(ports) == 0 || haproxy.ValidateName(front.name) != nil {
		return
	}
	front.used, back.used = true, true
	if mode := cmp.Or(back.take("mode"), front.take("mode")); mode != nil && mode.from(1) != "tcp" {
		d.note(front.line, "%s is in HTTP mode, and becomes layer 4: headers are no longer read or added", front.name)
	}
	front.take("mode")
	for _, port := range ports {
		s := config.Service{Name: front.name, FrontendPort: port, MinBackends: 1, Timeouts: d.readTimeouts(front, back)}
		if len(ports) > 1 {
			s.Name = fmt.Sprint(front.name, "-", port)
		}
		if limit := front.take("maxconn"); limit != nil {
			s.MaxConnections, _ = strconv.Atoi(limit.from(1))
		}
		d.chooseVIPs(&s, addresses[port], front)
		d.readChecks(&s, back)
		d.readServers(&s, back)
		d.services = append(d.services, s)
		d.comments = append(d.comments, fmt.Sprintf("From %s %s, on line %d.", front.kind, front.name, front.line))
	}
}

// splitAddress reads HAProxy's address:port, in which IPv6 needs no brackets.
func splitAddress(text string) (netip.Addr, uint16, error) {
	text = strings.TrimPrefix(strings.TrimPrefix(text, "ipv4@"), "ipv6@")
	host, port := text, "0"
	if at := strings.LastIndexByte(text, ':'); at >= 0 && !strings.HasSuffix(text, "]") {
		host, port = text[:at], text[at+1:]
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil {
		return netip.Addr{}, 0, fmt.Errorf("%s is not one port", yamlin.Quote(port))
	}
	if host == "" || host == "*" {
		return netip.IPv4Unspecified(), uint16(number), nil
	}
	addr, err := yamlin.ParseAddr(host)
	return addr, uint16(number), err
}

func (d *draft) readBinds(front *section) (ports []uint16, addresses map[uint16][]netip.Addr) {
	addresses = map[uint16][]netip.Addr{}
	for _, bind := range front.all("bind") {
		if bind.settled = len(bind.words) > 1; !bind.settled {
			continue
		}
		for listener := range strings.SplitSeq(bind.words[1], ",") {
			addr, port, err := splitAddress(listener)
			if err != nil || port == 0 {
				d.note(bind.line, "not carried over: the listener %s, which is not an address with one port", yamlin.Quote(listener))
				continue
			}
			if addresses[port] == nil {
				ports = append(ports, port)
			}
			addresses[port] = append(addresses[port], addr)
		}
		if slices.ContainsFunc(bind.words[2:], func(w string) bool { return w != "v4v6" && w != "v6only" && w != "transparent" }) {
			d.note(bind.line, "not carried over: the options of this bind; TLS and the PROXY protocol are passed through and not ended here, so the service fails unless its backends speak them")
		}
	}
	return ports, addresses
}

func (d *draft) chooseVIPs(s *config.Service, bound []netip.Addr, front *section) {
	for _, addr := range bound {
		if addr.IsGlobalUnicast() && !slices.Contains(s.VIPs, addr) {
			s.VIPs = append(s.VIPs, addr)
			d.note(front.line, "%s binds %s, which is taken for a VIP; remove it from vips if it is the machine's own", front.name, addr)
		} else if addr.IsLoopback() {
			s.AllowFrom = append(s.AllowFrom, netip.PrefixFrom(addr, addr.BitLen()))
		}
	}
	// What was closed to other machines stays so.
	if len(s.AllowFrom) < len(bound) {
		s.AllowFrom = nil
	}
	s.VIPsOnly = len(s.VIPs) > 0 && !slices.ContainsFunc(bound, netip.Addr.IsUnspecified)
	if s.VIPsOnly && len(s.VIPs) < len(bound) {
		d.note(front.line, "not carried over: %s's listener on loopback; use its VIP", front.name)
	}
	if given := map[uint16][]netip.Addr{
		6443: d.options.APIVIPs, 22623: d.options.APIVIPs, 80: d.options.IngressVIPs, 443: d.options.IngressVIPs,
	}[s.FrontendPort]; s.VIPs == nil {
		s.VIPs = given
	}
}

func (d *draft) readTimeouts(front, back *section) config.Timeouts {
	read := func(s *section, name string, shortest, longest time.Duration) time.Duration {
		found := s.take("timeout", name)
		if found == nil {
			return 0
		}
		timeout, err := haproxy.ParseTime(found.from(2))
		if err != nil || timeout < shortest || timeout > longest {
			d.note(found.line, "not carried over: timeout %s, which must be from %s to %s", name, shortest, longest)
			return 0
		}
		return timeout
	}
	const shortestIdle, longestIdle = 100 * time.Millisecond, 576 * time.Hour
	client, server := read(front, "client", shortestIdle, longestIdle), read(back, "server", shortestIdle, longestIdle)
	tunnel := read(back, "tunnel", shortestIdle, longestIdle)
	if client != server && tunnel == 0 {
		d.note(front.line, "%s has different client and server timeouts, and the longer becomes its idle timeout", front.name)
	}
	return config.Timeouts{
		Connect: read(back, "connect", 10*time.Millisecond, 10*time.Minute),
		Queue:   read(back, "queue", 10*time.Millisecond, time.Hour),
		Check:   read(back, "check", 10*time.Millisecond, 10*time.Minute),
		Idle:    cmp.Or(tunnel, max(client, server)),
	}
}

func (d *draft) readChecks(s *config.Service, back *section) {
	if balance := back.take("balance"); balance != nil {
		if err := s.Balance.UnmarshalText([]byte(balance.from(1))); err != nil {
			d.note(balance.line, "not carried over: balance: %v", err)
		}
	}
	for _, option := range back.all("option") {
		var probe haproxy.Probe
		switch {
		case probe.UnmarshalText([]byte(option.from(1))) == nil && !probe.IsZero():
			s.Healthcheck, option.settled = probe, true
		case option.is("option", "redispatch"), option.is("option", "log-health-checks"), option.is("option", "tcpka"):
			option.settled = true // always on
		}
	}
	for _, off := range back.directives {
		if off.is("no", "option") && !s.Healthcheck.IsZero() && strings.HasPrefix(s.Healthcheck.String(), off.from(2)) {
			s.Healthcheck, off.settled = haproxy.Probe{}, true
		}
	}
	// The newer way to say what "option httpchk GET /readyz" does.
	for _, send := range back.all("http-check", "send") {
		if send.settled = true; s.Healthcheck.Path() == "" {
			continue // it has no effect without httpchk
		}
		if probe, ok := sendAsProbe(send.words[2:], s.Healthcheck.Path()); !ok || s.Healthcheck.UnmarshalText([]byte(probe)) != nil {
			d.note(send.line, "not carried over: this http-check send, so the probe becomes %q; correct healthcheck", s.Healthcheck.Path())
		}
	}
}

func sendAsProbe(words []string, path string) (probe string, ok bool) {
	parts, headers := map[string]string{"meth": "OPTIONS", "uri": path, "ver": "HTTP/1.0"}, ""
	for len(words) >= 2 {
		switch {
		case words[0] == "hdr" && len(words) >= 3:
			headers, words = headers+`\r\n`+words[1]+`:\ `+words[2], words[3:]
		case parts[words[0]] != "":
			parts[words[0]], words = words[1], words[2:]
		default:
			return "", false
		}
	}
	return fmt.Sprintf("httpchk %s %s %s%s", parts["meth"], parts["uri"], parts["ver"], headers), len(words) == 0
}

func (d *draft) readServers(s *config.Service, back *section) {
	var shared []*directive
	s.Hosts = []config.Host{}
	for _, line := range slices.Concat(back.defaults.all("default-server"), back.directives) {
		if line.is("default-server") {
			shared, line.settled = append(shared, line), true
		} else if line.is("server") && len(line.words) >= 3 {
			line.settled = true
			d.addHost(s, line, shared)
		}
	}
	if len(s.Hosts) == 0 {
		return
	}
	// What all hosts have in common is said once.
	first := s.Hosts[0]
	samePort := !slices.ContainsFunc(s.Hosts, func(h config.Host) bool { return h.Port != first.Port })
	sameOptions := !slices.ContainsFunc(s.Hosts, func(h config.Host) bool { return h.Opts.String() != first.Opts.String() })
	for i := range s.Hosts {
		if samePort {
			s.BackendPort, s.Hosts[i].Port = first.Port, 0
		}
		if sameOptions {
			s.BackendOpts, s.Hosts[i].Opts = first.Opts, haproxy.ServerOptions{}
		}
	}
}

func (d *draft) addHost(s *config.Service, server *directive, shared []*directive) {
	addr, port, err := splitAddress(server.words[2])
	host := config.Host{Name: server.words[1], Port: cmp.Or(port, s.FrontendPort)}
	if err = cmp.Or(err, haproxy.ValidateName(host.Name)); err == nil {
		err = host.IP.UnmarshalText([]byte(addr.String()))
	}
	if err != nil {
		d.note(server.line, "not carried over: server %s: %v", yamlin.Quote(host.Name), err)
		return
	}
	for _, line := range append(slices.Clip(shared), server) {
		text := line.from(1)
		if line == server {
			text = line.from(3)
		}
		options, err := haproxy.SalvageServerOptions(text)
		if host.Opts = host.Opts.With(options); err != nil {
			d.note(line.line, "not carried over: %s", strings.ReplaceAll(err.Error(), "\n", "; "))
		}
	}
	if _, checked := host.Opts.Value("check"); !checked {
		d.note(server.line, "server %s had no check and gets one, since routes depend on it", host.Name)
	}
	s.Hosts = append(s.Hosts, host)
}
