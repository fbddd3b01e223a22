package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/routedlb/routedlb/cluster/internal/kube"
	"github.com/routedlb/routedlb/cluster/internal/render"
	"github.com/routedlb/routedlb/cluster/internal/router"
	"github.com/routedlb/routedlb/cluster/spec"
	"github.com/routedlb/routedlb/internal/doctor"
)

// Report is as that of lbctl doctor.
type Report = doctor.Report

type examination struct {
	*site
	findings []doctor.Finding
}

// note records err at level, or fine if there is none.
func (e *examination) note(check string, level doctor.Level, err error, fine string, args ...any) {
	finding := doctor.Finding{Check: check, Level: doctor.OK, Detail: fmt.Sprintf(fine, args...)}
	if err != nil {
		finding.Level, finding.Detail = level, strings.TrimSpace(err.Error())
	}
	e.findings = append(e.findings, finding)
}

func problemIf(wrong bool, format string, args ...any) error {
	if wrong {
		return fmt.Errorf(format, args...)
	}
	return nil
}

// Doctor looks for what would keep c from being built. It changes nothing.
func Doctor(ctx context.Context, c *spec.Cluster, dir string) (Report, error) {
	s, _, err := wanted(c, dir)
	if err != nil {
		return Report{}, err
	}
	at, unreached := open(s)
	defer at.close()
	e := &examination{site: at}
	if e.note("libvirt", doctor.Fail, unreached, "%s", strings.Join(uris(c), ", ")); unreached == nil {
		clashes, err := at.clashes()
		e.note("clashes", doctor.Fail, errors.Join(err, problemIf(len(clashes) > 0, "%s", strings.Join(clashes, "\n"))), "none in names, bridges, subnets or MACs")
	}
	for _, uri := range uris(c) {
		if at.hosts[uri] != nil {
			e.checkCapacity(uri)
		}
	}
	if len(c.HostRouted()) > 0 {
		e.checkRouting(ctx)
	}
	// An installed cluster needs none of these.
	level := map[bool]doctor.Level{false: doctor.Fail, true: doctor.Warn}[s.Installed]
	version, err := installerOf(s).Version(ctx)
	e.note("installer", level, err, "%s", version)
	e.note("pull secret", level, checkInstallConfig(c), "%s", c.PullSecretFile)
	e.note("images", level, errors.Join(checkBalancerImage(c), checkNodeImage(c)), "those on disk are qcow2")
	path, err := agentPackage(c)
	e.note("package", level, err, "%s", path)
	if c.Bastion != nil {
		e.note("bastion", doctor.Fail, checkBastion(ctx, c), "%s", c.Bastion.Host)
	}
	if manifests, err := kube.ReadManifests(c.Addons); len(c.Addons) > 0 {
		e.note("add-ons", doctor.Fail, err, "%d objects", len(manifests))
	}
	if router.TellsResolver() && len(c.HostRouted()) > 0 && !s.Booted {
		e.note("resolver", doctor.OK, nil, "the router will tell systemd-resolved of %s", c.DNSName())
	} else {
		e.note("resolver", doctor.Warn, checkResolver(ctx, c), "api.%s is %s", c.DNSName(), c.APIVIP)
	}

	order := []doctor.Level{doctor.Fail, doctor.Warn, doctor.OK}
	slices.SortStableFunc(e.findings, func(a, b doctor.Finding) int { return slices.Index(order, a.Level) - slices.Index(order, b.Level) })
	return Report{Healthy: e.findings[0].Level != doctor.Fail, Findings: e.findings}, nil
}

var hardwareVirtualisation = regexp.MustCompile(`\b(vmx|svm)\b`)

