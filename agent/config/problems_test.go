package config

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"
)

func problemsOf(text string) Problems {
	file, err := Parse("f", []byte(text), Options{})
	if err == nil {
		return file.Warnings
	}
	problems, _ := errors.AsType[Problems](err)
	return problems
}

func TestEachMistakeDrawsOneMessage(t *testing.T) {
	const another = "  - {name: b, vips: [192.168.100.240], frontend_port: 80, backend_port: 80, backend_hosts: [10.0.0.1]}\n"
	for _, tc := range []struct{ old, new, place, want string }{
		{"frontend_port", "fronted_port", "9:5", `unknown key "fronted_port"; did you mean "frontend_port"?`},
		{"    frontend_port: 6443\n", "", "6:5", `frontend_port is missing; add it`},
		{"    backend_port: 6443\n", "", "6:5", `backend_port is missing`},
		{"frontend_port: 6443", "frontend_port: 0", "9:20", "from 1 to 65535"},
		{"frontend_port: 6443", "frontend_port: 0443", "9:20", "no leading zero"},
		{"frontend_port: 6443", "frontend_port: 8404", "9:20", "taken by the stats page"},
		{"frontend_port: 6443", "frontend_port: [1, 2]", "9:20", "must be one value"},
		{"frontend_port: 6443", "frontend_port:6443", "9:5", "not valid YAML"},
		{"required: true", "required: maybe", "8:15", "neither true nor false"},
		{"required: true", "name: again", "8:5", `"name" is repeated from line 6`},
		{"required: true", "allow_from: []", "8:17", "everyone or no one"},
		{"required: true", "allow_from: [10.0.0.0/33]", "8:18", "not a network"},
		{"required: true", "allow_from: [10.0.0.5/24]", "8:18", "one host or a whole network"},
		{" [192.168.100.240]", "", "7:5", "vips has no value"},
		{"  - ip: 192.168.11.1\n    password: 0123\n", "", "2:1", "no route would be announced"},
		{"bgp_neighbors:\n  - ip: 192.168.11.1\n    password: 0123\n", "", "1:10", "warning: bgp_asn is set"},
		{" 0123", "", "4:14", "warning: neighbor 1: password has no value"},
		{" httpchk GET /readyz HTTP/1.0", "", "11:5", "healthcheck has no value"},
		{"inter 1s", "inter 1", "12:19", "as milliseconds"},
		{"required: true", "min_backends: 0", "8:19", "warning: "},
		{"required: true", "min_backends: 2", "8:19", "can never be healthy"},
		{"    required", "\trequired", "8:1", "a tab"},
		{"    required", "   required", "8:4", "not valid YAML"},
		{"name: api", "name: my api", "6:11", "use only letters"},
		{"name: m0", `name: "m0\n  server x 10.0.0.1:1"`, "14:15", "line break"},
		{"check inter 1s", `"check\n  server x 10.0.0.1:1"`, "12:19", "line break"},
		{"httpchk GET /readyz HTTP/1.0", `"httpchk GET /\n  stats enable"`, "11:18", "line break"},
		{"check inter 1s", "“check”", "12:19", "typographic quotes"},
		{"[192.168.100.240]", "[192.168.100.240/24]", "7:12", "write 192.168.100.240"},
		{"[192.168.100.240]", "[127.0.0.1]", "7:12", "cannot be routed"},
		{"[192.168.100.240]", "[192.168.11.1]", "7:12", "address of a node or a neighbor"},
		{"[192.168.100.240]", "[]\n    vips_only: yes", "8:16", "nothing could reach"},
		{"192.168.11.10", "master.example.com", "15:13", "names are not resolved"},
		{"192.168.11.10", "192.168.11.10:6443", "15:13", "port under its own key"},
		{"192.168.11.10", "192.168.11.10/24", "15:13", "one host or a whole network"},
		{"192.168.11.10", "192.168.11.20-192.168.11.10", "15:13", "backwards"},
		{"192.168.11.10", "192.168.11.10-20", "15:13", "write both in full"},
		{"required: true", "backend_nodes: worker", "8:20", "needs a way to the cluster"},
		{"required: true", "backend_nodes: a b c", "8:20", "not a label selector"},
		{"required: true", "backend_nodes:", "8:5", "every Node or none"},
		{"192.168.11.10", "10.0.0.0/8", "15:13", "limit of 4096"},
		{"192.168.11.10", "192.168.100.240", "15:13", "proxy to itself"},
		{"192.168.11.10", "127.0.0.1", "15:13", "proxy to itself"},
		{"192.168.11.10", "{{ ip }}", "15:13", "template expression"},
		{"192.168.11.10", "192.168.11.10\n      - {name: m0, ip: 10.0.0.1}", "16:16", `line 14 is called "m0" too`},
		{"192.168.11.10\n", "192.168.11.10\n" + strings.Replace(another, "name: b", "name: api", 1), "16:12", "has this name too"},
		{"192.168.11.10\n", "192.168.11.10\n" + strings.Replace(another, "frontend_port: 80", "frontend_port: 6443", 1), "16:55", "listens on 192.168.100.240:6443 too"},
		{"192.168.11.10\n", "192.168.11.10\n---\nmore: 1\n", "17:1", "second document"},
		{"bgp_asn: 64998\n", "", "2:3", "bgp_asn is missing"},
		{"bgp_asn: 64998", "bgp_asn: 4294967296", "1:10", "not a usable AS number"},
		{"bgp_asn: 64998", "bgp_asn: 64998\naddress: 192.168.11.10", "16:13", "proxy to itself"},
		{"password: 0123", "bfd: {interval: 1ms}", "4:21", "from 10ms to 1m"},
		{"password: 0123", "bfd: perhaps", "4:10", "neither true nor false"},
		{"password: 0123", "bfd: true\n    multihop: 3", "4:10", "warning: neighbor 1: bfd works over one hop"},
		{"password: 0123", "graceful_restart: 5", "4:23", "with a unit"},
		{"password: 0123", "keepalive_interval: 8s", "4:25", "over half of hold_time"},
		{"password: 0123", "interface: eth0", "4:16", "both given"},
		{"password: 0123", `source_address: "fd00::1"`, "4:21", "different families"},
		{"ip: 192.168.11.1\n", "remote_as: 1\n", "3:5", "ip is missing"},
		{"services:", "flap_damping: {max: 2m}\nservices:", "5:21", "from 100ms to 1m"},
		{"services:", "flap_damping: {max: 1s}\nservices:", "5:15", "above max"},
		{"services:", "route_attributes: {communities: 70000:1}\nservices:", "5:33", "not a community"},
		{"services:", "route_attributes: {local_preference: 5}\nservices:", "5:38", "only to internal"},
		{"services:", "vip_attributes: {vip: 10.0.0.1}\nservices:", "5:23", "no service has the VIP"},
		{"required: true", "proxy_protocol: v3", "8:21", "v1, v2 or false"},
		{"check inter 1s", "send-proxy\n    proxy_protocol: v2", "13:21", "other version"},
		{"password: 0123", "remote_as: extern", "4:16", "or external, or internal"},
		{"password: 0123", "hold_time: 9", "4:16", "with a unit"},
		{"password: 0123", "hold_time: 1s", "4:16", "from 3s to 1h"},
		{"password: 0123", "password: null", "4:15", "put it in quotes"},
		{"password: 0123", "password: !vault |\n      $ANSIBLE_VAULT;1.1;AES256\n      3132", "4:15", "password_file"},
		{"password: 0123", "password: a\n    password_file: b", "5:20", "keep one"},
		{"ip: 192.168.11.1\n", "ip: fe80::1\n", "3:9", "add its interface"},
	} {
		got := problemsOf(edit(t, single, tc.old, tc.new))
		if len(got) != 1 || !strings.HasPrefix(got[0].String(), "f:"+tc.place+": ") || !strings.Contains(got[0].String(), tc.want) {
			t.Errorf("%q: want %s and %q, got:\n%v", tc.new, tc.place, tc.want, got)
		}
	}
}

