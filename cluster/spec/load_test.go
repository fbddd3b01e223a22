package spec

import (
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"gopkg.in/yaml.v3"
	"pgregory.net/rapid"
)

const least = `cluster_name: ocp
base_domain: example.test
api_vip: 192.168.100.240
ingress_vip: 192.168.100.250
failure_domains:
  - {name: rack1, cidr: 192.168.11.0/24}
`

const publicKey = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"

const everyKey = least + `  - {name: rack2, cidr: 192.168.12.0/24, pool: fast, bridge: mine}
  - {name: far, cidr: 10.1.0.0/23, libvirt_uri: "qemu+ssh://root@far/system", bridge: br0, router: {ip: 10.1.1.254, asn: 65000, password_file: far.txt}}
api_int_vip: 192.168.100.241
openshift_installer: bin/install
pull_secret_file: secret.json
master: {count: 5, cpu: 8, memory: 32, disk_size: 200}
worker: {count: 0}
infra: {count: 2, generation: 2, update_mode: all}
bootstrap: {cpu: 2}
loadbalancer: {image: "https://images.example.test/c9.qcow2", package: a.deb, asn: 4200000000}
node_image: rhcos.qcow2
domain_type: qemu
pod_network: 10.200.0.0/16
host_prefix: 24
service_network: 10.201.0.0/16
proxy: {http: "http://me:hunter2@proxy:3128", no_proxy: [.lan]}
trust_bundle_file: ca.pem
mirrors: [{source: a.example.test/ocp, mirrors: [b.example.test/ocp]}]
cluster_id: 0
mac_oui: 02:00:10
ssh_keys: ["` + publicKey + ` me"]
name_servers: 192.0.2.53
bastion: {host: jump.example.test, user: me, key_file: id, host_key: ` + publicKey + `}
addons: [one, /two]
backup: {to: s3://vault/ocp, keep: 3, endpoint: "http://127.0.0.1:9000", region: here, credentials_file: aws}
dns: {ttl: 60, rfc2136: {server: 192.0.2.53, key_file: tsig.key}}
`

func edit(t *testing.T, text, from, to string) string {
	t.Helper()
	if !strings.Contains(text, from) {
		t.Fatalf("no %q to replace", from)
	}
	return strings.Replace(text, from, to, 1)
}

