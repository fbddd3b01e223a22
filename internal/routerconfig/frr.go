package routerconfig

// FRR returns commands for `vtysh -f`, or for frr.conf.
func (r *Router) FRR() (string, error) {
	if err := r.checkPasswords("FRR", " ?|"); err != nil {
		return "", err
	}
	var l lines
	l.add("! Sessions with routedlb's nodes. Needs bgpd and bfdd; docs/routers.md has the sysctls.")
	for _, family := range []string{"ip", "ipv6"} {
		for _, vip := range r.family(family == "ipv6") {
			l.add("%s prefix-list routedlb-vips permit %s", family, vip)
		}
		if len(r.family(family == "ipv6")) == 0 {
			l.add("route-map routedlb-%s deny 10\nexit", family)
		} else {
			l.add("route-map routedlb-%[1]s permit 10\n match %[1]s address prefix-list routedlb-vips\nexit", family)
		}
	}
	l.add("route-map routedlb-nothing deny 10\nexit\nbfd")
	for _, p := range r.peers {
		l.addIf(p.BFD.Enabled, " profile %s\n  transmit-interval %d\n  receive-interval %[2]d\n  detect-multiplier %d\n exit",
			p.name, p.BFD.Interval.Milliseconds(), max(p.BFD.Multiplier, 2))
	}
	l.add("exit\nrouter bgp %d\n bgp bestpath as-path multipath-relax", r.as)
	for _, p := range r.peers {
		r.frrPeer(&l, p)
	}
	for _, family := range [][2]string{{"ipv4", "ip"}, {"ipv6", "ipv6"}} {
		l.add(" address-family %s unicast\n  maximum-paths 64\n  maximum-paths ibgp 64", family[0])
		for _, p := range r.peers {
			l.add("  neighbor %[1]s route-map routedlb-%[2]s in\n  neighbor %[1]s route-map routedlb-nothing out\n  neighbor %[1]s activate", p.frrName(), family[1])
		}
		l.add(" exit-address-family")
	}
	l.add("exit")
	return string(l.text), nil
}

func (p peer) frrName() string {
	if p.from.IsSingleIP() {
		return p.from.Addr().String()
	}
	return p.name
}

func (r *Router) frrPeer(l *lines, p peer) {
	name := p.frrName()
	l.addIf(!p.from.IsSingleIP(), " neighbor %s peer-group", name)
	l.add(" neighbor %s remote-as %d", name, p.as)
	l.addIf(p.Password != "", " neighbor %s password %s", name, string(p.Password))
	l.addIf(p.TTLSecurity, " neighbor %s ttl-security hops %d", name, max(p.Multihop, 1))
	l.addIf(!p.TTLSecurity && p.Multihop > 1 && p.as != r.as, " neighbor %s ebgp-multihop %d", name, p.Multihop)
	l.addIf(p.BFD.Enabled, " neighbor %[1]s bfd\n neighbor %[1]s bfd profile %[2]s", name, p.name)
	l.addIf(p.GracefulRestart > 0 && p.from.IsSingleIP(), " neighbor %s graceful-restart-helper", name)
	l.addIf(!p.from.IsSingleIP(), " bgp listen range %s peer-group %s", p.from, name)
}
