package e2e

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/cluster"
	"github.com/routedlb/routedlb/internal/lab"
)

// installation is a cluster of guests, with as many masters as domains.
type installation struct {
	*kvm
	domains   int
	file      string
	balancers []netip.Addr
	before    string
}

func newInstallation(t *testing.T, domains, workers, infra int) *installation {
	c := &installation{kvm: newKVM(t), domains: domains, balancers: []netip.Addr{lb1, lb2, lb3}[:domains]}
	c.openShift.ServeNodeImage()
	c.openShift.StartKubernetes()
	c.file, c.before = c.clusterFile(domains, domains, workers, infra), c.host.Footprint()
	c.host.WriteFile("cluster.yaml", c.file)
	return c
}

// Not parallel: emulation takes both cores. The steps build on each other.
func TestClusterInOneDomain(t *testing.T) {
	c := newInstallation(t, 1, 1, 1)
	c.applyThroughMishaps()
	c.checkWhatWasBuilt()
	c.checkLaterApplies()
	c.checkAddons()
	c.checkScalingInOneDomain()
	c.checkDestroy()
}

func (c *installation) ssh(node, command string) string {
	c.t.Helper()
	return c.ok("ssh", node, command)
}

func (c *installation) balancerStatus(number int) api.Status {
	c.t.Helper()
	return fromJSON[api.Status](c.t, c.ssh(fmt.Sprintf("loadbalancer-%02d", number), "sudo lbctl status -o json || true"))
}

func (c *installation) dateIgnition(age time.Duration) {
	const file = "ocp.cluster/state.json"
	c.host.WriteFile(file, regexp.MustCompile(`"ignition_at": "[^"]*"`).ReplaceAllString(readFile(c.t, c.path(file)),
		`"ignition_at": "`+time.Now().Add(-age).Format(time.RFC3339)+`"`))
}

// watchProcessList adds every command line that it sees to what has been said.
func (c *installation) watchProcessList() (stop func()) {
	ctx, cancel := context.WithCancel(c.t.Context())
	lines := make(chan string)
	go func() {
		seen := map[string]bool{}
		for tick := time.Tick(100 * time.Millisecond); ctx.Err() == nil; <-tick {
			paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
			for _, path := range paths {
				line, _ := os.ReadFile(path)
				seen[string(line)] = true
			}
		}
		lines <- strings.Join(slices.Collect(maps.Keys(seen)), "\n")
	}()
	return func() {
		cancel()
		c.said += <-lines
	}
}

func (c *installation) applyThroughMishaps() {
	t := c.t
	defer c.watchProcessList()()
	t.Log("killed in each phase, it resumes; and two at once are refused")
	release := c.tellInstaller("hold-ignition-configs")
	first := c.until("[1/8]", "apply")
	c.Await("the manifests", func() error { _, err := os.Stat(c.path("ocp.cluster/install/manifests")); return err })
	contains(t, c.fails("apply")+c.fails("destroy", "--yes"), "another lbcluster is changing the cluster")
	c.kill(first)
	release()
	for _, step := range []string{"[2/8]", "[3/8]", "[4/8]", "installing the agent"} {
		c.kill(c.until(step, "apply"))
	}

	t.Log("it waits for the load balancers and not for backends, and boots no node for a host that cannot find the API")
	contains(t, c.fails("apply"), `phase "nodes" failed`, "this machine must resolve api.ocp.example.test to 192.168.100.240",
		"server=/ocp.example.test/192.168.11.1")
	if s := c.balancerStatus(c.domains - 1); !s.Ready || s.Neighbors[0].State != "established" || s.VIPs[0].Advertised {
		t.Errorf("got %+v", s)
	}
	contains(t, c.fails("status"), "preparing", "192.168.100.240  unreachable")
	c.host.ResolveBy(gateway)

	t.Log("old certificates are renewed while nothing has booted; a failure names its phase, and gathers logs")
	metadata := readFile(t, c.path("ocp.cluster/install/metadata.json"))
	c.dateIgnition(25 * time.Hour)
	mend := c.tellInstaller("fail-bootstrap-complete")
	contains(t, c.fails("apply"), `phase "bootstrap" failed`, "the bootstrap failed", "told to fail", "log-bundle-", "ocp.cluster/logs")
	contains(t, c.host.Shell("cat ocp.cluster/install/log-bundle-* ocp.cluster/logs/loadbalancer-00.log"), "192.168.11.10 [192.168.11.20", "BGP session established")
	if mend(); metadata == readFile(t, c.path("ocp.cluster/install/metadata.json")) {
		t.Error("the certificates were not renewed")
	}

	t.Log("once nodes have booted, old certificates are explained")
	c.dateIgnition(25 * time.Hour)
	contains(t, c.fails("apply"), "last 24 hours and are 25 hours old", "lbcluster destroy")
	c.dateIgnition(0)

	interrupted := c.until("[6/8]", "apply")
	interrupted.Signal(syscall.SIGINT)
	if interrupted.Wait() != 1 || !strings.Contains(interrupted.Output(), `interrupted in phase "bootstrap"`) {
		t.Errorf("got %s", interrupted.Output())
	}
	c.kill(c.until("[7/8]", "apply"))
	last := c.until("[8/8]", "apply")
	if last.WaitUpTo(emulated) != 0 {
		t.Fatal("the last apply failed")
	}
	contains(t, last.Output(), "Console:     https://console-openshift-console.apps.ocp.example.test\n", "Kubeconfig:  "+c.path("ocp.cluster/install/auth/kubeconfig"), "done in ")
	c.said += last.Output()
}

