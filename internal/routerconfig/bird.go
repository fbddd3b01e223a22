package routerconfig

import (
	"fmt"
	"strings"
)

// BIRD returns a whole bird.conf for BIRD 2.
func (r *Router) BIRD() (string, error) {
	if err := r.checkPasswords("BIRD", `"\`); err != nil {
		return "", err
	}
	var l lines
	l.add("# Sessions with routedlb's nodes; docs/routers.md has the sysctls.")
	l.add("# In a configuration that has these protocols already, keep yours, and add \"merge paths on\".")
	l.add("protocol device {}\nprotocol bfd {}")
	for _, family := range []string{"ipv4", "ipv6"} {
		l.add("protocol kernel { merge paths on; %s { export where source = RTS_BGP; }; }", family)
	}
	for _, family := range []string{"ipv4", "ipv6"} {
		l.add("\nfilter routedlb_%s {", family)
		if vips := r.family(family == "ipv6"); len(vips) > 0 {
			l.add("  if (65535, 0) ~ bgp_community then bgp_local_pref = 0; # a node that is being drained")
			l.add("  if net ~ %s then accept;", strings.ReplaceAll(fmt.Sprint(vips), " ", ", "))
		}
		l.add("  reject;\n}")
	}
	for _, p := range r.peers {
		l.add("\nprotocol bgp %s {\n  local as %d;", p.name, r.as)
		l.addIf(p.from.IsSingleIP(), "  neighbor %s as %d;", p.from.Addr(), p.as)
		l.addIf(!p.from.IsSingleIP(), "  neighbor range %s as %d;\n  dynamic name \"%s_\";", p.from, p.as, p.name)
		l.addIf(p.Multihop <= 1, "  direct;")
		l.addIf(p.Multihop > 1, "  multihop %d; # BIRD needs a route of its own to this node", p.Multihop)
		l.addIf(p.Password != "", "  password \"%s\";", string(p.Password))
		l.addIf(p.TTLSecurity, "  ttl security on;")
		l.addIf(p.BFD.Enabled, "  bfd { interval %d ms; multiplier %d; };", p.BFD.Interval.Milliseconds(), p.BFD.Multiplier)
		l.addIf(p.GracefulRestart > 0, "  graceful restart aware;")
		l.add("  passive on;\n  error wait time 1,2;")
		l.add("  ipv4 { import filter routedlb_ipv4; export none; extended next hop on; };")
		l.add("  ipv6 { import filter routedlb_ipv6; export none; };\n}")
	}
	return string(l.text), nil
}