func (e *examination) checkCapacity(uri string) {
	c, host := e.Cluster, e.hosts[uri]
	memory, offered, err := host.Capacity(string(c.DomainType))
	// libvirt offers KVM wherever the device exists, also if the processor lacks it.
	if processor, _ := os.ReadFile("/proc/cpuinfo"); host.Local() && c.DomainType == spec.KVM && !hardwareVirtualisation.Match(processor) {
		offered = false
	}
	if err == nil && c.DomainType == spec.Emulated && offered {
		e.note("KVM", doctor.Warn, errors.New("domain_type qemu is too slow for a real OpenShift; use kvm"), "")
	} else {
		e.note("KVM", doctor.Fail, errors.Join(err, problemIf(!offered,
			"%s cannot run x86-64 machines of type %s; install QEMU, and turn on virtualisation in the firmware", uri, c.DomainType)), "%s has it", uri)
	}
	var needed uint64
	disks := map[string]uint64{}
	for _, n := range nodesWhere(c, func(n spec.Node) bool { return c.DomainOf(n).URI == uri && !retired(e.State, n) }) {
		needed += uint64(n.Size.Memory)
		disks[render.PoolName(e.State, c.DomainOf(n))] += uint64(n.Size.DiskSize)
	}
	e.note("memory", doctor.Fail, problemIf(needed > memory>>30, "the machines on %s need %d GiB, and it has %d; use fewer or smaller ones", uri, needed, memory>>30),
		"%d of %d GiB on %s", needed, memory>>30, uri)
	for _, pool := range slices.Sorted(maps.Keys(disks)) {
		free, err := host.Free(pool)
		if _, exists := e.surveys[uri].Pools[pool]; !exists && pool == render.Pool(e.State).Name {
			free, err = host.FreeAt(render.Pool(e.State).Target.Path)
		}
		e.note("disk", doctor.Warn, errors.Join(err, problemIf(err == nil && free>>30 < disks[pool],
			"the disks in %s can grow to %d GiB, and %d are free; make room, or name another pool", pool, disks[pool], free>>30)),
			"%d GiB at most, and %d are free for %s", disks[pool], free>>30, pool)
	}
}

var (
	forwardDrop = regexp.MustCompile(`hook forward .*policy drop|-P FORWARD DROP`)
	inputDrop   = regexp.MustCompile(`hook input .*policy drop|-P INPUT DROP`)
)

func (e *examination) checkRouting(ctx context.Context) {
	e.note("privileges", doctor.Fail, checkPrivileges(e.Cluster), "root, with nft")
	forwarding, _ := os.ReadFile("/proc/sys/net/ipv4/ip_forward")
	if off := strings.TrimSpace(string(forwarding)) != "1"; off && !e.Routed {
		e.note("forwarding", doctor.OK, nil, "off, until libvirt starts the first network")
	} else {
		e.note("forwarding", doctor.Fail, problemIf(off, "it is off; run `sysctl net.ipv4.ip_forward=1`"), "on")
	}
	rules, err := exec.CommandContext(ctx, "nft", "list", "ruleset").Output()
	legacy, _ := exec.CommandContext(ctx, "iptables-legacy", "-S").Output()
	all := string(rules) + string(legacy)
	var dropped, closed error
	for _, d := range e.Cluster.HostRouted() {
		// An accept in a table of our own would not override these.
		if !mentionsBridge(all, d.Bridge) {
			dropped = errors.Join(dropped, problemIf(forwardDrop.MatchString(all), "forwarding is dropped by default, as Docker sets it; run "+
				"`iptables -I FORWARD -i %s -j ACCEPT`, and the same with -o", d.Bridge))
			closed = errors.Join(closed, problemIf(inputDrop.MatchString(all), "input is dropped by default; accept DHCP, DNS, 179/tcp and 3784/udp from %s", d.Bridge))
		}
	}
	advice, level := router.FirewalldAdvice(ctx), map[bool]doctor.Level{true: doctor.Fail, false: doctor.Warn}[dropped != nil]
	e.note("firewall", level, errors.Join(dropped, closed, problemIf(advice != "", "%s", advice), problemIf(err != nil, "cannot read the rules (%w); run this as root", err)),
		"nothing is dropped by default")
}

// mentionsBridge reports whether a rule accepts something on that bridge, or on all of ours.
func mentionsBridge(rules, bridge string) bool {
	return regexp.MustCompile(`(?i)(` + regexp.QuoteMeta(bridge) + `|lbc[*+]).*accept`).MatchString(rules)
}
