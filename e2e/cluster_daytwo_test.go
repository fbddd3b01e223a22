//go:build full

package e2e

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/routedlb/routedlb/internal/lab"
)

// dayTwo is a cluster of three masters, reached by SSH only through a bastion.
type dayTwo struct {
	*installation
	bind nameServer
}

// Not parallel: emulation takes both cores.
func TestDayTwoOfWorkersAndBalancers(t *testing.T) {
	c := installForDayTwo(t, 2, 2)
	c.takeSteps(c.checkAccess, c.checkScaling, c.checkWorkerRolls, c.checkBalancerRolls)
}

// takeSteps takes ones that build on each other, and destroys the cluster.
func (c *dayTwo) takeSteps(steps ...func()) {
	for _, step := range steps {
		step()
		c.awaitHealthy()
		contains(c.t, c.ok("plan"), "nothing to change")
	}
	c.checkDestroy()
	if left := c.bind.records("example.test"); left != "" {
		c.t.Errorf("left: %s", left)
	}
}

func installForDayTwo(t *testing.T, domains, workers int, etcdOn ...netip.Addr) *dayTwo {
	c := &dayTwo{installation: &installation{kvm: newKVM(t), domains: domains}}
	c.openShift.PlayOperators(etcdOn...)
	c.openShift.ServeNodeImage()
	c.openShift.StartKubernetes()
	c.bind = startBIND(c.Lab, c.Router, lab.Internet, map[string]string{"example.test": "", "upstream.test": "www A 192.0.2.1"})
	c.host.Shell("for key in first second; do ssh-keygen -q -t ed25519 -N '' -f $key; done")
	c.file = c.clusterFile(domains, 3, workers, 0) + c.startBastion() + fmt.Sprintf(
		"ssh_keys: [%q]\nbackup: {to: backups, encrypt_to: %s}\ndns: {rfc2136: {server: %s, key_file: %s}}\n", c.host.Shell("cat first.pub"), c.newAgeKey("backup.key"), lab.Internet, c.bind.keyFile)
	c.writeAddons()
	c.before = c.host.Footprint()
	c.host.ResolveBy(gateway)
	c.ok("apply")
	c.awaitHealthy()
	return c
}

// throughout calls request twice a second until the returned function is, and fails the test if one call does.
func (c *dayTwo) throughout(request func() error) (stop func()) {
	ctx, cancel := context.WithTimeout(c.t.Context(), 2*emulated)
	calls := make(chan int, 1)
	go func() {
		count := 0
		for tick := time.Tick(500 * time.Millisecond); ctx.Err() == nil; <-tick {
			if err := request(); err != nil && ctx.Err() == nil {
				c.t.Errorf("at %s: %v", time.Now().Format(time.TimeOnly), err)
			}
			count++
		}
		calls <- count
	}()
	return func() {
		cancel()
		c.t.Logf("%d calls were made meanwhile", <-calls)
	}
}

func (c *dayTwo) get(url string) func() error {
	return func() error {
		status, _, err := c.Client.Get(url)
		return expect(status == 200 && err == nil, "%s: %d, %v", url, status, err)
	}
}

func (c *dayTwo) useAPI() error     { return c.get("https://192.168.100.240:6443/version")() }
func (c *dayTwo) useIngress() error { return c.get("http://192.168.100.250/")() }

func (c *dayTwo) logsIn(key, user, address string) bool {
	_, err := c.Client.Try("", "ssh", "-F", "/dev/null", "-i", c.path(key), "-o", "BatchMode=yes", "-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null", user+"@"+address, "true")
	return err == nil
}

