package main

import (
	"fmt"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/internal/lab"
)

const (
	configFile = "configs/three-racks.yaml"
	apiURL     = "https://192.168.100.240:6443/"
)

var (
	apiVIP     = netip.MustParseAddr("192.168.100.240")
	ingressVIP = netip.MustParseAddr("192.168.100.250")
)

type demo struct {
	*lab.Lab
	router *lab.Router
	agents []*lab.Agent
	nodes  []lab.NodeStandIn
	lbs    []netip.Addr
}

func say(format string, args ...any) { fmt.Printf("\n== "+format+"\n", args...) }

func indent(text string) {
	for line := range strings.Lines(text) {
		fmt.Println(strings.TrimRight("   "+line, " \n"))
	}
}

func show(p *lab.Program, kind lab.RouterKind, bin string, keep bool) {
	config, err := os.ReadFile(configFile)
	if err != nil {
		p.Fatalf("%v; run the demo with `make demo`, from the top of the repository", err)
	}
	say("Three racks in network namespaces, with %s as their router", strings.ToUpper(string(kind)))
	indent("Each rack has a load balancer, and a stand-in for an OpenShift node.")
	d := &demo{Lab: lab.New(p, 11, 12, 13)}
	d.router = d.StartRouter(lab.RouterOptions{Kind: kind, Password: "change-me", BFD: 300 * time.Millisecond})
	for _, rack := range d.Racks {
		d.nodes = append(d.nodes, rack.Nodes.StartNodeStandIn(rack.IPv4(10)))
		d.agents = append(d.agents, rack.LB.NewAgent(bin, string(config)))
		d.lbs = append(d.lbs, rack.IPv4(lab.LBHost))
	}
	d.routesAppear()
	d.rackFails()
	d.ingressFails()
	d.allRecover()
	if keep {
		d.explore()
	}
}

func (d *demo) routesAppear() {
	say("An agent starts on each, all with %s. Routes appear", configFile)
	for _, a := range d.agents {
		a.Start()
	}
	d.awaitBackends(d.agents, 3)
	for _, a := range d.agents {
		a.Await("BFD", func(s *api.Status) bool { return s.Neighbors[0].BFDIntervalMS == 300 })
	}
	d.showRoutes(d.lbs, d.lbs)
	say("Traffic spreads")
	d.showTraffic()
	d.showStatus(0)
}

func (d *demo) rackFails() {
	say("Rack 2 loses its uplink, without a sign to the router")
	rack, start := d.Racks[1], time.Now()
	d.Unplug(d.Router, rack)
	rest := []netip.Addr{d.lbs[0], d.lbs[2]}
	d.router.AwaitNextHops(apiVIP, rest...)
	indent(fmt.Sprintf("BFD told the router, which dropped lb2 after %.1f s.", time.Since(start).Seconds()))
	d.showRoutes(rest, rest)
	d.awaitBackends([]*lab.Agent{d.agents[0], d.agents[2]}, 2)
	say("Traffic moves")
	d.showTraffic()
	d.agents[1].Await("the cause", func(s *api.Status) bool { return s.Neighbors[0].LastError != "" })
	d.showStatus(1)
}

func (d *demo) ingressFails() {
	say("The ingress routers stop in the other racks. Only their VIP is withdrawn")
	d.nodes[0][1936].Stop()
	d.nodes[2][1936].Stop()
	d.showRoutes([]netip.Addr{d.lbs[0], d.lbs[2]}, nil)
	d.showStatus(0)
}

func (d *demo) allRecover() {
	say("Both faults are mended. Nobody touches the load balancers")
	d.nodes[0][1936].Start()
	d.nodes[2][1936].Start()
	d.Replug(d.Router, d.Racks[1])
	d.awaitBackends(d.agents, 3)
	d.showRoutes(d.lbs, d.lbs)
	d.showTraffic()
}

func (d *demo) explore() {
	say("The lab stays up until Ctrl-C. In another terminal, try:")
	a := d.agents[0]
	indent(strings.NewReplacer("ENTER", "sudo "+enterScript, "RUN", a.RunDir).Replace(
		"ENTER client curl -sk " + apiURL + "\nENTER router ip route\nENTER lb1 bin/lbctl --run-dir RUN status\n" +
			"ENTER lb1   # a shell; its LB file is " + a.ConfigPath))
	select {}
}

func (d *demo) awaitBackends(agents []*lab.Agent, n int) {
	for _, a := range agents {
		a.Await("the backends' health", func(s *api.Status) bool {
			for _, service := range s.Services {
				if service.HealthyBackends != n {
					return false
				}
			}
			return true
		})
	}
}

func (d *demo) showRoutes(toAPI, toIngress []netip.Addr) {
	d.router.AwaitNextHops(apiVIP, toAPI...)
	d.router.AwaitNextHops(ingressVIP, toIngress...)
	indent("router$ ip route show root 192.168.100.0/24\n" + d.Router.Run("ip", "route", "show", "root", "192.168.100.0/24"))
}

func (d *demo) showTraffic() {
	const requests = 90
	through, failed := map[netip.Addr]int{}, 0
	for range requests {
		answer, err := d.Client.Ask(apiURL)
		if through[answer.From]++; err != nil {
			failed++
			d.T.Errorf("%v", err)
		}
	}
	indent(fmt.Sprintf("%d requests from the client to %s, of which %d failed:", requests, apiURL, failed))
	for i, lb := range d.lbs {
		indent(fmt.Sprintf("  through lb%d  %2d  %s", i+1, through[lb], strings.Repeat("#", through[lb])))
	}
}

func (d *demo) showStatus(i int) {
	indent(fmt.Sprintf("\nlb%d$ lbctl status\n%s", i+1, d.agents[i].Ctl("status").Stdout))
}
