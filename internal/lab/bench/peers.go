package main

import (
	"fmt"
	"net/netip"
	"os"
	"syscall"

	"github.com/routedlb/routedlb/internal/lab"
)

var probe = fmt.Sprintf("curl -fs --noproxy 127.0.0.1 -o /dev/null -m %.2f %s", stallTimeout.Seconds(), monitorURL)

// exaBGP is ExaBGP's own health checker, polling as fast as it usefully can.
type exaBGP struct {
	plainHAProxy
	daemon *lab.Process
}

func (c *exaBGP) start() {
	script := c.WriteFile("exabgp-check", fmt.Sprintf("#!/bin/sh\nexec /usr/bin/python3 -m exabgp healthcheck --no-syslog --no-ip-setup --ip %s "+
		"--interval 0.1 --fast-interval 0.1 --rise 1 --fall 1 --withdraw-on-down --cmd '%s'\n", c.vip, probe))
	if err := os.Chmod(script, 0o755); err != nil {
		c.T.Fatalf("%v", err)
	}
	file := c.WriteFile("exabgp.conf", fmt.Sprintf(`process check { run %s; encoder text; }
neighbor %s {
  router-id %s;
  local-address %[3]s;
  local-as %d;
  peer-as %d;
  hold-time 3;
  family { ipv4 unicast; }
  api { processes [ check ]; }
}
`, script, c.rack.IPv4(lab.RouterHost), c.rack.IPv4(lab.LBHost), lab.LBAS, lab.RouterAS))
	c.revive()
	c.daemon = c.rack.LB.Start([]string{"exabgp_daemon_user=root", "exabgp_daemon_drop=false", "exabgp_api_cli=false", "exabgp_log_level=ERR"}, "exabgp", file)
}

func (c *exaBGP) stop() { c.killAll() }

// frrPoll is FRR with BFD, announcing an address that a shell loop adds and removes.
type frrPoll struct {
	plainHAProxy
	daemon *lab.Router
}

func (c *frrPoll) start() {
	c.revive()
	c.rack.LB.Start(nil, "sh", "-c", fmt.Sprintf(`held=
while :; do
  if %s; then [ "$held" ] || { ip address add %s/32 dev lo; held=1; }
  else [ -z "$held" ] || { ip address del %[2]s/32 dev lo; held=; }
  fi
  sleep 0.1
done`, probe, c.vip))
	if c.daemon != nil {
		c.daemon.Start()
		return
	}
	c.daemon = c.StartRouter(lab.RouterOptions{
		Kind: lab.FRR, Host: c.rack.LB, AS: lab.LBAS, PeerAS: lab.RouterAS, BFD: bfdInterval,
		Peers: []netip.Addr{c.rack.IPv4(lab.RouterHost)}, PeerLines: []string{"neighbor PEER timers connect 1"},
		Lines: []string{
			"address-family ipv4 unicast", "redistribute connected route-map vip", "exit-address-family", "exit",
			fmt.Sprintf("ip prefix-list vip permit %s/32", c.vip), "route-map vip permit 1", "match ip address prefix-list vip",
		},
	})
}

func (c *frrPoll) stop() {
	// A Cease, so that the router does not keep the route.
	for _, pid := range c.rack.LB.PIDs("bgpd") {
		_ = syscall.Kill(pid, syscall.SIGTERM) // killAll follows
	}
	c.router.AwaitNextHops(c.vip)
	c.killAll()
	c.rack.LB.IP("address flush dev lo scope global")
}
