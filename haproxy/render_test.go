package haproxy

import (
	"errors"
	"flag"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

var update = flag.Bool("update", false, "rewrite the golden file")

func installed(t *testing.T) Binary {
	t.Helper()
	binary, err := FindBinary(t.Context(), "")
	if err != nil {
		t.Fatal(err)
	}
	return binary
}

func everyFeature(t *testing.T) *Config {
	return &Config{StatsPort: 8404, Services: []Service{{
		Name: "api", Port: 6443, VIPs: []netip.Addr{netip.MustParseAddr("192.168.100.240"), netip.MustParseAddr("fd00:100::240")},
		OnNodeAddresses: true, MonitorPort: 8081, MinServers: 2,
		Probe:   parse[Probe](t, `httpchk GET /readyz?a=%20 HTTP/1.1\r\nHost:\ api.example`),
		Options: parse[ServerOptions](t, "check-ssl verify none inter 1s check-sni 'a#b'"),
		Servers: []Server{
			{Name: "m0", Address: netip.MustParseAddrPort("192.168.11.10:6443")},
			{Name: "m1", Address: netip.MustParseAddrPort("[fd00:11::11]:7443"), Options: parse[ServerOptions](t, "backup")},
		},
	}, {
		Name: "mcs", Port: 22623, VIPs: []netip.Addr{netip.MustParseAddr("192.168.100.241")},
		AllowFrom: []netip.Prefix{netip.MustParsePrefix("192.168.0.0/16")}, Balance: parse[Balance](t, "source"),
	}}}
}

func TestRenderMatchesGoldenAndPassesHAProxy(t *testing.T) {
	const golden = "testdata/every-feature.cfg"
	c := everyFeature(t)
	got, err := Render(c, Host{RunDir: "/run/routedlb"})
	if err == nil && *update {
		err = os.WriteFile(golden, []byte(got), 0o644)
	}
	if want, _ := os.ReadFile(golden); err != nil || got != string(want) {
		t.Errorf("%v; the text differs from %s (see -update):\n%s", err, golden, got)
	}
	if err := installed(t).Check(t.Context(), c); err != nil {
		t.Error(err)
	}
}

func TestRenderRefusesANameThatWouldBeADirective(t *testing.T) {
	c := everyFeature(t)
	c.Services[0].Servers[0].Name = "m0 1.1.1.1:1\n  server x"
	if text, err := Render(c, Host{}); err == nil {
		t.Errorf("rendered:\n%s", text)
	}
}

func TestCheckNamesTheSettingOnce(t *testing.T) {
	c := everyFeature(t)
	c.Services[0].Options = parse[ServerOptions](t, "ssl ca-file /nowhere")
	err := installed(t).Check(t.Context(), c)
	refusal, ok := errors.AsType[*ConfigError](err)
	if !ok || refusal.Service != "api" || refusal.Part != PartServers || strings.Contains(err.Error(), "\n") {
		t.Errorf("got %v", err)
	}
}

func TestCoveringPrefixesHoldExactlyTheAddresses(t *testing.T) {
	address := func(last byte) netip.Addr { return netip.AddrFrom4([4]byte{10, 0, 0, last}) }
	rapid.Check(t, func(t *rapid.T) {
		addrs := rapid.SliceOf(rapid.Map(rapid.ByteMax(15), address)).Draw(t, "addresses")
		prefixes := coveringPrefixes(addrs)
		for last := range byte(32) {
			a := address(last)
			if slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Contains(a) }) != slices.Contains(addrs, a) {
				t.Fatalf("%v is wrong about %v", prefixes, a)
			}
		}
	})
	if got := coveringPrefixes([]netip.Addr{address(7), address(4), address(5), address(6)}); len(got) != 1 {
		t.Errorf("a full block became %v", got)
	}
}