func mustParse(t rapid.TB, text string) *Cluster {
	t.Helper()
	c, _, err := Parse("/etc/f.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestMistakesAreNamedAndPlaced(t *testing.T) {
	for text, want := range map[string]string{
		least + "master: {count: 2}":                                               "f:7:17: master: etcd needs 1, 3 or 5 masters, not 2",
		least + "wroker: {count: 2}":                                               `did you mean "worker"?`,
		least + "worker: {memory: 16G}":                                            "f:7:18:",
		least + "worker: {count: 256}":                                             `worker-215 would be 192.168.11.255, which does not fit failure domain "rack1"`,
		least + "infra: {count: 11}":                                               "holds 10 infra nodes at most",
		least + "pod_network: 192.168.0.0/16":                                      `failure domain "rack1" overlaps pod_network`,
		least + "service_network: 100.64.0.0/20":                                   "overlaps a network that OpenShift reserves",
		least + "pod_network: 10.0.0.0/22":                                         "too few /23 blocks for 5 nodes",
		least + "proxy: {http: 'https://proxy'}":                                   "only by http://",
		least + "proxy: {http: 'http://proxy', no_proxy: ['*']}":                   "f:7:42: proxy: no_proxy takes",
		least + "master: {update_mode: all}":                                       "only for worker and infra",
		least + "worker: {update_mode: some}":                                      "write roll, all or none",
		least + "ssh_keys: [hunter2]":                                              "f:7:12: ssh_keys: this is not a public SSH key",
		least + "bastion: {host: a, user: b}":                                      "host_key",
		least + "bastion: {host: 'a:22', user: b, host_key: " + publicKey + "}":    "a port under port",
		least + "backup: https://vault/ocp":                                        "neither a folder nor a bucket",
		least + "backup: {keep: 0}":                                                "f:7:16:",
		least + "backup: {region: here}":                                           "are for a bucket",
		least + "backup: {encrypt_to: AGE-SECRET-KEY-hunter2}":                     "public keys of age",
		least + "backup: {to: s3://vault, endpoint: 'http://me:hunter2@a'}":        "no user and no path",
		least + "dns: {rfc2136: {server: a, key_file: b}, route53: {zone_ids: c}}": "keep one",
		least + "mac_oui: 01:00:5e":                                                "not the start of a unicast MAC",
		least + "loadbalancer: {package: agent.tar}":                               "neither an RPM nor a deb",
		least + "proxy: {http: 'me:hunter2@proxy'}":                                "this is not a URL",
		least + "  - {name: rack1, cidr: 192.168.12.0/24}":                         "another has this name",
		least + "  - {name: rack2, cidr: 192.168.11.128/25}":                       `"rack2" overlaps failure domain "rack1"`,
		edit(t, least, "100.240", "11.240"):                                        "api_vip overlaps",
		edit(t, least, "100.250", "100.240"):                                       "ingress_vip overlaps api_vip",
		edit(t, least, "192.168.11.0/24", "fd00::/64"):                             "not routable IPv4",
		edit(t, least, "192.168.11.0/24", "192.168.11.0/28"):                       "master-00 would be 192.168.11.20",
		edit(t, least, "ocp", `"o<c>p\n"`):                                         "is no DNS label",
		edit(t, least, "/24", "/24, libvirt_uri: qemu+ssh://a/system"):             "cannot route for another host",
		edit(t, least, "/24", "/24, router: 192.168.11.1"):                         "add bridge",
		edit(t, least, "/24", "/24, router: 192.168.11.2, bridge: b"):              "the address that loadbalancer-00 needs",
		edit(t, least, "/24", `/24, bridge: 'a" drop'`):                            "the bridge's name must be",
		edit(t, least, "api_vip", "#"):                                             "api_vip",
		"":                                                                         "empty",
		"- a":                                                                      "f:1:1:",
		least + strings.Repeat("  - {name: a}\n", 100000):                          "64",
	} {
		if _, _, err := Parse("f", []byte(text)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("want %q, got %v for:\n%.400s", want, err, text)
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(everyKey)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for _, text := range []string{"\ufeff" + everyKey, strings.ReplaceAll(everyKey, "\n", "\r\n"), string(wide), "---\n" + everyKey, edit(t, everyKey, "count: 5", `count: "5"`)} {
		if got := mustParse(t, text); !reflect.DeepEqual(got, mustParse(t, everyKey)) {
			t.Errorf("got %+v", got)
		}
	}
}

// The state holds the file in this form.
func TestAMarshalledClusterLoadsAsItWas(t *testing.T) {
	for _, text := range []string{least, Example, everyKey} {
		c := mustParse(t, text)
		stored, _ := yaml.Marshal(c)
		if again, _, err := Parse("/elsewhere/state.json", stored); err != nil || !reflect.DeepEqual(again, c) {
			t.Errorf("%v, from:\n%s", err, stored)
		}
	}
}

func TestFixedKeysChanged(t *testing.T) {
	const first, second = "  - {name: rack1, cidr: 192.168.11.0/24}\n", "  - {name: rack2, cidr: 192.168.12.0/24}\n"
	base := least + second + "cluster_id: 1\n"
	for next, want := range map[string]string{
		edit(t, base, "100.240", "100.1"):            "api_vip, api_int_vip",
		edit(t, base, "12.0/24", "13.0/24, pool: a"): "failure_domains.cidr, failure_domains.pool",
		edit(t, base, "ocp", "other"):                "cluster_name",
		edit(t, base, second, ""):                    "the number of failure_domains",
		edit(t, base, first+second, second+first):    "the order of failure_domains",
		base + "master: {count: 5, cpu: 8}":          "master.count",
		edit(t, base, "/24", "/24, libvirt_uri: 'qemu+unix:///system'") + "worker: {count: 3, memory: 9}\nnode_image: a\nloadbalancer: {image: b, generation: 1}\naddons: c": "",
	} {
		if got := strings.Join(mustParse(t, base).FixedKeysChanged(mustParse(t, next)), ", "); got != want {
			t.Errorf("got %q for:\n%s", got, next)
		}
	}
}

func TestInventory(t *testing.T) {
	var got []string
	for _, n := range mustParse(t, edit(t, edit(t, Example, "count: 2", "count: 32"), "count: 0", "count: 1")+"cluster_id: 7\n").Inventory() {
		got = append(got, fmt.Sprint(n.Name, " ", n.Domain, " ", n.IP, " ", n.MAC))
	}
	for _, want := range []string{
		"loadbalancer-02 rack3 192.168.13.2 52:54:00:07:00:02", "bootstrap rack1 192.168.11.10 52:54:00:07:01:00", "master-01 rack2 192.168.12.20 52:54:00:07:02:01",
		"worker-29 rack3 192.168.13.39 52:54:00:07:03:1d", "worker-31 rack2 192.168.12.50 52:54:00:07:03:1f", "infra-00 rack1 192.168.11.40 52:54:00:07:04:00",
	} {
		if !slices.Contains(got, want) {
			t.Errorf("%s is not in %q", want, got)
		}
	}
}

func TestNodesAreDistinctAndNeverMove(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := least
		for i := range rapid.IntRange(0, 4).Draw(t, "more domains") {
			text += fmt.Sprintf("  - {name: d%d, cidr: 10.0.%[1]d.0/24}\n", i)
		}
		text += fmt.Sprintf("master: %d\ninfra: %d\n", 2*rapid.IntRange(0, 2).Draw(t, "masters")+1, rapid.IntRange(0, 10).Draw(t, "infra"))
		workers := rapid.IntRange(1, 200).Draw(t, "workers")
		c, grown := mustParse(t, fmt.Sprint(text, "worker: ", workers)), mustParse(t, fmt.Sprint(text, "worker: ", workers+5)).Inventory()
		addresses, macs := map[netip.Addr]bool{}, map[string]bool{}
		for _, n := range c.Inventory() {
			if addresses[n.IP] || macs[n.MAC] || !c.DomainOf(n).CIDR.Contains(n.IP) || !slices.Contains(grown, n) {
				t.Fatalf("%+v", n)
			}
			addresses[n.IP], macs[n.MAC] = true, true
		}
		for _, n := range grown {
			if surplus, found := c.Surplus(n.Name); found == addresses[n.IP] || found && surplus != n {
				t.Fatalf("got %+v for %+v", surplus, n)
			}
		}
	})
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(everyKey))
	f.Fuzz(func(t *testing.T, data []byte) {
		if c, _, err := Parse("/f", data); err == nil {
			stored, _ := yaml.Marshal(c)
			if again := mustParse(t, string(stored)); c.FixedKeysChanged(again) != nil || !slices.Equal(c.Inventory(), again.Inventory()) {
				t.Errorf("it changed in being stored:\n%s", stored)
			}
		}
	})
}