func (c *dayTwo) checkAccess() {
	t := c.t
	t.Log("the install has applied the add-ons, published the records and given out the further key")
	contains(t, c.widget(), "1 lbcluster Apply")
	if records := c.bind.records("example.test"); !strings.Contains(records, "worker-01.ocp.example.test. 300 IN A 192.168.12.30") || strings.Contains(records, "bootstrap") {
		t.Error(records)
	}
	if !c.logsIn("first", "core", "192.168.11.30") || !c.logsIn("first", "lbcluster", "192.168.12.2") || c.logsIn("second", "lbcluster", "192.168.12.2") {
		t.Error("the wrong keys log in")
	}
	c.change(c.host.Shell("cat first.pub"), c.host.Shell("cat second.pub"))
	c.ok("apply")
	if c.logsIn("first", "lbcluster", "192.168.12.2") || !c.logsIn("second", "lbcluster", "192.168.12.2") {
		t.Error("the wrong keys log in")
	}
	contains(t, c.kubectl("get", "machineconfig", "99-worker-ssh", "-o", "jsonpath={.spec}"), c.host.Shell("cat second.pub"), c.host.Shell("ssh-keygen -y -f ocp.cluster/keys/id_ed25519"))
}

// guardPod puts one on a node, with a budget that lets it go nowhere.
func (c *dayTwo) guardPod(node string) {
	if _, err := c.openShift.Kubectl(`---
{apiVersion: v1, kind: Pod, metadata: {name: precious, labels: {app: precious}}, spec: {nodeName: `+node+`, containers: [{name: a, image: none}]}}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: precious}, spec: {minAvailable: 1, selector: {matchLabels: {app: precious}}}}`, "apply", "-f", "-"); err != nil {
		c.t.Fatal(err)
	}
	c.kubectl("wait", "pdb/precious", "--for=jsonpath={.status.currentHealthy}=1", "--timeout=5m")
}

func (c *dayTwo) cordoned() string {
	return c.kubectl("get", "nodes", "--field-selector", "spec.unschedulable=true", "-o", "jsonpath={.items[*].metadata.name}")
}

func (c *dayTwo) checkScaling() {
	t := c.t
	defer c.throughout(c.useAPI)()
	defer c.throughout(c.useIngress)()
	t.Log("a worker joins, also after a kill")
	before := c.boots()
	c.change("worker: {count: 2", "worker: {count: 3")
	c.kill(c.until("] joining", "apply"))
	c.ok("apply")
	c.awaitIngress("worker-00", "worker-01", "worker-02")
	c.onlyMoved(before, "worker-02")
	contains(t, c.bind.records("example.test"), "worker-02")

	t.Log("a budget holds a leaving worker, which comes back if it is counted again")
	c.guardPod("worker-02")
	grown := c.boots()
	c.change("worker: {count: 3", "worker: {count: 2")
	contains(t, c.fails("apply", "--yes", "--timeout", "10s"), "default/precious stays: The disruption budget precious")
	contains(t, c.cordoned(), "worker-02")
	contains(t, c.fails("status"), "worker-02 is leaving")
	c.awaitIngress("worker-00", "worker-01", "worker-02")
	c.change("worker: {count: 2", "worker: {count: 3")
	if c.ok("apply"); c.cordoned() != "" {
		t.Error(c.cordoned())
	}
	c.onlyMoved(grown)

	t.Log("without the budget it leaves, also after a kill")
	c.kubectl("delete", "pdb", "precious")
	c.change("worker: {count: 3", "worker: {count: 2")
	c.kill(c.until("configuring loadbalancer-01", "apply", "--yes"))
	c.ok("apply", "--yes")
	c.awaitIngress("worker-00", "worker-01")
	c.onlyMoved(before)
	if left := c.kubectl("get", "nodes,pods", "-o", "name") + c.host.Footprint() + c.bind.records("example.test"); strings.Contains(left, "worker-02") || strings.Contains(left, "precious") {
		t.Error(left)
	}
	for text, want := range map[string]string{
		edit(t, c.file, "worker: {count: 2", "worker: {count: 0"): "cannot both become 0",
		edit(t, c.file, "master: {count: 3", "master: {count: 5"): "master.count cannot change",
	} {
		c.host.WriteFile("other.yaml", text)
		contains(t, c.fails("apply", "--yes", "-f", "other.yaml"), want)
	}
}

