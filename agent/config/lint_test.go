package config

import (
	"strings"
	"testing"
)

const soundNode = `
    bgp_asn: 64998
    bgp_neighbors: [10.0.0.1]
    services:
      - name: api
        vips: [10.1.0.1]
        required: true
        frontend_port: 6443
        backend_port: 6443
        healthcheck: httpchk GET /readyz?verbose HTTP/1.0
        backend_opts: check check-ssl verify none inter 10s fall 3
        backend_hosts: [10.0.0.10, 10.0.0.11]
      - {name: mcs, vips: 10.1.0.1, frontend_port: 22623, backend_port: 22623, backend_hosts: 10.0.0.10, allow_from: 10.0.0.0/8}
`

func expectLint(t *testing.T, text, place, want string) {
	t.Helper()
	got := load(t, text, Options{}).Lints
	if want == "" && len(got) == 0 {
		return
	}
	if len(got) != 1 || want == "" || !strings.HasPrefix(got[0].String(), "f:"+place+": warning: ") || !strings.Contains(got[0].Message, want) {
		t.Errorf("want %s and %q, got:\n%v", place, want, got)
	}
}

func TestOpenShiftLints(t *testing.T) {
	for _, tc := range []struct{ old, new, place, want string }{
		{"inter 10s fall 3", "inter 20s fastinter 1000 fall 9", "", ""},
		{"/readyz?verbose", "/healthz", "11:22", "only /readyz"},
		{"        healthcheck: httpchk GET /readyz?verbose HTTP/1.0\n", "", "6:9", "only /readyz"},
		{"check-ssl verify none ", "", "12:23", "speaks only TLS"},
		{"fall 3", "fall 4", "12:23", "up to 40s"},
		{"10.0.0.11]", "{ip: 10.0.0.11, opts: inter 1m}]", "12:23", "up to 3m0s"},
		{"required: true", "required: true\n        balance: source", "9:18", "one API server"},
		{"required: true", "required: true\n        timeouts: {idle: 2m}", "9:26", "cuts watches"},
		{"required: true", "required: false", "8:19", `service "mcs" would keep 10.1.0.1 advertised`},
		{"required: true", "min_backends: 1\n        #", "6:9", "would keep"},
		{", allow_from: 10.0.0.0/8", "", "14:52", "open to everyone"},
		{"10.0.0.0/8", "0.0.0.0/0", "14:118", "open to everyone"},
	} {
		expectLint(t, "configs:\n  a:"+edit(t, soundNode, tc.old, tc.new), tc.place, tc.want)
	}
}

func TestNodesThatDisagree(t *testing.T) {
	withoutMCS, _, _ := strings.Cut(soundNode, "      - {name: mcs")
	for _, tc := range []struct{ first, second, place, want string }{
		{soundNode, edit(t, soundNode, "10.0.0.10, 10.0.0.11", "{name: b, ip: 10.0.0.11}, 10.0.0.10"), "", ""},
		{soundNode, strings.ReplaceAll(withoutMCS, "10.1.0.1", "10.1.0.2"), "", ""},
		{soundNode, edit(t, soundNode, ", 10.0.0.11", ""), "26:24", `backend_hosts differs between nodes "a" and "b"`},
		{soundNode, withoutMCS, "19:7", `node "a" serves 10.1.0.1:22623`},
		{withoutMCS, soundNode, "26:52", "does not serve port 22623"},
		{soundNode, "\n    strict_vips: true" + soundNode, "16:18", "strict_vips differs"},
	} {
		expectLint(t, "configs:\n  a:"+tc.first+"  b:"+tc.second, tc.place, tc.want)
	}
}
