package health

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestCount(t *testing.T) {
	up, down := Backend{Usable: true}, Backend{}
	spare, deadSpare := Backend{Usable: true, Backup: true}, Backend{Backup: true}
	for name, tc := range map[string]struct {
		backends []Backend
		want     int
	}{
		"none":                          {nil, 0},
		"only usable ones":              {[]Backend{up, down, up}, 2},
		"a backup idles beside another": {[]Backend{up, spare}, 1},
		"one backup stands in":          {[]Backend{down, spare, spare}, 1},
		"a dead backup":                 {[]Backend{down, deadSpare}, 0},
	} {
		if got := Count(tc.backends); got != tc.want {
			t.Errorf("%s: got %d, want %d", name, got, tc.want)
		}
	}
}

func TestDecideGivesItsReason(t *testing.T) {
	api := Service{Name: "api", Up: 3, Total: 33, Min: 1, Failure: "connection timed out"}
	mcs := Service{Name: "mcs", Total: 33, Min: 1, Failure: "connection refused"}
	needed := mcs
	needed.Required = true
	serving := func(s ...Service) Facts { return Facts{ProxyUp: true, AddressHeld: true, Services: s} }
	for _, tc := range []struct {
		facts  Facts
		cause  Cause
		reason string
	}{
		{serving(api), Healthy, "api: 3 of 33 backends up, needs 1"},
		{serving(api, mcs), Healthy, "api: 3 of 33 backends up, needs 1; mcs: 0 of 33 backends up, needs 1 (connection refused)"},
		{serving(mcs), AllServicesDown, "mcs: 0 of 33 backends up, needs 1 (connection refused)"},
		{serving(api, needed), RequiredDown, "mcs: 0 of 33 backends up, needs 1 (connection refused), and is required"},
		{Facts{AddressHeld: true, Services: []Service{api}}, ProxyDown, "HAProxy is not serving"},
		{Facts{ProxyUp: true, Services: []Service{api}}, AddressMissing, "the address is not on lo"},
		{Facts{Stopping: true, ProxyUp: true, AddressHeld: true, Services: []Service{api}}, Stopping, "the agent is stopping"},
	} {
		got := Decide(tc.facts)
		if got.Cause != tc.cause || got.String() != tc.reason || got.Advertise() != (tc.cause == Healthy) {
			t.Errorf("got %s %q, want %s %q", got.Cause, got, tc.cause, tc.reason)
		}
	}
}

func TestLosingABackendNeverAdvertises(t *testing.T) {
	service := rapid.Custom(func(t *rapid.T) Service {
		return Service{
			Up: rapid.IntRange(1, 4).Draw(t, "up"), Min: rapid.IntRange(0, 4).Draw(t, "min"),
			Required: rapid.Bool().Draw(t, "required"),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		f := Facts{ProxyUp: true, AddressHeld: true, Services: rapid.SliceOfN(service, 1, 4).Draw(t, "services")}
		before := Decide(f).Advertise()
		f.Services[rapid.IntRange(0, len(f.Services)-1).Draw(t, "victim")].Up--
		if Decide(f).Advertise() && !before {
			t.Fatal("a loss turned the VIP on")
		}
	})
}

func TestDampingDoublesUpToItsCapAndForgets(t *testing.T) {
	d := Damping{Initial: 2 * time.Second, Max: 5 * time.Second, Forget: time.Minute}
	now := time.Unix(1000, 0)
	var f Flaps
	for i, want := range []time.Duration{0, 2 * time.Second, 4 * time.Second, 5 * time.Second, 5 * time.Second} {
		if f = d.Withdrawn(f, now.Add(-time.Second), now); max(f.HeldUntil.Sub(now), 0) != want {
			t.Errorf("withdrawal %d: %+v", i+1, f)
		}
	}
	if got := d.Withdrawn(Flaps{Count: 500}, now, now); got.HeldUntil.Sub(now) != d.Max {
		t.Errorf("after 500: %+v", got)
	}
	if got := d.Withdrawn(f, now.Add(-time.Minute), now); got != (Flaps{Count: 1}) {
		t.Errorf("after a quiet minute: %+v", got)
	}
	if got := (Damping{}).Withdrawn(f, now, now); got != (Flaps{}) {
		t.Errorf("when off: %+v", got)
	}
	dead := Facts{Held: true, ProxyUp: true, AddressHeld: true, Services: []Service{{Min: 1}}}
	if got := Decide(dead).Cause; got != AllServicesDown {
		t.Errorf("a hold hides the real cause: %s", got)
	}
}
