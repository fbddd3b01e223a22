package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/routedlb/routedlb/agent/config"
	"github.com/routedlb/routedlb/internal/sockets"
)

func readValue(path string) string {
	value, _ := os.ReadFile(path)
	return strings.TrimSpace(string(value))
}

// ports returns every port that HAProxy binds for the node.
func (e *examination) ports() []uint16 {
	var ports []uint16
	if e.node.Stats {
		ports = append(ports, e.node.StatsPort)
	}
	for i := range e.node.Services {
		ports = append(ports, e.node.Services[i].FrontendPort, e.node.Services[i].MonitorPort)
	}
	slices.Sort(ports)
	return slices.DeleteFunc(slices.Compact(ports), func(port uint16) bool { return port == 0 })
}

// checkPorts leaves it to the agent, if there is one: it tries each port before it uses it.
func (e *examination) checkPorts(report reporter) {
	if e.status != nil && !e.status.Config.LastGood && e.status.HAProxy.Up {
		return
	} else if e.status != nil {
		report(OK, "any that is busy is named by the agent, above")
		return
	}
	for _, l := range e.node.HAProxy().Listeners() {
		if err := sockets.TryBind(l, false); err != nil {
			report(Fail, "%v", sockets.ExplainBind(l.Port(), err))
		}
	}
	e.findings = slices.Compact(e.findings)
}

// checkListeners finds what a VIP exposes by the way, as it does sshd.
func (e *examination) checkListeners(report reporter) {
	listening, err := sockets.Listening()
	if err != nil {
		report(Warn, "%v; look with `ss -ltnp`", err)
	}
	vips, ours, foreign := e.node.VIPs(), e.ports(), map[uint16]bool{}
	for _, s := range listening {
		addr := s.Local.Addr()
		onVIP := slices.Contains(vips, addr) || addr.IsUnspecified() && len(vips) > 0 && (addr.Is6() || slices.ContainsFunc(vips, netip.Addr.Is4))
		if onVIP && !slices.Contains(ours, s.Local.Port()) {
			foreign[s.Local.Port()] = true
		}
	}
	for _, port := range slices.Sorted(maps.Keys(foreign)) {
		// The agent's own port refuses VIPs.
		if holder := sockets.Holder(port); !strings.HasPrefix(holder, `"lbagent"`) {
			report(Warn, "%s answers on port %d of the VIPs too; bind it to the node's own address, or filter it", holder, port)
		}
	}
}

func (e *examination) checkSysctls(report reporter) {
	const ipv4 = "/proc/sys/net/ipv4/"
	if e.status != nil && e.node.Routed() && slices.ContainsFunc(e.node.VIPs(), netip.Addr.Is4) {
		if readValue(ipv4+"conf/all/arp_ignore") == "0" || readValue(ipv4+"conf/all/arp_announce") != "2" {
			report(Fail, "the VIPs are not silent to ARP; set net.ipv4.conf.all.arp_ignore=1 and arp_announce=2")
		}
	}
	if slices.ContainsFunc(e.node.VIPs(), netip.Addr.Is6) && readValue("/proc/sys/net/ipv6/conf/lo/disable_ipv6") != "0" {
		report(Fail, "IPv6 is off on lo, where the VIPs go; set net.ipv6.conf.lo.disable_ipv6=0")
	}
	several := len(e.node.Neighbors) > 1 || slices.ContainsFunc(e.node.Neighbors, func(n config.Neighbor) bool { return n.Interface != "" })
	if several && readValue(ipv4+"conf/all/rp_filter") == "1" {
		report(Warn, "rp_filter is strict, which drops traffic that comes in by another link than its replies leave by; "+
			"if the routers are on several links, set net.ipv4.conf.all.rp_filter=2")
	}
	var low, high uint16
	_, _ = fmt.Sscan(readValue(ipv4+"ip_local_port_range"), &low, &high) // unknown leaves it empty
	for _, port := range e.ports() {
		if port >= low && port <= high && !listsPort(readValue(ipv4+"ip_local_reserved_ports"), port) {
			report(Warn, "port %d is among those of outgoing connections, which can take it; add it to net.ipv4.ip_local_reserved_ports", port)
		}
	}
}

func (e *examination) checkFileLimit(report reporter) {
	// Without an agent, this shell's limit is the best guess at the one that it will get.
	pid := 0
	if e.status != nil && e.status.HAProxy.Up {
		pid = e.status.HAProxy.PID
	}
	var limit unix.Rlimit
	if unix.Prlimit(pid, unix.RLIMIT_NOFILE, nil, &limit) != nil && unix.Prlimit(0, unix.RLIMIT_NOFILE, nil, &limit) != nil {
		return
	}
	if wanted := uint64(cmp.Or(e.node.MaxConnections, 50_000)); limit.Max < 2*wanted {
		report(Warn, "%d open files allow under %d connections, not %d; raise the agent's hard limit (LimitNOFILE=), or lower max_connections",
			limit.Max, limit.Max/2, wanted)
	}
}

func checkSELinux(dir string, report reporter) {
	if readValue(filepath.Join(dir, "enforce")) == "1" && !strings.HasPrefix(readValue(filepath.Join(dir, "booleans/haproxy_connect_any")), "1") {
		report(Warn, "it is enforcing, and a confined HAProxy may not use ports such as 6443; run `setsebool -P haproxy_connect_any 1`")
	}
}