func (c *dayTwo) checkWorkerRolls() {
	t := c.t
	defer c.throughout(c.useAPI)()
	stop := c.throughout(c.useIngress)
	t.Log("a roll that a budget holds can be cancelled")
	before := c.boots()
	c.guardPod("worker-00")
	contains(t, c.fails("roll", "worker-00"), "not agreed")
	c.host.WriteFile("other.yaml", edit(t, c.file, "worker: {", "worker: {update_mode: all, "))
	for _, named := range [][]string{{"worker-00", "worker-01"}, nil} {
		contains(t, c.fails(append([]string{"roll", "-f", "other.yaml", "--yes", "--timeout", "5s"}, named...)...), "default/precious stays")
	}
	if c.ok("roll", "--cancel"); c.cordoned() != "" {
		t.Error(c.cordoned())
	}
	contains(t, c.ok("roll"), "nothing to roll")
	c.kubectl("delete", "pdb", "precious")
	c.onlyMoved(before)

	t.Log("it stops at the first node that does not come back, and leaves alone those whose mode is none")
	c.change("master: {count: 3", "master: {update_mode: none, count: 3")
	c.add("node_image: blank.qcow2")
	contains(t, c.ok("plan"), "nothing to change", "Left for `lbcluster roll`", "another image")
	contains(t, c.fails("roll", "--yes", "--timeout", "40s"), "worker-00 has not joined", "no further node was touched")
	c.onlyMoved(before, "worker-00")

	t.Log("with the file mended it goes on, also after a kill")
	c.change("node_image: blank.qcow2\n", "", "worker: {count: 2, cpu: 1, memory: 1, disk_size: 2", "worker: {count: 2, cpu: 1, memory: 1, disk_size: 3", "update_mode: none, ", "")
	c.kill(c.until("removing ocp-worker-01", "roll", "--yes", "--timeout", "2m"))
	first := c.boots()
	c.ok("roll", "--yes")
	c.onlyMoved(first, "worker-01")
	c.onlyMoved(before, "worker-00", "worker-01")
	contains(t, c.host.Shell("qemu-img info -U /var/lib/libvirt/images/*/*worker-01.qcow2"), "virtual size: 3 GiB")
	c.awaitIngress("worker-00", "worker-01")
	stop()

	t.Log("in the mode all they go together")
	before = c.boots()
	c.change("worker: {", "worker: {generation: 1, update_mode: all, ")
	contains(t, c.ok("roll", "--yes"), "[1/1] worker-00, worker-01")
	c.onlyMoved(before, "worker-00", "worker-01")
}

func (c *dayTwo) checkBalancerRolls() {
	t := c.t
	before := c.boots()
	stop := c.throughout(c.useAPI)
	t.Log("a newer package goes in place, and fails no request")
	c.change(built(t, "dist", "routedlb_*_amd64.deb"), built(t, "newer/dist", "routedlb_*_amd64.deb"))
	contains(t, c.ok("roll"), "upgrade of loadbalancer-01")
	for i := range c.domains {
		contains(t, c.balancerStatus(i).Version, "newer")
	}
	stop()

	defer c.throughout(func() error {
		if c.useAPI() == nil {
			return nil
		}
		return c.useAPI()
	})()
	t.Log("the last that advertises stays")
	c.ssh("loadbalancer-01", "sudo lbctl drain")
	contains(t, c.fails("roll", "--yes", "loadbalancer-00"), "the last load balancer that advertises")
	c.onlyMoved(before)
	c.ssh("loadbalancer-01", "sudo lbctl undrain")
	c.awaitHealthy()

	t.Log("while they roll, a client that connects again is always served")
	c.change("loadbalancer: {", "loadbalancer: {generation: 1, ")
	c.kill(c.until("loadbalancer-00 is up", "roll", "--yes"))
	c.ok("roll", "--yes")
	c.onlyMoved(before, "loadbalancer-00", "loadbalancer-01")
}