func TestAllMistakesComeAtOnceAndInOrder(t *testing.T) {
	got := problemsOf(edit(t, single, "192.168.11.10", "nowhere", "check inter 1s", "chekc fall two", "name: api", "name: a b", "64998", "x"))
	var lines []int
	for _, p := range got {
		lines = append(lines, p.Line)
	}
	if want := []int{1, 6, 12, 12, 15}; !slices.Equal(lines, want) {
		t.Errorf("want lines %v, got:\n%v", want, got)
	}
}

func TestMistakeInASharedValueIsReportedOnce(t *testing.T) {
	if got := problemsOf(edit(t, fleet, "192.168.11.10", "nowhere", "    services: &services\n  lb3", "    services: *services\n  lb3")); len(got) != 1 {
		t.Errorf("got:\n%v", got)
	}
}

func TestUnroutedNodesThatShareAVIPDrawAWarning(t *testing.T) {
	got := problemsOf("configs:\n  a: &a {services: [{name: s, vips: 10.0.0.9, frontend_port: 1, backend_port: 1, backend_hosts: 10.0.0.1}]}\n  b: *a\n")
	if len(got) != 1 || !got[0].Warning || !strings.Contains(got[0].Message, "both will answer ARP") {
		t.Errorf("got:\n%v", got)
	}
}

