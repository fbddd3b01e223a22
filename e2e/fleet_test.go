package e2e

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/internal/lab"
)

var openShiftURLs = []string{
	"https://192.168.100.240:6443/", "https://192.168.100.240:22623/", "http://192.168.100.250/", "https://192.168.100.250/",
}

// startFleet gives every LB the same file and no --node, so each must find its own.
func startFleet(l *lab.Lab, config string) (agents []*lab.Agent) {
	for _, rack := range l.Racks {
		rack.Nodes.StartNodeStandIn(rack.IPv4(10))
	}
	for _, rack := range l.Racks {
		agents = append(agents, rack.LB.NewAgent(releaseBin, config).Start())
	}
	for _, a := range agents {
		a.Await("every service", func(s *api.Status) bool {
			for _, service := range s.Services {
				if service.HealthyBackends != len(l.Racks) {
					return false
				}
			}
			return s.Healthy
		})
	}
	return agents
}

func reachesThroughAll(t *testing.T, from *lab.Host, url string) {
	t.Helper()
	through := map[netip.Addr]bool{}
	for i := 0; len(through) < 3; i++ {
		if i == 200 {
			t.Fatalf("%s was reached only through %v", url, through)
		}
		through[ask(t, from, url).From] = true
	}
}

func TestPublishedFleetFile(t *testing.T) {
	config := readFile(t, sample(t, "lb/failure-domains-vars.yaml"))
	eachRouter(t, func(t *testing.T, kind lab.RouterKind) {
		l := lab.New(t, 11, 12, 13)
		router := l.StartRouter(lab.RouterOptions{Kind: kind, Password: "f00barZ"})
		for i, a := range startFleet(l, config) {
			if s := a.Status(); s.Node != fmt.Sprint("lb", i+1) || len(s.Services) != 4 || len(s.Services[0].Backends) != 33 {
				t.Errorf("agent %d runs node %q with %d services", i+1, s.Node, len(s.Services))
			}
		}
		router.AwaitNextHops(apiVIP, lb1, lb2, lb3)
		router.AwaitNextHops(ingressVIP, lb1, lb2, lb3)
		for _, url := range openShiftURLs {
			reachesThroughAll(t, l.Client, url)
		}
		refused(t, l.Client, "https://192.168.100.250:22623/")
	})
}

func TestRoleTestFile(t *testing.T) {
	config := readFile(t, sample(t, "lb/role-tests-vars.yml"))
	t.Parallel()
	l := lab.New(t, 10)
	router := l.StartRouter(lab.RouterOptions{Kind: lab.FRR, Password: "f00barZ"})
	startFleet(l, config)
	router.AwaitNextHops(apiVIP, l.Racks[0].IPv4(lab.LBHost))
	router.AwaitNextHops(ingressVIP, l.Racks[0].IPv4(lab.LBHost))
	for _, url := range openShiftURLs {
		ask(t, l.Client, url)
	}
}

func TestExampleFleetFile(t *testing.T) {
	config := readFile(t, "../configs/three-racks.yaml")
	eachRouter(t, func(t *testing.T, kind lab.RouterKind) {
		l := lab.New(t, 11, 12, 13)
		router := l.StartRouter(lab.RouterOptions{Kind: kind, Password: "change-me"})
		startFleet(l, config)
		router.AwaitNextHops(apiVIP, lb1, lb2, lb3)
		router.AwaitNextHops(ingressVIP, lb1, lb2, lb3)
		for _, url := range openShiftURLs {
			reachesThroughAll(t, l.Racks[0].Nodes, url)
		}
		reachesThroughAll(t, l.Client, openShiftURLs[0])
		refused(t, l.Client, openShiftURLs[1])
	})
}
