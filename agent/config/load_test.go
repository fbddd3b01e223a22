package config

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"reflect"
	"strings"
	"testing"

	"gopkg.in/yaml.v3"

	"github.com/routedlb/routedlb/haproxy"
)

const single = `bgp_asn: 64998
bgp_neighbors:
  - ip: 192.168.11.1
    password: 0123
services:
  - name: api
    vips: [192.168.100.240]
    required: true
    frontend_port: 6443
    backend_port: 6443
    healthcheck: httpchk GET /readyz HTTP/1.0
    backend_opts: check inter 1s
    backend_hosts:
      - name: m0
        ip: 192.168.11.10
`

const fleet = `ansible_user: someone
configs:
  lb1:
    bgp_asn: 64998
    bgp_neighbors: [{ip: 192.168.11.1}]
    services: &services
      - &api {name: api, vips: [192.168.100.240], frontend_port: 6443, backend_port: 6443, backend_hosts: [192.168.11.10]}
      - {<<: *api, name: mcs, frontend_port: 22623}
  lb2:
    bgp_asn: 64998
    bgp_neighbors: [{ip: 192.168.12.1}]
    services: &services
  lb3:
    address: 192.168.13.2
    bgp_asn: 64998
    bgp_neighbors: [{ip: 192.168.12.1}]
    services: *services
`

func edit(t *testing.T, text string, pairs ...string) string {
	t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		if !strings.Contains(text, pairs[i]) {
			t.Fatalf("%q is not in the file", pairs[i])
		}
		text = strings.Replace(text, pairs[i], pairs[i+1], 1)
	}
	return text
}