func (c *installation) checkWhatWasBuilt() {
	t := c.t
	t.Log("every node has joined under its own name, with both certificates")
	nodes := fromJSON[cluster.Status](t, c.try("", "status", "-o", "json").Stdout).Nodes
	issued := c.kubectl("get", "csr", "-o", `go-template={{range .items}}{{if .status.certificate}}{{.spec.signerName}} {{.spec.username}}{{"\n"}}{{end}}{{end}}`)
	for _, n := range nodes[c.domains:] {
		contains(t, issued, "kubernetes.io/kubelet-serving system:node:"+n.Name+"\n")
		contains(t, c.ssh(n.Name, "ip -o address; nslookup -type=a any.name.apps.ocp.example.test; nslookup "+nodes[len(nodes)-1].IP.String()),
			n.IP.String()+"/24", "Address: 192.168.100.250", nodes[len(nodes)-1].Name+".ocp.example.test")
	}
	if infra := c.kubectl("get", "nodes", "-o", "name", "-l", "node-role.kubernetes.io/infra"); infra != "node/infra-00\n" {
		t.Errorf("the infra nodes are %q", infra)
	}
	contains(t, c.ssh("master-00", "cat /sysroot/etc/stand-in.json"), fmt.Sprint(`"MastersSchedulable":`, c.domains == 1))
	c.awaitHealthy()

	t.Log("the bootstrap node is gone from libvirt and from every load balancer")
	if left := c.host.Footprint(); strings.Contains(left, "bootstrap") {
		t.Error(left)
	}
	for i := range c.domains {
		if s := c.balancerStatus(i); len(s.Services[0].Backends) != c.domains || len(s.Services[1].Backends) != c.domains || s.Services[0].MinBackends != 1 {
			t.Errorf("got %+v", s.Services)
		}
	}
	c.ssh("loadbalancer-00", "sudo lbctl validate --strict /etc/routedlb/config.yaml && systemctl is-enabled routedlb")
	contains(t, c.host.Shell("qemu-img info -U /var/lib/libvirt/images/*/*master-00.qcow2"), "virtual size: 2 GiB", "backing file: ")

	t.Log("outsiders reach the API and ingress, and not the machine config")
	if _, body, err := c.Client.Get("https://192.168.100.250/"); !strings.HasPrefix(body, "ingress on ") {
		t.Errorf("got %q, %v", body, err)
	}
	cannotReach(t, c.Client, "192.168.100.240:6443", "192.168.100.240:22623", "192.168.11.20:22623", "192.168.11.20:22624")

	t.Log("the console is a node's serial port, and ssh trusts only the pinned key")
	c.host.WriteFile("type", `until grep -q "^42" screen; do echo 'expr 6 \* 7'; sleep 0.5; done; printf '\035'`)
	c.host.Shell(": > screen; timeout 60 sh type | " + raceBin + "/lbcluster console master-00 > screen; grep -q ^42 screen")
	c.host.Shell("cd ocp.cluster/keys; cp known_hosts ../../known; sed -i 's/^192.168.11.20 /# /; s/^192.168.11.2 /192.168.11.20 /' known_hosts")
	contains(t, c.try("", "ssh", "master-00", "true").Stderr, "Host key verification failed")
	c.host.Shell("cp known ocp.cluster/keys/known_hosts")
	contains(t, c.fails("ssh", "bootstrap"), "is gone")
	c.checkSecrets()
}

func (c *installation) awaitHealthy() {
	c.t.Helper()
	c.AwaitUpTo(emulated, "a healthy cluster", func() error {
		result := c.try("", "status", "-o", "json")
		routes := fromJSON[cluster.Status](c.t, result.Stdout).Routes
		return expect(result.Code == 0 && len(routes[0].Via) == c.domains && len(routes[1].Via) == c.domains, "%s", result.Stdout)
	})
}

