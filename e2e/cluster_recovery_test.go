//go:build full

package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/routedlb/routedlb/internal/lab"
)

var masters = []netip.Addr{netip.MustParseAddr("192.168.11.20"), netip.MustParseAddr("192.168.11.21"), netip.MustParseAddr("192.168.11.22")}

// Each master runs a real etcd, which leaves two cores room for one load balancer.
func TestDayTwoOfMasters(t *testing.T) {
	c := installForDayTwo(t, 1, 1, masters...)
	c.takeSteps(c.checkMasterRoll, c.checkRestore, c.checkRestoreOfLostMasters, c.checkStopAndStart)
}

// etcdctl asks from outside the guests, and waits out an election.
func (c *dayTwo) etcdctl(at netip.Addr, args ...string) (string, error) {
	return c.Router.Try("", append([]string{"etcdctl", "--dial-timeout=30s", "--command-timeout=30s", fmt.Sprintf("--endpoints=%s:2379", at)}, args...)...)
}

// members returns their IDs by name, and requires three that vote and answer.
func (c *dayTwo) members() map[string]string {
	c.t.Helper()
	listing, err := c.etcdctl(masters[0], "member", "list")
	_, unhealthy := c.etcdctl(masters[0], "endpoint", "health", "--cluster")
	ids := map[string]string{}
	for line := range strings.Lines(listing) {
		if fields := strings.Split(strings.TrimSpace(line), ", "); len(fields) == 6 && fields[5] == "false" {
			ids[fields[2]] = fields[0]
		}
	}
	if err != nil || unhealthy != nil || len(ids) != 3 || strings.Count(listing, "\n") != 3 {
		c.t.Fatalf("got %s, %v, %v", listing, err, unhealthy)
	}
	if overrides := c.kubectl("get", "etcd", "cluster", "-o", "jsonpath={.spec.unsupportedConfigOverrides}"); strings.Contains(overrides, "true") {
		c.t.Errorf("the quorum guard is off: %s", overrides)
	}
	return ids
}

func (c *dayTwo) onMasters(command string) {
	for i := range masters {
		c.ssh(fmt.Sprintf("master-%02d", i), command)
	}
}

func (c *dayTwo) checkMasterRoll() {
	t := c.t
	t.Log("a master stays while another member is down")
	old := c.members()
	c.host.Shell("virsh shutdown ocp-master-02; timeout 300 sh -c 'until virsh domstate ocp-master-02 | grep -q off; do sleep 1; done'")
	before := c.boots()
	contains(t, c.fails("roll", "--yes", "master-01"), "master-01 stays, as etcd is down on master-02", "nothing has changed")
	c.onlyMoved(before)
	c.ok("apply")
	c.AwaitUpTo(emulated, "etcd", func() error { _, err := c.etcdctl(masters[0], "endpoint", "health", "--cluster"); return err })
	c.awaitHealthy()

	t.Log("and without a backup")
	before = c.boots()
	c.onMasters("touch /run/progressing")
	contains(t, c.fails("roll", "--yes", "master-01"), "no backup can be taken, and no earlier one verifies")
	c.onlyMoved(before)
	c.onMasters("rm /run/progressing")
	good, bad := c.backUp(), c.backUp()
	c.host.Shell("truncate -s -1 backups/" + bad + "/snapshot_*")
	c.onMasters("touch /run/progressing")

	t.Log("the latest verified one will do, and etcd keeps its quorum")
	defer c.throughout(c.useAPI)()
	defer c.throughout(func() error { _, err := c.etcdctl(masters[0], "get", "quorum", "--consistency=l"); return err })()
	killed := c.until("removing ocp-master-01", "roll", "--yes", "master-01")
	c.kill(killed)
	contains(t, killed.Output(), "going on with "+good)
	c.ok("roll", "--yes", "master-01")
	c.onlyMoved(before, "master-01")
	if now := c.members(); now["master-01"] == old["master-01"] || now["master-00"] != old["master-00"] || now["master-02"] != old["master-02"] {
		t.Errorf("got %v after %v", now, old)
	}
	c.onMasters("rm -f /run/progressing")
}

func (c *dayTwo) configMaps() string {
	return c.kubectl("get", "configmaps", "-o", "jsonpath={.items[*].metadata.name}")
}

