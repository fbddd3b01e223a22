package lab

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
)

func (r *Router) startFRR() {
	r.lab.T.Helper()
	o := r.options
	r.lab.WriteFile(o.Host.Name+"/vtysh.conf", "")
	for _, daemon := range []string{"zebra", "bfdd", "bgpd"} {
		command := []string{
			daemon, "-f", "/dev/null", "-z", r.path("zserv.api"), "--vty_socket", r.dir, "-P", "0",
			"-i", r.path(daemon + ".pid"), "--log", "stdout", "--log-level", "info",
		}
		if daemon == "bfdd" {
			command = append(command, "--bfdctl", r.path("bfdd.sock"))
		}
		socket := r.path(daemon + ".vty")
		os.Remove(socket)
		r.daemons = append(r.daemons, o.Host.Start(nil, command...))
		r.lab.Await(daemon, func() error {
			_, err := os.Stat(socket)
			return err
		})
	}
	_, err := r.vtysh("-f", r.lab.WriteFile(o.Host.Name+"/frr.conf", cmp.Or(o.Config, r.frrConfig())))
	r.lab.must(err)
}

func (r *Router) vtysh(args ...string) (string, error) {
	return r.options.Host.Try("", slices.Concat([]string{"vtysh", "--vty_socket", r.dir, "--config_dir", r.dir}, args)...)
}

func (r *Router) frrConfig() string {
	o := r.options
	var lines []string
	if ms := o.BFD.Milliseconds(); ms != 0 {
		lines = append(lines, "bfd", "profile lab", fmt.Sprint("transmit-interval ", ms), fmt.Sprint("receive-interval ", ms), "exit", "exit")
	}
	lines = append(lines, fmt.Sprint("router bgp ", o.AS), fmt.Sprint("bgp router-id ", r.id()),
		"no bgp ebgp-requires-policy", "no bgp network import-check", "bgp log-neighbor-changes")
	add := func(peer string, own ...string) {
		if o.Password != "" {
			own = append(own, "neighbor PEER password "+o.Password)
		}
		if o.BFD != 0 {
			own = append(own, "neighbor PEER bfd", "neighbor PEER bfd profile lab")
		}
		own = slices.Concat(own, o.PeerLines, []string{"address-family ipv6 unicast", "neighbor PEER activate", "exit-address-family"})
		lines = append(lines, strings.ReplaceAll(strings.Join(own, "\n"), "PEER", peer))
	}
	if o.Unnumbered != "" {
		add(o.Unnumbered, fmt.Sprint("neighbor PEER interface remote-as ", o.PeerAS))
	}
	for _, peer := range o.Peers {
		own := []string{fmt.Sprint("neighbor PEER remote-as ", o.PeerAS)}
		if peer.Zone() != "" {
			own = append(own, "neighbor PEER interface "+peer.Zone())
		}
		add(peer.WithZone("").String(), own...)
	}
	if o.Announce.IsValid() {
		lines = append(lines, "address-family ipv4 unicast", fmt.Sprint("network ", o.Announce), "exit-address-family")
	}
	return strings.Join(slices.Concat(lines, o.Lines), "\n") + "\n"
}
