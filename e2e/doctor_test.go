package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/routedlb/routedlb/internal/lab"
)

// doctor runs on the LB, and returns its words with single blanks between them.
func doctor(a *lab.Agent, args ...string) (out string, healthy bool) {
	command := append([]string{"prlimit", "--nofile=4096", filepath.Join(releaseBin, "lbctl"), "--run-dir", a.RunDir, "doctor"}, args...)
	out, err := a.Host.Try("", command...)
	return strings.Join(strings.Fields(out), " "), err == nil
}

func TestDoctorWithoutAnAgent(t *testing.T) {
	r := newBareRig(t)
	lb, a := r.rack.LB, r.agent(routed+edit(t, dualStack(t), "6443", "40000")+webService)
	lb.Listen(":80")
	lb.Listen(":2222")
	lb.Listen("127.0.0.1:2223")
	lb.Sysctl("net.ipv6.conf.lo.disable_ipv6", "1")
	lb.Firewall(`add table inet t; add chain inet t in { type filter hook input priority 0; tcp dport { 80, 443 } accept; reject; }
		add chain inet t out { type filter hook output priority 0; tcp dport 170-180 drop; }`)
	out, healthy := doctor(a, "--config", a.ConfigPath, "--haproxy-binary", "/nowhere")
	contains(t, out, "no agent is running", "fail HAProxy HAProxy is not installed", "fail ports port 80 is in use by", "answers on port 2222 of the VIPs",
		"disable_ipv6=0", "port 40000 is among those of outgoing", "no rule accepts 40000/tcp", "no rule accepts 3784/udp",
		"a rule may block 179/tcp", "4096 open files allow")
	if healthy || strings.Contains(out, "2223") || strings.Contains(out, "80/tcp") || strings.Count(out, "port 80 is") != 1 {
		t.Errorf("got %s", out)
	}
}

func TestDoctorWithAnAgent(t *testing.T) {
	r := newRig(t)
	a := r.serve("max_connections: 100" + standard)
	out, healthy := doctor(a)
	if contains(t, out, "warn BFD 192.168.11.1: the router does not answer", "ok neighbors"); !healthy || strings.Count(out, "warn") != 1 {
		t.Errorf("got %s", out)
	}
	r.router.Kill()
	r.Await("the neighbor's fault", func() error {
		out, healthy := doctor(a)
		return expect(!healthy && strings.Contains(out, "fail neighbors 192.168.11.1: connection refused"), "%s", out)
	})
}
