package e2e

import (
	"fmt"
	"slices"
	"strings"

	"github.com/routedlb/routedlb/agent/api"
)

// change edits the cluster file, by pairs of old and new text.
func (c *installation) change(pairs ...string) {
	c.t.Helper()
	c.file = edit(c.t, c.file, pairs...)
	c.host.WriteFile("cluster.yaml", c.file)
}

func (c *installation) add(lines string) { c.change("cluster_name:", lines+"\ncluster_name:") }

// boots returns the number that libvirt gave each running machine at its start.
func (c *installation) boots() map[string]string {
	numbers := map[string]string{}
	for line := range strings.Lines(c.host.Shell("virsh list --id --name")) {
		words := strings.Fields(line)
		numbers[strings.TrimPrefix(words[1], "ocp-")] = words[0]
	}
	return numbers
}

// onlyMoved requires that just those machines were started or stopped since before.
func (c *installation) onlyMoved(before map[string]string, machines ...string) {
	c.t.Helper()
	var moved []string
	now := c.boots()
	for _, side := range []map[string]string{before, now} {
		for name := range side {
			if before[name] != now[name] && !slices.Contains(moved, name) {
				moved = append(moved, name)
			}
		}
	}
	if slices.Sort(moved); !slices.Equal(moved, machines) {
		c.t.Errorf("%v moved, and %v should have", moved, machines)
	}
}

// awaitIngress waits until every load balancer has exactly those backends for it: all up, unless a master runs it alone.
func (c *installation) awaitIngress(nodes ...string) {
	c.t.Helper()
	for i := range c.domains {
		c.AwaitUpTo(emulated, "the backends", func() error {
			var listed []string
			backends := c.balancerStatus(i).Services[2].Backends
			for _, backend := range backends {
				listed = append(listed, backend.Name)
			}
			up := !slices.ContainsFunc(backends, func(b api.Backend) bool { return b.State != "up" })
			return expect(slices.Equal(listed, nodes) && (up || nodes[0] == "master-00"), "got %v", listed)
		})
	}
}

func (c *installation) checkScalingInOneDomain() {
	t := c.t
	t.Log("a node leaves and another joins, and nothing else moves")
	before := c.boots()
	c.change("infra: {count: 1", "infra: {count: 0", "worker: {count: 1", "worker: {count: 2")
	contains(t, c.fails("apply"), "remove", "ocp-infra-00", "not agreed")
	c.ok("apply", "--dry-run")
	c.onlyMoved(before)
	c.ok("apply", "--yes")
	c.onlyMoved(before, "infra-00", "worker-01")
	c.awaitIngress("master-00", "worker-00", "worker-01")
	if nodes := c.kubectl("get", "nodes", "-o", "name"); nodes != "node/master-00\nnode/worker-00\nnode/worker-01\n" || strings.Contains(c.host.Footprint(), "infra-00") {
		t.Errorf("got %s, and %s", nodes, c.host.Footprint())
	}
	// dnsmasq is not asked for the one that left, as it knows a name for as long as its lease lasts.
	names := c.host.Shell("dig +short @192.168.11.1 worker-01.ocp.example.test; virsh net-dumpxml ocp-rack1 | grep infra-00 || true")
	if names != "192.168.11.31" {
		t.Errorf("got %q", names)
	}
	contains(t, c.ok("plan"), "nothing to change")

	t.Log("the only master and the only load balancer are not rolled")
	contains(t, c.fails("roll", "--yes", "master-00"), "the only master", "nothing has changed")
	contains(t, c.fails("roll", "--yes", "worker-00", "loadbalancer-00"), "the last load balancer that advertises", "nothing has changed")
	c.onlyMoved(before, "infra-00", "worker-01")
}

const widgetDefinition = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.example.test},
 spec: {group: example.test, scope: Namespaced, names: {plural: widgets, kind: Widget},
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {size: {type: integer}}}}}]}}`

// writeAddons puts each object before what it needs.
func (c *installation) writeAddons() {
	c.host.Shell("mkdir -p addons/first addons/second/deep")
	c.host.WriteFile("addons/first/a.yaml", "\ufeff# none here\r\n---\r\napiVersion: example.test/v1\r\nkind: Widget\r\nmetadata: {name: one, namespace: shop}\r\nsize: 1\r\n")
	c.host.WriteFile("addons/first/README.md", "Not a manifest.")
	c.host.WriteFile("addons/second/b.json", `{"apiVersion": "v1", "kind": "List", "items": [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}}]}`)
	c.host.WriteFile("addons/second/deep/c.yml", widgetDefinition)
	c.add("addons: [addons/first, addons/second]")
}

func (c *installation) widget() string {
	return c.kubectl("get", "widget", "one", "-n", "shop", "--show-managed-fields", "-o", "jsonpath={.size} {.metadata.managedFields[0].manager} {.metadata.managedFields[0].operation}")
}

func (c *installation) checkAddons() {
	t := c.t
	t.Log("add-ons are applied on the server's side, CRDs first, and again only when they differ")
	c.writeAddons()
	c.ok("apply")
	contains(t, c.widget(), "1 lbcluster Apply")
	contains(t, c.ok("plan"), "nothing to change")
	c.kubectl("patch", "widget", "one", "-n", "shop", "--type", "merge", "-p", `{"size": 2}`)
	contains(t, c.ok("plan"), "1 change", "addons/first")

	t.Log("those that fail are named, and the others applied")
	c.host.WriteFile("addons/first/0.yaml", "kind: [")
	contains(t, c.fails("apply"), "addons/first/0.yaml, document 1", "nothing has changed")
	const object = "---\n{apiVersion: example.test/v1, kind: %s, metadata: {name: %s, namespace: shop}, size: large}\n"
	c.host.WriteFile("addons/first/0.yaml", fmt.Sprintf(object+object, "Widget", "two", "Gadget", "three")+"---\n{apiVersion: v1, kind: Secret, metadata: {name: pin}, stringData: {pin: 918273}}")
	contains(t, c.fails("apply", "--timeout", "1s"), "addons/first/0.yaml: Widget shop/two: ", `Gadget shop/three: the cluster has no kind "Gadget"`, "Secret pin: ")
	if strings.Contains(c.said, "918273") {
		t.Error("a secret was shown")
	}
	contains(t, c.widget(), "1 lbcluster Apply")
	c.host.Shell("rm addons/first/0.yaml")
}
