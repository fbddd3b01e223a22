package e2e

import (
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/internal/lab"
)

// appliance is a machine that runs the package.
type appliance struct {
	*rig
	*lab.Machine
}

func (a appliance) show(unit, property string) string {
	return a.Shell("systemctl show --value -p " + property + " " + unit)
}

func (a appliance) signalAgent(signal string) (replaced func()) {
	before := a.Agent().Status().StartedAt
	a.Shell("systemctl kill --kill-whom=main -s " + signal + " routedlb")
	return func() {
		a.awaitServing(a.awaitAgentAfter(before))
	}
}

func (a appliance) awaitAgentAfter(before time.Time) *lab.Agent {
	a.Agent().Await("a new agent", func(s *api.Status) bool { return s.StartedAt.After(before) && s.Ready })
	return a.Agent()
}

// kernelState is all that the agent changes in the kernel.
func (a appliance) kernelState() string {
	return a.Shell("ip -br address show lo; ip rule; ip -6 rule; ip route show table all; sysctl net.ipv4.conf.all.arp_ignore net.ipv4.conf.all.arp_announce")
}

// withdrawsFirst requires that the route is gone while HAProxy still serves on the node's own address.
func (a appliance) withdrawsFirst(stop func()) {
	a.t.Helper()
	var routeAtFailure atomic.Bool
	load := a.Client.StartCalls(func() error {
		_, err := a.Client.Ask("http://192.168.11.2:6443/")
		if err != nil && a.router.Table()[apiVIP] != nil {
			routeAtFailure.Store(true)
		}
		return err
	}, 2)
	a.awaitMore(load)
	stop()
	a.router.AwaitNextHops(apiVIP)
	load.Stop()
	if routeAtFailure.Load() {
		a.t.Error("HAProxy stopped before the route was gone")
	}
}

