package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/routedlb/routedlb/internal/lab"
)

func lbclusterIn(t *testing.T, dir string, args ...string) lab.Result {
	t.Helper()
	return lab.Execute(t, slices.Concat([]string{"env", "-C", dir, "PATH=/absent", filepath.Join(releaseBin, "lbcluster")}, args)...)
}

func TestClusterCommandsThatNeedNothing(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	run := func(code int, args ...string) string {
		t.Helper()
		result := lbclusterIn(t, l.Dir, args...)
		if result.Code != code {
			t.Errorf("%v: %+v", args, result)
		}
		return result.Stdout + result.Stderr
	}
	contains(t, run(1, "validate"), "cluster.yaml")
	run(0, "init")
	contains(t, run(1, "init"), "exists")
	contains(t, run(0, "validate", "--strict"), "9 machines in 3 failure domains")
	nodes := fromJSON[struct{ Nodes []map[string]string }](t, run(0, "inventory", "-o", "json")).Nodes
	if last := nodes[8]; len(last) != 5 || last["name"] != "worker-01" || last["role"] != "worker" || last["failure_domain"] != "rack2" || last["ip"] != "192.168.12.30" || !strings.HasSuffix(last["mac"], ":03:01") {
		t.Errorf("got %v", nodes)
	}
	contains(t, run(0, "render", "--out", "out"), "placeholder for the pull secret")
	contains(t, output(t, "env", "-C", l.Dir+"/out", "find", ".", "-type", "f"),
		"./install-config.yaml", "./routedlb.yaml", "./networks/rack3.xml", "./domains/master-02.xml", "./manifests/cluster-scheduler-02-config.yaml")
	if result := lbctl(t, "validate", "--strict", l.Dir+"/out/routedlb.yaml"); result.Code != 0 {
		t.Errorf("got %+v", result)
	}
	contains(t, run(1, "status", "-o", "json"), "there is no cluster", `"healthy": false`)
	for _, command := range []string{"roll", "backup", "restore", "stop", "start"} {
		contains(t, run(1, command), "there is no cluster")
	}
	for _, usage := range [][]string{{}, {"render"}, {"ssh"}, {"apply", "now"}, {"plan", "-o", "xml"}, {"roll", "--cancel", "worker-00"}, {"dns", "--resolver", "::1"}, {"backup", "--list", "--schedule", "daily"}} {
		run(2, usage...)
	}
	contains(t, run(1, "validate", "/dev/zero"), "limit")

	l.WriteFile("terraform.tfvars", "cluster_name = \"lab\"\nbase_domain = \"example.test\"\ninfra_count = 1\n")
	l.WriteFile("imported.yaml", run(0, "import", "terraform.tfvars"))
	contains(t, run(0, "inventory", "-f", "imported.yaml"), "192.168.200.40  52:54:00:01:04:00")

	t.Log("a state of a later release is refused by name")
	l.WriteFile("ocp.cluster/state.json", `{"version": 3}`)
	for _, command := range []string{"apply", "plan", "status", "destroy"} {
		contains(t, run(1, command), "format version 3")
	}
	contains(t, lbclusterIn(t, l.Dir+"/out", "destroy", "-f", "../cluster.yaml").Stderr, "format version 3")
	contains(t, run(0, "render", "--out", "out"), "without the keys and passwords", "format version 3")
}

// The stand-in holds it against the real schema, where the samples are to be had.
func TestInstallerTakesEveryKeyOfTheInstallConfig(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	openShift := l.NewOpenShift(releaseBin)
	l.WriteFile("ca.pem", "\ufeff"+strings.ReplaceAll(string(openShift.Certificate), "\n", "\r\n"))
	l.WriteFile("pull-secret.json", "\ufeff{\r\n \"auths\": {\"a\": {\"auth\": \"b\"}}\r\n}\r\n")
	l.WriteFile("cluster.yaml", lab.ClusterFile(3, 5, 0, 0, "a.deb")+`pod_network: 10.8.0.0/16
host_prefix: 24
service_network: 10.9.0.0/16
proxy: {https: "http://me:a%23b@proxy.example.test:3128", no_proxy: [.lan]}
trust_bundle_file: ca.pem
mirrors: [{source: a.example.test/ocp, mirrors: [b.example.test/ocp]}]
`)
	if result := lbclusterIn(t, l.Dir, "render", "--out", "out"); result.Code != 0 || result.Stderr != "" {
		t.Fatalf("got %+v", result)
	}
	config := readFile(t, l.Dir+"/out/install-config.yaml")
	contains(t, config, "replicas: 5", "cidr: 192.168.13.0/24", "cidr: 10.8.0.0/16\n      hostPrefix: 24", "- 10.9.0.0/16", "httpsProxy: http://me:a%23b@proxy",
		"noProxy: .lan,.ocp.example.test,192.168.100.240,192.168.100.250", "BEGIN CERTIFICATE", "- b.example.test/ocp")
	contains(t, readFile(t, l.Dir+"/out/manifests/cluster-scheduler-02-config.yaml"), "mastersSchedulable: true")
	if info, _ := os.Stat(l.Dir + "/out/install-config.yaml"); info.Mode() != 0o600 {
		t.Errorf("its mode is %s", info.Mode())
	}
	cases := map[string]int{config: 0, edit(t, config, "10.9.0.0", "10.8.0.0"): 3}
	if os.Getenv("ROUTEDLB_SAMPLES") != "" {
		cases[edit(t, config, "hostPrefix", "prefix")] = 3
	}
	for text, code := range cases {
		l.WriteFile("out/install-config.yaml", text)
		if result := lab.Execute(t, "env", "STAND_IN_DIR="+openShift.Dir, releaseBin+"/installer", "create", "manifests", "--dir", l.Dir+"/out"); result.Code != code {
			t.Errorf("got %+v for:\n%s", result, text)
		}
	}
}