func load(t *testing.T, text string, options Options) *File {
	t.Helper()
	file, err := Parse("f", []byte(text), options)
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func TestDefaults(t *testing.T) {
	n := load(t, single, Options{}).Nodes[0]
	s := n.Services[0]
	if !n.Stats || n.StatsPort != 8404 || n.StallTimeout.String() != "1s" || n.Neighbors[0].HoldTime.String() != "9s" ||
		n.Neighbors[0].BFD != (BFD{true, 300e6, 3}) || n.Neighbors[0].GracefulRestart != 5e9 || n.MaxOldWorkers != 64 || n.FlapDamping.Enabled ||
		n.Neighbors[0].Password != "0123" || s.MinBackends != 1 || s.Balance.String() != "roundrobin" ||
		len(s.Backends) != 1 || s.Backends[0].Address.String() != "192.168.11.10:6443" {
		t.Errorf("got %+v", n)
	}
	if shown := fmt.Sprintf("%v %+v %#v", n, n, n); strings.Contains(shown, "0123") {
		t.Errorf("the password shows in %s", shown)
	}
}

func TestAnchorsAndMergeKeys(t *testing.T) {
	file := load(t, fleet, Options{})
	for _, n := range file.Nodes {
		if !reflect.DeepEqual(n.Services, file.Nodes[0].Services) || n.Services[1].FrontendPort != 22623 || n.Services[1].BackendPort != 6443 {
			t.Errorf("%s has %+v", n.Name, n.Services)
		}
	}
	const want = "f:12:15: warning: &services has no value, and is read as the one on line 6; write *services"
	if len(file.Nodes) != 3 || len(file.Warnings) != 1 || !strings.HasPrefix(file.Warnings[0].String(), want) {
		t.Errorf("%d nodes, warnings:\n%v", len(file.Nodes), file.Warnings)
	}
}

func TestChoosingTheNode(t *testing.T) {
	machine := func(hostname, address string) *Machine {
		return &Machine{hostname, []netip.Prefix{netip.MustParsePrefix(address)}}
	}
	for _, tc := range []struct {
		options Options
		want    string
	}{
		{Options{Node: "lb2", Machine: machine("lb1", "192.168.11.2/24")}, "lb2"},
		{Options{Machine: machine("LB2.example.com", "192.168.11.2/24")}, "lb2"},
		{Options{Machine: machine("vm", "192.168.11.2/24")}, "lb1"},
		{Options{Machine: machine("vm", "192.168.13.2/16")}, "lb3"},
		{Options{Machine: machine("vm", "192.168.12.2/24")}, "the nodes lb2, lb3 all fit this machine; choose one with --node"},
		{Options{Machine: machine("vm", "10.0.0.1/8")}, "none of the nodes lb1, lb2, lb3"},
		{Options{Node: "lb"}, `there is no node "lb"; did you mean "lb1"?`},
	} {
		file, err := Parse("f", []byte(fleet), tc.options)
		if err == nil && (len(file.Nodes) != 1 || file.Nodes[0].Name != tc.want) || err != nil && (len(tc.want) == 3 || !strings.Contains(err.Error(), tc.want)) {
			t.Errorf("want %q, got %+v, %v", tc.want, file, err)
		}
	}
}

func TestAnotherNodesMistakeDoesNotStopThisOne(t *testing.T) {
	text := edit(t, fleet, "address: 192.168.13.2", "address: nowhere")
	load(t, text, Options{Node: "lb1"})
	if _, err := Parse("f", []byte(text), Options{}); err == nil {
		t.Error("the whole fleet passed")
	}
}

func TestRanges(t *testing.T) {
	for hosts, want := range map[string]string{
		"{name: r, ip: 10.0.0.254-10.0.1.0}":                        "r-10.0.0.254 r-10.0.0.255 r-10.0.1.0",
		"{ip: 10.0.0.0/30}":                                         "10.0.0.1 10.0.0.2",
		"{ip: 10.0.0.0/31}":                                         "10.0.0.0 10.0.0.1",
		`{ip: "fd00::/126"}`:                                        "fd00::1 fd00::2 fd00::3",
		"{ip: 192.168.11.0/29}":                                     "192.168.11.3 192.168.11.4 192.168.11.5 192.168.11.6",
		"{ip: 192.168.100.239 - 192.168.100.241}":                   "192.168.100.239 192.168.100.241",
		"{ip: 10.0.0.1-10.0.0.2}, {name: boot, ip: 10.0.0.2}":       "10.0.0.1 boot",
		"{ip: 10.0.0.1-10.0.0.2}, {name: b, ip: 10.0.0.2-10.0.0.3}": "10.0.0.1 10.0.0.2 b-10.0.0.3",
	} {
		text := "address: 192.168.11.2\n" + edit(t, single, "\n      - name: m0\n        ip: 192.168.11.10", " ["+hosts+"]")
		var names []string
		for _, b := range load(t, text, Options{}).Nodes[0].Services[0].Backends {
			names = append(names, b.Name)
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("%s: got %s", hosts, got)
		}
	}
	whole := load(t, edit(t, single, "192.168.11.10", "10.0.0.0-10.0.0.255"), Options{}).Nodes[0].Services[0].Backends
	if len(whole) != 254 {
		t.Errorf("a whole /24 gave %d backends", len(whole))
	}
}

func TestPasswordFile(t *testing.T) {
	text := edit(t, single, "password: 0123", "password_file: key")
	files := map[string]string{"/etc/lb/key": "\uFEFF pass word\r\n"}
	read := func(path string) ([]byte, error) {
		if text, ok := files[path]; ok {
			return []byte(text), nil
		}
		return nil, fs.ErrNotExist
	}
	file, err := Parse("/etc/lb/config.yaml", []byte(text), Options{ReadFile: read})
	if err != nil || file.Nodes[0].Neighbors[0].Password != " pass word" {
		t.Fatalf("%+v, %v", file, err)
	}
	if elsewhere := load(t, text, Options{ReadFile: read}); len(elsewhere.Warnings) != 1 {
		t.Errorf("away from the node, got %v", elsewhere.Warnings)
	}
	if _, err := Parse("f", []byte(text), Options{ReadFile: read, Machine: &Machine{}}); err == nil || !strings.HasPrefix(err.Error(), "f:4:20: ") {
		t.Errorf("on the node, got %v", err)
	}
}

func TestNodeReadsBackFromItsOwnYAML(t *testing.T) {
	file, err := Load("../../configs/three-racks.yaml", Options{Node: "lb2"})
	if err != nil {
		t.Fatal(err)
	}
	want := file.Nodes[0]
	text, err := yaml.Marshal(map[string]map[string]*Node{"configs": {"lb2": want}})
	if err != nil {
		t.Fatal(err)
	}
	if got := load(t, string(text), Options{}).Nodes[0]; !reflect.DeepEqual(got, want) {
		t.Errorf("it changed on the way through:\n%s", text)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(single)
	f.Add(fleet)
	f.Fuzz(func(t *testing.T, text string) {
		file, err := Parse("f", []byte(text), Options{ReadFile: func(string) ([]byte, error) { return nil, fs.ErrNotExist }})
		if problems, ok := errors.AsType[Problems](err); err != nil {
			if !ok || !problems.anyError() || problems[0].Line == 0 {
				t.Fatalf("an error with no place: %v", err)
			}
			return
		}
		for _, n := range file.Nodes {
			if _, err := haproxy.Render(n.HAProxy(), haproxy.Host{}); err != nil {
				t.Fatalf("it loaded and does not render: %v", err)
			}
		}
	})
}
