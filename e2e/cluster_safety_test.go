package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/routedlb/routedlb/cluster"
)

func TestClashesAreFoundBeforeAnyChange(t *testing.T) {
	t.Parallel()
	k := newKVM(t)
	k.host.WriteFile("cluster.yaml", edit(t, blank(t, k.clusterFile(5, 1, 1, 0)), "15.0/24", "15.0/24, pool: absent"))
	k.host.WriteFile("a.xml", "<network><name>theirs</name><bridge name='lbc01-0'/><ip address='192.168.12.129' netmask='255.255.255.128'/></network>")
	k.host.WriteFile("b.xml", "<network><name>ocp-rack5</name><bridge name='other'/></network>")
	for name, mac := range map[string]string{"ocp-master-00": "52:54:00:aa:aa:aa", "twin": "52:54:00:01:03:00"} {
		k.host.WriteFile(name+".xml", fmt.Sprintf(`<domain type='qemu'><name>%s</name><memory>9999</memory><os><type arch='x86_64'>hvm</type></os>
			<devices><interface type='user'><mac address='%s'/></interface></devices></domain>`, name, mac))
	}
	k.host.Shell(`virsh net-define a.xml; virsh net-define b.xml; virsh define twin.xml; virsh define ocp-master-00.xml
		ip link add lbc01-2 up type bridge; ip address add 192.168.100.1/24 dev lbc01-2; ip route add 192.168.14.0/25 via 192.168.20.1; ip route add 192.0.0.0/8 via 192.168.20.1`)
	k.host.Listen(":179")
	before := k.host.Footprint()
	for _, command := range []string{"plan", "apply", "doctor"} {
		out := k.fails(command)
		contains(t, out, "the bridge lbc01-0 of rack1 is that of the network theirs", "of rack2 overlaps the network theirs (192.168.12.128/25)",
			"lbc01-2 of rack3 is a link of this machine", "of rack4 overlaps this machine's route to 192.168.14.0/25", "another network named ocp-rack5",
			"the VIP 192.168.100.240 overlaps this machine's route to 192.168.100.0/24", "another machine named ocp-master-00",
			"52:54:00:01:03:00 of worker-00 is that of twin", "no running pool named absent", "has port 179/tcp")
		if strings.Contains(out, "192.0.0.0/8") {
			t.Errorf("a wider route counts as a clash:\n%s", out)
		}
	}
	k.leftNothing(before)
}

func TestDestroyAfterAKillOrFailureInTheEarlyPhases(t *testing.T) {
	t.Parallel()
	k := newKVM(t)
	k.host.Shell(`mkdir -p /var/lib/libvirt/images; virsh pool-create-as shared dir --target /var/lib/libvirt/images
		for name in theirs.qcow2 ocp-master-00.qcow2; do virsh vol-create-as shared $name 1M; done`)
	before, file := k.host.Footprint(), edit(t, blank(t, k.clusterFile(2, 1, 1, 0)), "12.0/24", "12.0/24, pool: shared")
	destroy := func() {
		t.Helper()
		k.ok("destroy", "--yes")
		contains(t, k.ok("destroy", "--yes"), "nothing to destroy")
		k.leftNothing(before)
	}
	k.host.WriteFile("cluster.yaml", file)
	if plan := fromJSON[cluster.Plan](t, k.ok("plan", "-o", "json")); len(plan.Changes) != 11 || len(plan.Clashes) > 0 {
		t.Errorf("got %+v", plan)
	}
	k.leftNothing(before)
	for _, step := range []string{"[1/8]", "[2/8]", "[3/8]", "[4/8]", "waiting for them to boot"} {
		k.kill(k.until(step, "apply"))
		destroy()
	}

	mend := k.tellInstaller("fail-manifests")
	contains(t, k.fails("apply"), `phase "ignition" failed`, "it refuses the install-config")
	mend()
	destroy()

	t.Log("an error page is not taken for the image")
	k.openShift.ServeNodeImage()
	k.openShift.WriteFile("stream.json", edit(t, readFile(t, k.openShift.Dir+"/stream.json"), "node.qcow2.gz", "moved.qcow2.gz"))
	k.host.WriteFile("cluster.yaml", edit(t, file, "node_image", "#"))
	result := fromJSON[cluster.Result](t, k.try("", "apply", "-o", "json").Stdout)
	if cached := k.host.Shell(`ls "$XDG_CACHE_HOME/lbcluster"`); result.OK || result.Phases[len(result.Phases)-1].Name != "images" || !strings.Contains(result.Error, "404") || cached != "" {
		t.Errorf("got %+v, and cached %q", result, cached)
	}
	destroy()

	t.Log("a load balancer whose image is corrected is made anew, and a destroy that fails blocks apply")
	k.host.WriteFile("cluster.yaml", file)
	k.makeNetworks("ocp")
	k.host.Shell("qemu-img create -q -f qcow2 blank.qcow2 3G")
	k.makeNetworks("ocp")
	contains(t, k.host.Shell("qemu-img info /var/lib/libvirt/images/*-loadbalancer-01.qcow2"), "virtual size: 3 GiB")
	k.host.Shell("! PATH=/absent " + k.bin + "/lbcluster destroy --yes")
	contains(t, k.fails("apply"), "partly destroyed")
	destroy()

	t.Log("what others put in the cluster's own pool and folder stays")
	k.host.WriteFile("cluster.yaml", file)
	k.makeNetworks("ocp")
	k.host.Shell("virsh vol-create-as ocp-lbcluster notes 1M; touch ocp.cluster/notes")
	contains(t, k.ok("destroy", "--yes"), "kept the pool ocp-lbcluster")
	if left := k.host.Shell("ls ocp.cluster /var/lib/libvirt/images/ocp-*-pool | grep -v :"); strings.Join(strings.Fields(left), " ") != "notes notes" {
		t.Errorf("left: %s", left)
	}
	contains(t, k.fails("apply"), `holds "notes" and no state.json`)
}

