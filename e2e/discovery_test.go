package e2e

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/internal/lab"
)

const workerLabel = "node-role.kubernetes.io/worker"

// nodeAPI is a real API server behind the load balancer that takes its Nodes from it.
type nodeAPI struct {
	*rig
	server *lab.Process
	admin  string
}

func startCluster(t *testing.T) *nodeAPI {
	l := lab.New(t, 11)
	c := &nodeAPI{rig: &rig{Lab: l, t: t, rack: l.Racks[0], router: l.StartRouter(lab.RouterOptions{Kind: lab.BIRD})}}
	c.m0, c.m1, c.w0 = c.standIn(10, 7000), c.standIn(11, 7000), c.standIn(12, 7000)
	startEtcd(t, l, c.rack.Nodes)
	c.admin = l.WriteFile("kube/admin", `{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: c}}],
  clusters: [{name: c, cluster: {server: "https://192.168.11.10:6443", insecure-skip-tls-verify: true}}], users: [{name: c, user: {token: test-token}}]}`)
	c.startServer()
	dir := filepath.Join(l.Dir, "kube")
	c.rack.Nodes.Start(nil, "kube-controller-manager", "--kubeconfig", c.admin, "--controllers", "serviceaccount-token-controller",
		"--leader-elect=false", "--secure-port", "0", "--service-account-private-key-file", dir+"/accounts.key", "--root-ca-file", dir+"/serving.crt")
	return c
}

func (c *nodeAPI) startServer() {
	c.server = startAPIServer(c.Lab, c.rack.Nodes, c.rack.IPv4(10))
	c.Await("the API", func() error { _, err := c.kubectl("", "get", "--raw", "/readyz"); return err })
}

func (c *nodeAPI) kubectl(stdin string, args ...string) (string, error) {
	return c.Client.Try(stdin, slices.Concat([]string{"kubectl", "--cache-dir", c.Dir + "/cache", "--kubeconfig", c.admin}, args)...)
}

func (c *nodeAPI) must(stdin string, args ...string) {
	c.t.Helper()
	if _, err := c.kubectl(stdin, args...); err != nil {
		c.t.Fatal(err)
	}
}

func (c *nodeAPI) addNode(name, label, ip string) {
	c.t.Helper()
	c.must(fmt.Sprintf(`{"apiVersion": "v1", "kind": "Node", "metadata": {"name": %q, "labels": {%q: ""}},
		"status": {"addresses": [{"type": "ExternalIP", "address": "192.168.20.2"}, {"type": "InternalIP", "address": %q}]}}`, name, label, ip),
		"create", "--validate=false", "-f", "-")
}

// followManual runs the commands of the manual's set-up, and returns the kubeconfig that they write.
func (c *nodeAPI) followManual() string {
	_, script, _ := strings.Cut(readFile(c.t, "../docs/kubernetes.md"), "```sh\n")
	script, _, _ = strings.Cut(script, "```")
	configs, _ := filepath.Abs("../configs")
	c.Client.Run("env", "-C", c.Dir, "HOME="+c.Dir, "KUBECONFIG="+c.admin, "SERVER=https://192.168.100.240:6443",
		"bash", "-ec", `ln -s "$0" configs`+"\n"+script, configs)
	return filepath.Join(c.Dir, "kubeconfig")
}

func (c *nodeAPI) awaitBackends(a *lab.Agent, want ...string) *api.Status {
	c.t.Helper()
	return a.Await(fmt.Sprint("the backends ", want), func(s *api.Status) bool {
		var names []string
		for _, b := range s.Services[1].Backends {
			names = append(names, b.Name+"="+b.State)
		}
		slices.Sort(names)
		return s.Ready && slices.Equal(names, want)
	})
}

func (c *nodeAPI) awaitTrafficAt(backend *lab.StandIn) {
	c.t.Helper()
	before := backend.Requests()
	c.Await("traffic at the Node", func() error {
		ask(c.t, c.Client, webURL)
		return expect(backend.Requests() > before, "it has had none")
	})
}

