package importer

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/routedlb/routedlb/agent/config"
)

const handWritten = `global
  log /dev/log local0
defaults
  mode tcp
  timeout connect 2500
  timeout client 2h   # for watches
  timeout server 2h
  default-server inter 3s
  option tcplog
frontend stats
  bind :8404
  stats auth admin:hunter2
frontend api
  bind 10.1.0.1:6443,fd00::1:6443
  default_backend masters
  use_backend other if { src 10.0.0.1 }
backend masters
  option httpchk GET /readyz HTTP/1.1\r\nHost:\ api
  default-server check-ssl verify none
  server a 10.0.0.10:6443 check
  server b 10.0.0.11:7443 check backup track x/y
  server c master.example.com:6443 check
listen web
  bind *:80
  bind *:8080
  mode http
  balance leastconn
  server w 10.0.0.20 check
`

const installConfigText = `apiVersion: v1
baseDomain: example.test
pullSecret: '{"auths": "hunter2"}'
networking:
  machineNetwork: [{cidr: 10.0.0.0/29}, {cidr: 10.1.0.0/24}]
platform:
  baremetal: {apiVIPs: [10.1.0.1], ingressVIP: 10.1.0.2}
`

// imported returns a line for each service as the loader reads it, and the notes.
func imported(t *testing.T, text string, options Options) (file *config.File, services, notes string) {
	t.Helper()
	result, err := Import("f", []byte(text), options)
	if err == nil {
		file, err = config.Parse("out", []byte(result.Text), config.Options{})
	}
	if err != nil {
		t.Fatal(err)
	}
	for _, s := range file.Nodes[0].Services {
		services += fmt.Sprintf("%s %d %v %s %s %v [%s]", s.Name, s.FrontendPort, s.VIPs, s.Balance, s.Healthcheck, s.Timeouts, s.BackendOpts)
		for _, b := range s.Backends {
			services += fmt.Sprintf(" %s(%s)", b.Address, b.Options)
		}
		services += "\n"
	}
	if notes = result.Notes.Error(); strings.Contains(result.Text+notes, "hunter2") || !strings.Contains(result.Text, "  # ") {
		t.Errorf("a secret got out, or there are no comments:\n%s\n%s", result.Text, notes)
	}
	return file, services, notes
}

func TestHAProxy(t *testing.T) {
	_, services, notes := imported(t, "\uFEFF"+strings.ReplaceAll(handWritten, "\n", "\r\n"), Options{})
	const want = `api 6443 [10.1.0.1 fd00::1] roundrobin httpchk GET /readyz HTTP/1.1\r\nHost:\x20api {2.5s 2h0m0s 0s 0s} [] ` +
		`10.0.0.10:6443(inter 3s check-ssl verify none check) 10.0.0.11:7443(inter 3s check-ssl verify none check backup)
web-80 80 [] leastconn  {2.5s 2h0m0s 0s 0s} [inter 3s check] 10.0.0.20:80()
web-8080 8080 [] leastconn  {2.5s 2h0m0s 0s 0s} [inter 3s check] 10.0.0.20:8080()
`
	if services != want {
		t.Errorf("got:\n%s", services)
	}
	for _, note := range []string{
		"f:1:1: warning: not carried over: global", `f:9:1: warning: not carried over: "option tcplog"`, "f:10:1: warning: not carried over: frontend stats",
		`f:16:1: warning: not carried over: "use_backend"`, `f:21:1: warning: not carried over: server option "track"`,
		`f:22:1: warning: not carried over: server "c"`, "f:23:1: warning: web is in HTTP mode",
	} {
		if strings.Count(notes, note) != 1 {
			t.Errorf("want %q once in:\n%s", note, notes)
		}
	}
}

func TestInstallConfig(t *testing.T) {
	file, services, _ := imported(t, installConfigText, Options{})
	if len(file.Lints)+len(file.Warnings) > 0 || strings.Count(services, "\n") != 4 || strings.Count(services, "10.0.0.") != 24 ||
		!strings.Contains(services, "mcs 22623 [10.1.0.1]") || !strings.Contains(services, "ingress_https 443 [10.1.0.2]") {
		t.Errorf("%v%v\n%s", file.Lints, file.Warnings, services)
	}
	bare := strings.NewReplacer("baremetal: {apiVIPs: [10.1.0.1], ingressVIP: 10.1.0.2}", "none: {}", "/29", "/16").Replace(installConfigText)
	if _, err := Import("f", []byte(bare), Options{}); err == nil || !strings.Contains(err.Error(), "--api-vip") {
		t.Errorf("got %v", err)
	}
	vip := []netip.Addr{netip.MustParseAddr("10.1.0.9")}
	if _, services, notes := imported(t, bare, Options{APIVIPs: vip, IngressVIPs: vip}); !strings.Contains(notes, "too large") || strings.Count(services, "[10.1.0.9]") != 4 {
		t.Errorf("%s\n%s", services, notes)
	}
}

func FuzzImport(f *testing.F) {
	f.Add(handWritten)
	f.Add(installConfigText)
	f.Add("just words")
	f.Fuzz(func(t *testing.T, text string) {
		result, err := Import("f", []byte(text), Options{})
		if err != nil && !errors.As(err, new(config.Problems)) || err == nil && !strings.Contains(result.Text, "\nservices:") {
			t.Fatalf("%+v, %v", result, err)
		}
	})
}

func TestHAProxyShapesThatChangeTheMeaning(t *testing.T) {
	const text = `defaults
  option httpchk GET /healthz
listen db
  bind 127.0.0.1:5432
  bind 10.1.0.5:5432
  no option httpchk
  server d 10.0.0.1:5432 check
listen off
  disabled
  bind :81
  server d 10.0.0.1:81 check
frontend api
  bind :6443
  use_backend masters
backend masters
  option httpchk
  http-check send meth GET uri /readyz ver HTTP/1.1 hdr Host api
  server m 10.0.0.2:6443 check
`
	file, services, _ := imported(t, text, Options{})
	got := file.Nodes[0].Services
	if len(got) != 2 || !got[0].VIPsOnly || !got[0].Healthcheck.IsZero() || got[1].Healthcheck.String() != `httpchk GET /readyz HTTP/1.1\r\nHost:\x20api` {
		t.Errorf("got:\n%s", services)
	}
	if _, err := Import("f", []byte(text+".if defined(X)\n.endif\n"), Options{}); err == nil || !strings.Contains(err.Error(), "line 19") {
		t.Errorf("got %v", err)
	}
}

func TestNoServerLeftIsAnError(t *testing.T) {
	_, err := Import("f", []byte("listen api\n bind :6443\n server m0 master-0.example:6443 check\n"), Options{})
	if err == nil || !strings.Contains(err.Error(), "in place of host names") {
		t.Errorf("got %v", err)
	}
}
