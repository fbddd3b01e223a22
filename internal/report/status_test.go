package report

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/routedlb/routedlb/agent/api"
)

func troubled(now time.Time) *api.Status {
	backends := func(up int) (all []api.Backend) {
		for i := range 33 {
			all = append(all, api.Backend{Name: "m" + string(rune('a'+i%26)), State: map[bool]string{true: "up", false: "down"}[i < up]})
		}
		return all
	}
	old := now.Add(-72 * time.Hour)
	return &api.Status{
		Node: "lb1\x1b[2J", HAProxy: api.HAProxy{Up: true, Version: "2.8.14", Since: old}, Config: api.Config{LoadedAt: now.Add(-2 * time.Hour)},
		Problems: []string{"neighbor 192.168.11.254 is down: " + strings.Repeat("a long reason ", 8)},
		VIPs: []api.VIP{
			{Address: netip.MustParseAddr("192.168.100.240"), Advertised: true, Cause: "healthy", Since: old, Services: []string{"api"}},
			{Address: netip.MustParseAddr("192.168.100.250"), Cause: "no_healthy_service", Since: now.Add(-42 * time.Second), Services: []string{"ingress_https"}},
		},
		Services: []api.Service{
			{Name: "api", Port: 6443, Healthy: true, HealthyBackends: 3, MinBackends: 1, Backends: backends(3)},
			{Name: "ingress_https", Port: 443, MinBackends: 1, Backends: backends(0), Failure: "connection refused on :1936"},
		},
	}
}

func TestStatusSaysWhy(t *testing.T) {
	now := time.Now()
	got := Status(troubled(now), false, Style{}, now)
	for _, want := range []string{
		"lb1?[2J  serving 1 of 2 VIPs   HAProxy 2.8.14 up 3d   config loaded 2h ago\n! neighbor",
		"192.168.100.250  withdrawn   42s  ingress_https 0/33 (needs 1): connection refused on :1936\n",
		"api            6443  healthy    3 up (ma mb mc), 30 down\n",
	} {
		if !strings.Contains(got, want) || strings.Contains(got, "\x1b") {
			t.Errorf("want %q in:\n%s", want, got)
		}
	}
}

func TestStatusFitsTheTerminal(t *testing.T) {
	now := time.Now()
	got := Status(troubled(now), false, Style{Width: 80}, now)
	for line := range strings.Lines(got) {
		if len(line) > 81 || strings.Count(got, "\n") > 24 {
			t.Fatalf("it does not fit 80x24:\n%s", got)
		}
	}
	colored := Status(troubled(now), false, Style{Width: 80, Color: true}, now)
	if plain := strings.NewReplacer("\x1b[31m", "", "\x1b[32m", "", "\x1b[0m", "").Replace(colored); plain != got || colored == got {
		t.Errorf("colour changes more than colour:\n%s", colored)
	}
}