func (c *installation) checkSecrets() {
	t := c.t
	passwords := fromJSON[struct {
		Passwords map[string]string `json:"bgp_passwords"`
	}](t, readFile(t, c.path("ocp.cluster/state.json"))).Passwords
	secrets := []string{lab.PullSecretAuth, passwords["rack1"], readFile(t, c.path("ocp.cluster/install/auth/kubeadmin-password")), "PRIVATE KEY"}
	public := c.said + c.ssh("loadbalancer-00", "sudo journalctl --no-pager; sudo cat /var/log/*.log; ps -ef; sudo find /etc/routedlb /var/lib/routedlb -type f -perm -o+r -exec cat {} +") +
		c.host.Shell(`cat ocp.cluster/router.log ocp.cluster/logs/* ocp.cluster/install/.openshift_install.log /var/log/libvirt/qemu/*
			for guest in $(virsh list --name); do virsh dumpxml $guest; done; find /var/lib/libvirt/images -type f -perm -o+r`)
	for _, secret := range secrets {
		if at := strings.Index(public, secret); at >= 0 {
			t.Errorf("a secret shows in: %s", public[max(at-200, 0):at+len(secret)])
		}
	}
	if open := c.host.Shell("find ocp.cluster /var/lib/libvirt/images/*/* -perm /077"); open != "" {
		t.Errorf("others may read:\n%s", open)
	}
}

// files lists the state folder's, with their times.
func (c *installation) files() string {
	var list bytes.Buffer
	_ = filepath.WalkDir(c.path("ocp.cluster"), func(path string, entry fs.DirEntry, _ error) error {
		if info, err := entry.Info(); err == nil && !entry.IsDir() && entry.Name() != "router.log" {
			fmt.Fprintln(&list, path, info.ModTime())
		}
		return nil
	})
	return list.String()
}

func (c *installation) checkLaterApplies() {
	t := c.t
	t.Log("a second apply changes nothing, and needs no installer")
	c.host.Shell("mv openshift-install gone")
	snapshot := func() string {
		return fmt.Sprint(c.host.Footprint(), c.host.Shell("virsh list"), c.files(), c.balancerStatus(0).Config)
	}
	before := snapshot()
	contains(t, c.ok("plan"), "nothing to change")
	if result := fromJSON[cluster.Result](t, c.ok("apply", "-o", "json")); !result.OK || len(result.Changes) > 0 || snapshot() != before {
		t.Errorf("got %+v, with:\n%s\nafter:\n%s", result, snapshot(), before)
	}
	c.host.WriteFile("other.yaml", edit(t, c.file, "100.250", "100.251"))
	contains(t, c.fails("apply", "-f", "other.yaml"), "ingress_vip cannot change")

	t.Log("it puts back an edited LB file, and a machine that was undefined, with its disk")
	c.ssh("loadbalancer-00", "sudo sed -i s/roundrobin/first/ /etc/routedlb/config.yaml")
	// The pool is to learn that the disk has been put back.
	disk := c.host.Shell(`virsh -q destroy ocp-infra-00; virsh -q undefine ocp-infra-00; cd /var/lib/libvirt/images/*-pool; disk=$(echo *infra-00.qcow2)
		mv $disk ..; virsh -q pool-refresh ocp-lbcluster; mv ../$disk .; stat -c '%i %w' $disk`)
	contains(t, c.fails("status"), "infra-00 is absent")
	contains(t, c.ok("plan"), "2 changes", "configure  machine  ocp-loadbalancer-00", "create     machine  ocp-infra-00")
	c.ok("apply")
	contains(t, disk, c.host.Shell("virsh domstate ocp-infra-00 | grep -q running; stat -c '%i %w' /var/lib/libvirt/images/*/*infra-00.qcow2"))
	c.ssh("loadbalancer-00", "! sudo grep first /etc/routedlb/config.yaml")
	c.host.Shell("mv gone openshift-install")
}

func (c *installation) checkDestroy() {
	t := c.t
	t.Log("destroy asks, resumes, and leaves nothing")
	built := c.host.Footprint()
	for _, answer := range []string{"", "no\n"} {
		if result := c.try(answer, "destroy"); result.Code != 1 || c.host.Footprint() != built {
			t.Fatalf("got %+v", result)
		}
	}
	c.kill(c.until("removing ocp-", "destroy", "--yes"))
	c.host.Shell("rm cluster.yaml")
	if result := c.try("ocp\n", "destroy", "--dir", "ocp.cluster"); result.Code != 0 {
		t.Errorf("got %+v", result)
	}
	contains(t, c.ok("destroy", "--dir", "ocp.cluster"), "nothing to destroy")
	c.leftNothing(c.before)
}