func (c *dayTwo) checkRestore() {
	t := c.t
	c.kubectl("create", "configmap", "before")
	name := c.backUp()
	c.kubectl("delete", "configmap", "before")
	c.kubectl("create", "configmap", "after")
	c.change("worker: {count: 1", "worker: {count: 2", c.host.Shell("cat first.pub"), c.host.Shell("cat second.pub"))
	c.ok("apply")

	t.Log("a damaged backup, or one of another release, leaves the cluster untouched")
	before, members := c.boots(), c.members()
	stop := c.throughout(c.useAPI)
	c.checkDamageIsRefused(name)
	contains(t, c.fails("restore"), "not agreed")
	if stop(); c.configMaps() != "after" || fmt.Sprint(c.members()) != fmt.Sprint(members) {
		t.Errorf("got %s and %v", c.configMaps(), c.members())
	}

	t.Log("what was deleted is back, also after kills, and a worker that joined since is there too")
	c.kill(c.until("stopping etcd", "restore", "--yes"))
	contains(t, c.fails("roll", "worker-00")+c.fails("status"), "a restore is under way", "the cluster is restoring")
	c.kill(c.until("] masters", "restore", "--yes"))
	if c.ok("restore"); c.configMaps() != "before" {
		t.Errorf("got %q", c.configMaps())
	}
	c.members()
	c.kubectl("get", "node", "worker-01")
	contains(t, c.kubectl("get", "machineconfig", "99-worker-ssh", "-o", "jsonpath={.spec}"), c.host.Shell("cat second.pub"))
	c.onlyMoved(before)
}

func (c *dayTwo) checkRestoreOfLostMasters() {
	t := c.t
	t.Log("a release before 4.18 has its own procedure; lost masters are made anew, and a Node whose machine has left is deleted")
	c.onMasters("sed -i s/4.19.0/4.17.9/ /etc/machine-config-daemon/currentconfig; sync")
	c.backUp()
	c.kubectl("delete", "configmap", "before")
	c.change("worker: {count: 2", "worker: {count: 1")
	c.ok("apply", "--yes")
	before := c.boots()
	c.host.Shell("virsh destroy ocp-master-00; virsh undefine ocp-master-00; rm /var/lib/libvirt/images/*/*master-00.qcow2")
	contains(t, c.fails("apply"), "master-00 has lost its disk")
	contains(t, c.fails("restore", "--yes", "--lost", "master-01,master-02"), "none is")
	if c.ok("restore", "--yes"); c.configMaps() != "before" || strings.Contains(c.kubectl("get", "nodes"), "worker-01") {
		t.Errorf("got %q and %s", c.configMaps(), c.kubectl("get", "nodes"))
	}
	c.members()
	c.onlyMoved(before, "master-00")
	contains(t, c.kubectl("get", "kubescheduler", "cluster", "-o", "jsonpath={.spec}"), "recovery-")

	t.Log("so is a lost quorum")
	c.onMasters("sed -i s/4.17.9/4.19.0/ /etc/machine-config-daemon/currentconfig; sync")
	c.backUp()
	before = c.boots()
	c.host.Shell("virsh destroy ocp-master-01; virsh destroy ocp-master-02")
	contains(t, c.fails("roll", "--yes", "master-01"), "master-01 stays")
	contains(t, c.fails("restore", "--yes"), "give it up with --lost master-01", "nothing has changed")
	c.kill(c.until("] nodes", "restore", "--yes", "--lost", "master-01,master-02"))
	rebuilt := c.boots()
	c.ok("restore", "--yes", "--lost", "master-01,master-02")
	c.members()
	c.onlyMoved(rebuilt)
	c.onlyMoved(before, "master-01", "master-02")
}

// lastEvents returns the roles in the order in which libvirt last logged event of their machines.
func (c *dayTwo) lastEvents(event string) string {
	return strings.Join(slices.Compact(strings.Fields(c.host.Shell(`cd /var/log/libvirt/qemu; for name in $(virsh list --all --name); do
		echo "$(grep '`+event+`' $name.log | tail -n 1 | cut -c 1-23) $name"; done | sort | sed 's/.*ocp-//; s/-.*//'`))), " ")
}

func (c *dayTwo) checkStopAndStart() {
	t := c.t
	t.Log("stop and start go in order; a node whose certificates have expired is back, and a cordon of somebody else's stays")
	c.kubectl("cordon", "master-02")
	c.ssh("worker-00", "rm /var/lib/kubelet/*.pem")
	c.add(fmt.Sprintf("name_servers: [%s]", lab.Internet))
	contains(t, c.ok("apply"), "takes its new name_servers at the next")
	backups := len(c.backups())
	c.kill(c.until("] masters", "stop"))
	if said := c.ok("stop"); len(c.boots()) > 0 || c.host.Shell("virsh list --all --autostart --name") != "" || len(c.backups()) != backups+1 || strings.Contains(said, "plug") {
		t.Errorf("got %v, after:\n%s", c.boots(), said)
	}
	contains(t, c.lastEvents(": shutting down, reason=shutdown"), "worker master loadbalancer")
	contains(t, c.fails("apply")+c.fails("status"), "the cluster is stopped; run `lbcluster start`", "the cluster is stopped; unless")

	c.kill(c.until("] masters", "start"))
	contains(t, c.ok("start"), "approved the client certificate of worker-00", "approved the serving certificate of worker-00")
	contains(t, c.lastEvents(": starting up"), "loadbalancer master worker")
	if err := c.useAPI(); err != nil || c.cordoned() != "master-02" || c.configMaps() != "before" {
		t.Errorf("got %v, %q, %q", err, c.cordoned(), c.configMaps())
	}
	contains(t, c.ssh("worker-00", "nslookup -type=a www.upstream.test"), "192.0.2.1")
	c.checkStateComesBack()
}
