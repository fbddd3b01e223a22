package lab

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

func (r *Router) startBIRD() {
	r.lab.T.Helper()
	o := r.options
	var c strings.Builder
	fmt.Fprintf(&c, "log stderr all;\nrouter id %s;\nprotocol device {}\nprotocol direct { ipv4; ipv6; }\n", r.id())
	if o.BFD != 0 {
		fmt.Fprintf(&c, "protocol bfd { interface \"*\" { interval %d ms; multiplier 3; }; }\n", o.BFD.Milliseconds())
		o.PeerLines = append(slices.Clip(o.PeerLines), "bfd on;")
	}
	for _, family := range []string{"ipv4", "ipv6"} {
		fmt.Fprintf(&c, "protocol kernel { merge paths on; %s { export where source = RTS_BGP; }; }\n", family)
	}
	if o.Announce.IsValid() {
		fmt.Fprintf(&c, "protocol static { ipv4; route %s blackhole; }\n", o.Announce)
	}
	for i, peer := range o.Peers {
		fmt.Fprintf(&c, "protocol bgp lb%d {\n  local as %d;\n  neighbor %s as %d;\n", i+1, o.AS, peer.WithZone(""), o.PeerAS)
		if peer.Zone() != "" {
			fmt.Fprintf(&c, "  interface %q;\n", peer.Zone())
		}
		if o.Password != "" {
			fmt.Fprintf(&c, "  password %q;\n", o.Password)
		}
		// Without "error wait time", BIRD refuses the neighbour for a minute after any failure.
		c.WriteString("  direct;\n  error wait time 1,2;\n  connect delay time 1;\n  connect retry time 1;\n")
		c.WriteString("  ipv4 { import all; export where source = RTS_STATIC; extended next hop on; };\n")
		c.WriteString("  ipv6 { import all; export none; };\n")
		fmt.Fprintf(&c, "  %s\n}\n", strings.Join(o.PeerLines, "\n  "))
	}
	text := cmp.Or(o.Config, c.String()+strings.Join(o.Lines, "\n")+"\n")
	file := r.lab.WriteFile(o.Host.Name+"/bird.conf", text)
	r.daemons = append(r.daemons, o.Host.Start(nil, "bird", "-f", "-c", file, "-s", r.path("bird.sock")))
}