// Not parallel: an API server that starts takes both cores. The steps share one, and build on each other.
func TestBackendsFromKubernetes(t *testing.T) {
	c := startCluster(t)
	head := routed + "kubeconfig: ../kubeconfig\n" + edit(t, kubernetesService, "192.168.11.10-192.168.11.20", "192.168.11.10", "fall 2", "fall 5")
	discovering := head + edit(t, webService, "backend_hosts: [{name: w0, ip: 192.168.11.12}]", "backend_nodes: "+workerLabel)
	a := c.agent(head + webService).Start()
	c.awaitServing(a)
	c.addNode("worker-a", workerLabel, "192.168.11.12")
	c.addNode("infra", "node-role.kubernetes.io/infra", "192.168.11.11")
	c.addNode("liar", workerLabel, "127.0.0.1")
	end, stream := c.steady(webURL), c.Client.OpenStream(webPort)

	t.Log("the move from listed hosts waits for a way to the cluster, and for a selector that finds Nodes")
	a.WriteConfig(discovering)
	contains(t, a.Ctl("reload").Stderr, "it would have 0 backends", "cannot read")
	kubeconfig := c.followManual()
	a.WriteConfig(edit(t, discovering, "io/worker", "io/wroker"))
	contains(t, a.Ctl("reload").Stderr, "check the selector")
	a.WriteConfig(edit(t, discovering, "io/worker", "io/wroker", "name: web", "name: renamed"))
	contains(t, a.Ctl("reload").Stderr, "check the selector")
	a.Reload(discovering)
	if s := c.awaitBackends(a, "worker-a=up"); !s.Services[1].Backends[0].FromKubernetes {
		t.Errorf("got %+v", s.Services[1])
	}
	for _, forbidden := range [][]string{{"get", "secrets", "-A"}, {"get", "pods", "-A"}, {"get", "node", "infra"}, {"delete", "node", "infra"}} {
		out, _ := c.kubectl("", append([]string{"--kubeconfig", kubeconfig}, forbidden...)...)
		contains(t, out, "forbidden")
	}

	t.Log("churn moves new traffic, and cuts nothing")
	c.must("", "label", "node", "infra", workerLabel+"=")
	c.awaitBackends(a, "infra=up", "worker-a=up")
	c.awaitTrafficAt(c.m1)
	c.must("", "delete", "node", "worker-a")
	c.awaitBackends(a, "infra=up")
	for range 10 {
		if from := ask(t, c.Client, webURL).Backend; from != netip.MustParseAddrPort("192.168.11.11:7000") {
			t.Fatalf("%s still gets traffic", from)
		}
	}

	t.Log("the last Node stays until another has passed its checks")
	c.must("", "label", "node", "infra", workerLabel+"-")
	a.Await("the departure", func(s *api.Status) bool { return slices.Equal(s.Kubernetes.Departed, []string{"infra"}) })
	c.m0.SetReady(false)
	c.addNode("worker-b", workerLabel, "192.168.11.10")
	c.awaitBackends(a, "infra=up", "worker-b=down")
	contains(t, a.Ctl("status").Stdout, "stay backends while a service needs them: infra")
	c.m0.SetReady(true)
	c.awaitBackends(a, "worker-b=up")

	t.Log("a change waits rather than cut the oldest worker's connections")
	a.Reload(fmt.Sprintf("max_old_workers: 1\n%s", discovering))
	c.addNode("worker-c", workerLabel, "192.168.11.11")
	a.Await("the wait", func(s *api.Status) bool { return strings.Contains(s.Kubernetes.Waiting, "max_old_workers") })
	if metric(t, a, "kubernetes_change_waiting") != 1 || metric(t, a, "kubernetes_up") != 1 {
		t.Errorf("got:\n%s", metricsOf(t, a))
	}
	contains(t, a.Reload(discovering).Stdout, "reloaded")
	c.awaitBackends(a, "worker-b=up", "worker-c=up")
	if result := a.Ctl("restart"); result.Code != 0 {
		t.Errorf("got %+v", result)
	}
	end()
	if err := stream.Ping(); err != nil {
		t.Errorf("the connection to the deleted Node was cut: %v", err)
	}

	t.Log("the last known Nodes serve while the API is down, also after a rollback, and a reboot with a wrong selector")
	c.server.Kill()
	a.Await("the loss", func(s *api.Status) bool { return s.Kubernetes.Error != "" })
	a.Reload(head + webService)
	if result, err := api.NewClient(a.RunDir).RollBack(t.Context(), true); err != nil || !result.OK {
		t.Fatalf("got %+v, %v", result, err)
	}
	c.awaitBackends(a, "worker-b=up", "worker-c=up")
	a.WriteConfig(edit(t, discovering, "io/worker", "io/wroker"))
	a.Signal(syscall.SIGTERM)
	a.Wait()
	c.router.AwaitNextHops(ingressVIP)
	if err := os.RemoveAll(a.RunDir); err != nil {
		t.Fatal(err)
	}
	c.awaitBackends(a.Start(), "worker-b=up", "worker-c=up")
	c.router.AwaitNextHops(ingressVIP, lb1)
	c.awaitTrafficAt(c.m1)
	a.Await("the reasons", func(s *api.Status) bool { return s.Kubernetes.Error != "" && s.Config.LastGood })
	a.Reload(discovering)
	contains(t, a.Ctl("status").Stdout, "the last known 2 serve: cannot reach the API")
	c.startServer()
	c.must("", "delete", "node", "worker-c")
	status := c.awaitBackends(a, "worker-b=up")

	t.Log("a Node for a service that is down does not wait for max_old_workers, and the one that left is kept meanwhile")
	c.Client.OpenStream(webPort)
	a.Reload("max_old_workers: 1\n" + discovering + "    balance: leastconn\n")
	c.m0.SetReady(false)
	c.awaitBackends(a, "worker-b=down")
	c.must("", "delete", "node", "worker-b")
	a.Await("the departure", func(s *api.Status) bool { return s.Kubernetes.Departed != nil })
	c.addNode("worker-d", workerLabel, "192.168.11.12")
	c.awaitBackends(a, "worker-b=down", "worker-d=up")
	c.router.AwaitNextHops(ingressVIP, lb1)

	t.Log("lost rights are named, and the token shows nowhere")
	_, token, _ := strings.Cut(readFile(t, kubeconfig), `token: "`)
	if shown, _ := json.Marshal(status); strings.Contains(string(shown)+a.Output(), token[:40]) {
		t.Error("the token is shown")
	}
	c.must("", "delete", "clusterrolebinding", "routedlb-read-nodes")
	a.Ctl("restart")
	a.Await("the refusal", func(s *api.Status) bool {
		return s.Ready && strings.Contains(s.Kubernetes.Error, "may not list and watch")
	})
}