// Not parallel: it boots a machine and runs Ansible. The steps build on each other.
func TestLifeOfThePackage(t *testing.T) {
	l := lab.New(t, 11)
	r := &rig{Lab: l, t: t, rack: l.Racks[0], router: l.StartRouter(lab.RouterOptions{Kind: lab.BIRD})}
	r.m0, r.m1, r.w0 = r.standIn(10, 7000), r.standIn(11, 7000), r.standIn(12, 7000)
	a := appliance{r, bootStandIn(t, l, r.rack.LB, "ssh")}
	const distribution = "systemctl show -p MainPID,ActiveState,UnitFileState haproxy; cat /etc/haproxy/haproxy.cfg"
	pristine, theirs := a.kernelState(), a.Shell(distribution)
	// Without BFD, and with this restart time, only the agent can take its routes away.
	config := edit(t, routed, "300ms", "1s") + "    graceful_restart: 10m\n    hold_time: 10m\n" + apiService + webService
	mustRunPlaybook(t, l, config)
	r.awaitServing(a.Agent())
	ask(t, r.Client, webURL)

	t.Log("it runs confined")
	rating := regexp.MustCompile(`routedlb.service: ([0-9.]+)`).FindStringSubmatch(a.Shell("systemd-analyze security routedlb"))
	if exposure, _ := strconv.ParseFloat(rating[1], 64); exposure > 2.5 {
		t.Errorf("the exposure is %v", exposure)
	}
	if complaints := a.Shell("systemd-analyze verify --man=no /usr/lib/systemd/system/routedlb*"); complaints != "" {
		t.Error(complaints)
	}
	for unit, capabilities := range map[string]string{"routedlb": "0000000000003400", "routedlb-haproxy": "0000000000000400"} {
		contains(t, a.Shell("cat /proc/"+a.show(unit, "MainPID")+"/status"), "CapEff:\t"+capabilities, "Uid:\t"+a.Shell("id -u routedlb"), "NoNewPrivs:\t1")
	}

	t.Log("a reload, restarts, an upgrade and a crash change no route and cut no connection")
	end, stream := r.steady(apiURL), r.Client.OpenStream(apiPort)
	config += "    max_connections: 77\n"
	a.WriteFile("/etc/routedlb/config.yaml", config)
	a.Shell("systemctl reload routedlb")
	contains(t, tellHAProxy(t, a.Agent(), "show stat -1 1 -1 typed"), ".slim.1:CLP:u32:77")
	for range 3 {
		before := a.Agent().Status().StartedAt
		a.Shell("systemctl restart routedlb")
		r.awaitServing(a.awaitAgentAfter(before))
	}
	a.WriteFile("/var/cache/newer.deb", readFile(t, built(t, "newer/dist", ownDeb)))
	a.Shell("dpkg -i /var/cache/newer.deb")
	if version := a.Agent().Status().Version; !strings.HasSuffix(version, "+newer") || a.Shell("cat /etc/routedlb/config.yaml") != strings.TrimSpace(config) {
		t.Errorf("version %s runs, or the file was replaced", version)
	}
	a.Shell("mv /etc/routedlb/config.yaml /; dpkg -i /var/cache/newer.deb; mv /config.yaml /etc/routedlb/")
	a.signalAgent("KILL")()
	end()

	t.Log("a frozen agent loses its routes, and is replaced")
	since := time.Now()
	a.signalAgent("STOP")()
	r.router.AwaitChange(since, func(c lab.RouteChange) bool { return c.Destination == apiVIP && c.NextHops == nil })

	t.Log("an agent that cannot start loses its routes, and comes back when it can")
	a.WriteFile("/etc/routedlb/lbagent.env", "OPTIONS=--haproxy-binary /absent\n")
	replaced := a.signalAgent("KILL")
	r.router.AwaitNextHops(apiVIP)
	a.WriteFile("/etc/routedlb/lbagent.env", "")
	replaced()
	if err := stream.Ping(); err != nil {
		t.Errorf("HAProxy did not outlive the agents: %v", err)
	}

	t.Log("a killed or frozen HAProxy loses the routes, and is replaced")
	for _, fault := range []string{"kill -KILL $worker", "kill -KILL $master", "kill -STOP $worker", "kill -STOP $master $worker", "systemctl stop routedlb-haproxy.service"} {
		since, worker := time.Now(), a.Agent().Status().HAProxy.PID
		a.Shell("worker=" + strconv.Itoa(worker) + " master=" + a.show("routedlb-haproxy", "MainPID") + "; " + fault)
		r.router.AwaitChange(since, func(c lab.RouteChange) bool { return c.Destination == apiVIP && c.NextHops == nil })
		a.Agent().Await("a new HAProxy after "+fault, func(s *api.Status) bool { return s.Healthy && s.HAProxy.PID != worker })
		r.awaitServing(a.Agent())
		ask(t, r.Client, apiURL)
	}

	t.Log("a stop withdraws first, and leaves nothing")
	a.withdrawsFirst(func() { a.Shell("systemctl stop routedlb") })
	if left := a.kernelState(); left != pristine || a.Shell(distribution) != theirs {
		t.Errorf("the kernel has:\n%s\nand had:\n%s", left, pristine)
	}
	// routedlb-clean.service stops just after.
	r.Await("no process", func() error { _, err := a.TryShell("! pgrep -au routedlb"); return err })
	a.Shell("systemctl start routedlb")
	r.awaitServing(a.Agent())

	t.Log("so does one that finds no agent running")
	for _, gap := range []string{"systemctl --no-block restart routedlb", "systemctl kill -s KILL --kill-whom=main routedlb"} {
		a.Shell(gap + "; systemctl stop routedlb")
		r.router.AwaitNextHops(apiVIP)
		r.Await("a clean kernel", func() error { return expect(a.kernelState() == pristine, "it has:\n%s", a.kernelState()) })
		a.Shell("systemctl start routedlb")
		r.awaitServing(a.Agent())
	}

	t.Log("a restart without a neighbour withdraws from it, and what root writes by hand does no harm")
	a.WriteFile("/etc/routedlb/config.yaml", apiService)
	a.Shell("systemctl restart routedlb")
	r.router.AwaitNextHops(apiVIP)
	a.WriteFile("/etc/routedlb/config.yaml", config)
	a.Shell(`systemctl stop routedlb routedlb-clean; lbagent 2>/dev/null & until lbctl status >/dev/null 2>&1; do sleep 0.1; done
		kill $!; wait; systemctl start routedlb`)
	r.awaitServing(a.Agent())

	t.Log("a shutdown withdraws first, and after it the last good config serves in place of a broken file")
	a.WriteFile("/etc/routedlb/config.yaml", "services: [\n")
	if out, err := a.TryShell("systemctl reload routedlb"); err == nil {
		t.Errorf("a broken file was reloaded: %s", out)
	}
	a.withdrawsFirst(a.PowerOff)
	a.Boot()
	r.router.AwaitNextHops(apiVIP, lb1)
	ask(t, r.Client, apiURL)
	a.Agent().Await("the last good config", func(s *api.Status) bool { return s.Config.LastGood })

	t.Log("a removal takes all away, even what a dead agent left")
	a.WriteFile("/etc/routedlb/lbagent.env", "OPTIONS=--haproxy-binary /absent\n")
	a.signalAgent("KILL")
	a.Shell("dpkg --remove routedlb")
	r.router.AwaitNextHops(apiVIP)
	if left := a.kernelState(); left != pristine || a.Shell("pgrep -u routedlb || true") != "" {
		t.Errorf("the kernel has:\n%s\nand had:\n%s", left, pristine)
	}
	a.Shell("test -s /etc/routedlb/config.yaml; dpkg --purge routedlb; test ! -e /etc/routedlb; test ! -e /var/lib/routedlb; test ! -e /run/routedlb")
}