func TestPausedAndUnpluggedMachinesAreNamedAndMended(t *testing.T) {
	t.Parallel()
	k := newKVM(t)
	k.host.WriteFile("cluster.yaml", blank(t, k.clusterFile(1, 1, 0, 0)))
	k.kill(k.until("waiting for them to boot", "apply"))
	k.host.Shell("virsh suspend ocp-loadbalancer-00; virsh net-destroy ocp-rack1")
	contains(t, k.fails("status"), "paused", "the network of rack1 does not run", "loadbalancer-00 is not connected")
	contains(t, k.ok("plan"), "start    machine  ocp-loadbalancer-00", "connect  machine  ocp-loadbalancer-00")
	contains(t, k.fails("console", "master-00"), "master-00 does not run")
	k.kill(k.until("waiting for them to boot", "apply"))
	contains(t, k.host.Shell("virsh domstate ocp-loadbalancer-00; ls /sys/class/net/lbc01-0/brif"), "running", "vnet")
}

func TestClusterDoctor(t *testing.T) {
	t.Parallel()
	k := newKVM(t)
	file := blank(t, k.clusterFile(1, 1, 0, 0))
	levels := func(code int) map[string]string {
		t.Helper()
		result, found := k.try("", "doctor", "-o", "json"), map[string]string{}
		for _, f := range fromJSON[cluster.Report](t, result.Stdout).Findings {
			found[f.Check] += string(f.Level) + ": " + f.Detail
		}
		if result.Code != code {
			t.Errorf("got %+v", result)
		}
		return found
	}
	k.host.WriteFile("cluster.yaml", file)
	found := levels(0)
	for _, check := range []string{"libvirt", "memory", "forwarding", "firewall", "installer", "pull secret", "images", "package", "clashes"} {
		contains(t, found[check], "ok: ")
	}
	contains(t, found["resolver"], "warn: ", "systemd-resolved", "NetworkManager")

	k.makeNetworks("ocp")
	k.host.Shell(`echo 0 > /proc/sys/net/ipv4/ip_forward; nft 'add table ip docker; add chain ip docker forward { type filter hook forward priority 0; policy drop; }'
		rm openshift-install; echo '{"auths": {"a": {"password": "hunter2"}}}' > pull-secret.json; echo '<html>' > blank.qcow2`)
	found = levels(1)
	for check, want := range map[string]string{
		"forwarding": "ip_forward=1", "firewall": "iptables -I FORWARD -i lbc01-0", "installer": "set openshift_installer", "pull secret": "not a pull secret", "images": "not a qcow2",
	} {
		contains(t, found[check], "fail: ", want)
	}
	contains(t, k.fails("apply"), "set openshift_installer", "not a pull secret", "not a qcow2", "nothing has changed")
	if k.ok("destroy", "--yes"); strings.Contains(k.said, "hunter2") {
		t.Error("the pull secret was shown")
	}

	k.host.WriteFile("cluster.yaml", edit(t, file, "type: qemu", "type: kvm", "memory: 1, disk_size: 2", "memory: 8000, disk_size: 65000"))
	found = levels(1)
	contains(t, found["memory"], "fail: ", "need 8002 GiB")
	contains(t, found["disk"], "warn: ", "65004 GiB")
	contains(t, found["KVM"], "fail: ")
	k.host.StopLibvirt()
	contains(t, levels(1)["libvirt"], "fail: cannot reach libvirt")
}
