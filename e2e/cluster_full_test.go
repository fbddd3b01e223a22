//go:build full

package e2e

import (
	"fmt"
	"testing"

	"github.com/routedlb/routedlb/cluster"
	"github.com/routedlb/routedlb/internal/lab"
)

// These run one at a time: emulation takes both cores.

func TestClusterInThreeDomains(t *testing.T) {
	c := newInstallation(t, 3, 2, 1)
	c.applyThroughMishaps()
	c.checkWhatWasBuilt()
	c.checkLaterApplies()

	t.Log("with one load balancer powered off the API answers, and apply brings it back")
	routes := c.host.WatchRoutes()
	c.host.Shell("virsh destroy ocp-loadbalancer-00")
	routes.AwaitNextHops(apiVIP, lb2, lb3)
	for range 20 {
		if status, _, err := c.Client.Get("https://192.168.100.240:6443/readyz"); status != 200 {
			t.Fatalf("got %d, %v", status, err)
		}
	}
	contains(t, c.ssh("master-00", "nc -w 20 api-int.ocp.example.test 6443 < /dev/null && echo connected"), "connected")
	contains(t, c.fails("status"), "loadbalancer-00 is off")
	c.ok("apply")
	c.awaitHealthy()
	c.checkDestroy()
}

func TestDestroyAfterAKillInTheLaterPhases(t *testing.T) {
	for _, phase := range []string{"[5/8]", "[6/8]", "[7/8]", "[8/8]"} {
		t.Run(phase[1:2], func(t *testing.T) {
			t.Parallel()
			c := newInstallation(t, 1, 0, 0)
			c.host.ResolveBy(gateway)
			c.kill(c.until(phase, "apply"))
			c.ok("destroy", "--yes")
			c.ok("destroy", "--yes")
			c.leftNothing(c.before)
		})
	}
}

// It is compact, too: the masters serve ingress.
func TestClusterOnTwoLibvirtHosts(t *testing.T) {
	s := newSite(t)
	s.openShift.ServeNodeImage()
	s.openShift.StartKubernetes()
	s.host.WriteFile("cluster.yaml", s.file)
	s.ok("render", "--out", "rendered")
	s.Router.Start(nil, "dnsmasq", "--keep-in-foreground", "--conf-file="+s.path("rendered/site-records.conf"), "--no-resolv", "--no-hosts", "--user=root",
		"--pid-file=", "--leasefile-ro")
	s.host.ResolveBy(gateway)
	router := s.StartRouter(lab.RouterOptions{Kind: lab.FRR, Password: sitePassword})

	s.ok("apply")
	router.AwaitNextHops(apiVIP, lb1, lb2)
	router.AwaitNextHops(ingressVIP, lb1, lb2)
	if _, body, err := s.Client.Get("http://192.168.100.250/"); fmt.Sprintf("%.18s", body) != "ingress on master-" {
		t.Errorf("got %q, %v", body, err)
	}
	contains(t, s.hosts[1].Shell("virsh list --name"), "ocp-loadbalancer-01", "ocp-master-01")
	t.Log("no KVM host filters here, so the load balancers keep 22623 to the cluster")
	refused(t, s.Client, "https://192.168.100.240:22623/config/master")
	s.Await("health", func() error {
		status := fromJSON[cluster.Status](t, s.try("", "status", "-o", "json").Stdout)
		return expect(status.Healthy && status.RouterPID == 0, "%+v", status)
	})
	s.destroy()
}
