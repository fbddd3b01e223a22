package spec

import (
	"strings"
	"testing"
)

const variables = `# mine
cluster_name = "lab"   // short
base_domain  = "corp.example"
gen_dir = "./gen"
openshift_installer = "../my \"tools\"/openshift-install"
cluster_network_cidr_address = "192.168.100.0/24"
cluster_network_name = "OCP_net"
cluster_network_bridge = "ocp0"
cluster_network_mac_oui = "52:54:01"
master_count = 3
worker_memory = "12"
infra_count = 2
bootstrap_cpu = 6
tags = ["a"]
`

func TestImportTerraform(t *testing.T) {
	text, notes, err := ImportTerraform("v.tfvars", []byte("\ufeff"+strings.ReplaceAll(variables, "\n", "\r\n")))
	if err != nil {
		t.Fatal(err)
	}
	c := mustParse(t, text)
	last := c.Inventory()[len(c.Inventory())-1]
	if c.DNSName() != "lab.corp.example" || c.Installer != `/my "tools"/openshift-install` || c.Domains[0].Bridge != "ocp0" || c.Master.Count != 3 ||
		c.Worker != (Machines{1, 2, 12, 120, 0, UpdateRoll}) || c.Bootstrap.CPU != 6 || last.IP.String() != "192.168.100.41" || last.MAC != "52:54:01:01:04:01" {
		t.Errorf("got:\n%s", text)
	}
	if got := notes.Error(); len(notes) != 2 || !strings.Contains(got, "v.tfvars:4:1: warning: not carried over: gen_dir; use --dir") || !strings.Contains(got, "tags") {
		t.Errorf("got %s", got)
	}
}

func TestImportTerraformJSON(t *testing.T) {
	text, _, err := ImportTerraform("v.json", []byte(`{"cluster_name": "lab", "base_domain": "corp.example", "worker_count": 4}`))
	if err != nil || mustParse(t, text).Worker.Count != 4 {
		t.Errorf("%v:\n%s", err, text)
	}
}

func TestImportTerraformRefusals(t *testing.T) {
	for text, want := range map[string]string{
		"cluster_name = \"a\nb = 1":                   "v:1:1:",
		"a = 1\ncluster_name = var.name":              "v:2:1: variables not allowed",
		edit(t, variables, "count = 3", "count = 2"):  "1, 3 or 5",
		edit(t, variables, `"12"`, `"1}\nworker: {"`): "memory",
		"a = " + strings.Repeat("[", 1<<20):           "limit of 64 KiB",
	} {
		if _, _, err := ImportTerraform("v", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