// The README's commands, on a machine that runs what a CentOS server does.
func TestFirstInstallBesideFirewalldAndNetworkManager(t *testing.T) {
	l := lab.New(t, 11)
	r := &rig{Lab: l, t: t, rack: l.Racks[0], router: l.StartRouter(lab.RouterOptions{Kind: lab.BIRD, BFD: routerBFD})}
	r.rack.Nodes.StartNodeStandIn(r.rack.IPv4(10))
	a := appliance{r, bootStandIn(t, l, r.rack.LB, "firewalld", "NetworkManager")}
	r.Await("firewalld", func() error { _, err := a.TryShell("firewall-cmd --state"); return err })
	stateOfLo := func() string { return a.Shell("nmcli -g GENERAL.STATE device show lo") }
	r.Await("NetworkManager to take lo", func() error { return expect(strings.Contains(stateOfLo(), "connected"), "it is %s", stateOfLo()) })

	a.WriteFile("/routedlb_1_amd64.deb", readFile(t, built(t, "dist", ownDeb)))
	a.WriteFile("/usr/local/bin/uncomment", "#!/bin/sh\nsed -i '/^services/d; s/^#\\([a-z]\\|  \\)/\\1/' \"$1\"\n")
	_, commands, _ := strings.Cut(readFile(t, "../README.md"), "```sh\nsudo dnf install")
	commands, _, _ = strings.Cut(commands, "\n```")
	lines := strings.Split(commands, "\n")
	if len(lines) > 5 {
		t.Errorf("the README needs %d commands", len(lines))
	}
	_, install, _ := strings.Cut(lines[0], "# or: ")
	a.Shell("cd /; export EDITOR=uncomment; " + install + " -y\n" + strings.Join(lines[1:len(lines)-1], "\n"))
	r.awaitServing(a.Agent())
	contains(t, a.Shell(lines[len(lines)-1]), "serving 1 of 1 VIP")
	r.awaitBFD(a.Agent())
	const secureURL = "https://192.168.100.240:6443/"
	a.Shell("firewall-cmd --reload")
	ask(t, r.Client, secureURL)
	if status, _, err := r.Client.Get("http://192.168.11.2:9179/readyz"); status != 200 {
		t.Errorf("the metrics port gave %d, %v", status, err)
	}
	refused(t, r.Client, "http://192.168.11.2:8404/stats")
	contains(t, a.Shell("lbctl firewall --open -o json"), `"changed": false`)
	if findings, _ := a.TryShell("lbctl doctor"); strings.Contains(findings, "no rule accepts") {
		t.Error(findings)
	}

	end := r.steady(secureURL)
	a.Shell("systemctl restart routedlb")
	r.awaitBFD(a.Agent())
	contains(t, stateOfLo(), "unmanaged")
	a.Shell("systemctl restart NetworkManager; nm-online -qs; nmcli connection add type loopback con-name own ifname lo; ! nmcli -w 5 connection up own")
	end()
	for kind, count := range a.Agent().Status().Repairs {
		if count > 0 {
			t.Errorf("NetworkManager changed a %s", kind)
		}
	}

	a.Shell("dpkg --remove routedlb")
	r.router.AwaitNextHops(apiVIP)
	a.Shell("firewall-cmd --check-config; firewall-cmd --reload")
}