func TestLimits(t *testing.T) {
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n"
	for _, n := range "12345678" {
		bomb += "a" + string(n) + ": &a" + string(n) + " [" + strings.Repeat("*a"+string(n-1)+", ", 10) + "]\n"
	}
	for want, text := range map[string]string{
		"larger than the limit":       strings.Repeat("#", 33<<20),
		"deeper than the limit":       strings.Repeat("[", 100) + strings.Repeat("]", 100),
		"aliases expanded":            bomb,
		"stands inside the value":     "services: &s [*s]",
		"items, and the limit is":     "services: [" + strings.Repeat("{}, ", 5001) + "]",
		"limit of 1000000 backends":   "services:\n" + strings.Repeat("- backend_hosts: 10.1.0.0/20\n", 250),
		"passes the limit of 1000000": "configs: {<<: {a: {services: [" + strings.Repeat("{backend_hosts: 10.1.0.0/20},", 250) + "]}}}",
		// The syntax errors at their ends show that these are refused unparsed.
		"more items than the limit of 5000":             "services:\n" + strings.Repeat("- name: "+strings.Repeat("x", 300)+"\n", 5001) + "]",
		"more items than the limit of 10000":            `{"services":[{"backend_hosts":[` + strings.Repeat(`{"ip":"10.0.0.1"},`, 100_000),
		"the file holds more than the limit of 5000000": "a: [" + strings.Repeat("a,", 5_000_000),
		"limit of 1000000 in all":                       "services:\n" + strings.Repeat("- backend_hosts: ["+strings.Repeat("a,", 9999)+"a]\n", 101) + "]",
		"10000 backends in a serv":                      edit(t, single, "192.168.11.10", "10.1.0.0/20\n      - 10.2.0.0/20\n      - 10.3.0.0/20"),
	} {
		if got := problemsOf(text); len(got) != 1 || !strings.Contains(got[0].Message, want) {
			t.Errorf("want %q, got:\n%.500v", want, got)
		}
	}
}

func TestRangeThatMayHoldAnotherNodeDrawsAWarning(t *testing.T) {
	got := problemsOf(edit(t, fleet, "[192.168.11.10]", "[192.168.12.2-192.168.12.20]"))
	if !strings.Contains(got.Error(), `may hold node "lb2"`) || strings.Contains(got.Error(), `node "lb1"`) {
		t.Errorf("got:\n%v", got)
	}
}

func TestMachinesOwnAddressIsNoVIP(t *testing.T) {
	on := func(address string) Options {
		return Options{Machine: &Machine{Addresses: []netip.Prefix{netip.MustParsePrefix(address)}}}
	}
	load(t, single, on("192.168.100.240/32")) // left by an earlier agent
	if _, err := Parse("f", []byte(single), on("192.168.100.240/24")); err == nil {
		t.Error("an interface's address passed for a VIP")
	}
}
