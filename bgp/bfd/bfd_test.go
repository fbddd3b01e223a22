package bfd

import (
	"bytes"
	"encoding/hex"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// Up, polling, multiplier 3, discriminators 1 and 2, 300 ms and 100 ms.
const upPacket = "20e003180000000100000002000493e0000186a000000000"

func TestPacketLayout(t *testing.T) {
	raw, _ := hex.DecodeString(upPacket)
	want := packet{state: Up, poll: true, multiplier: 3, mine: 1, yours: 2, desiredTx: 300 * time.Millisecond, requiredRx: 100 * time.Millisecond}
	if got, err := parsePacket(raw); got != want || err != nil || !bytes.Equal(want.marshal(), raw) {
		t.Errorf("got %+v, %v", got, err)
	}
	for name, change := range map[string][2]byte{
		"version": {0, 0x40}, "multipoint": {1, 0xc1}, "authentication": {1, 0xc4}, "multiplier": {2, 0},
		"short length": {3, 23}, "long length": {3, 25}, "my discriminator": {7, 0}, "your discriminator": {11, 0},
	} {
		bad := bytes.Clone(raw)
		bad[change[0]] = change[1]
		if p, err := parsePacket(bad); err == nil {
			t.Errorf("a wrong %s passed as %+v", name, p)
		}
	}
}

func FuzzParsePacket(f *testing.F) {
	raw, _ := hex.DecodeString(upPacket)
	f.Add(raw)
	f.Add(raw[:10])
	f.Add(newMachine(7, usual).packet(false).marshal())
	f.Fuzz(func(t *testing.T, raw []byte) {
		p, err := parsePacket(raw)
		if err != nil {
			return
		}
		if again, err := parsePacket(p.marshal()); again != p || err != nil {
			t.Fatalf("%+v came back as %+v, %v", p, again, err)
		}
		m := newMachine(2, usual)
		m.receive(p)
		if _, err := parsePacket(m.packet(p.poll).marshal()); err != nil || m.jittered(0) <= 0 {
			t.Fatalf("after %+v we send nonsense: %v", p, err)
		}
	})
}

var usual = Timers{300 * time.Millisecond, 3}

// tell delivers one packet, and the answer if it was a poll.
func tell(from, to *machine) (failed bool) {
	p := from.packet(false)
	accepted, failed := to.receive(p)
	if accepted && p.poll {
		from.receive(to.packet(true))
	}
	return failed
}

func converse(a, b *machine) {
	for range 5 {
		tell(a, b)
		tell(b, a)
	}
}

func upPair(t *testing.T, other Timers) (a, b *machine) {
	t.Helper()
	a, b = newMachine(1, usual), newMachine(2, other)
	if a.txInterval() < time.Second {
		t.Errorf("a session that is down sends every %s", a.txInterval())
	}
	if converse(a, b); a.state != Up || b.state != Up {
		t.Fatalf("states %s and %s", a.state, b.state)
	}
	return a, b
}

func TestSlowerSideSetsThePace(t *testing.T) {
	a, b := upPair(t, Timers{500 * time.Millisecond, 5})
	if a.txInterval() != 500*time.Millisecond || a.detectionTime() != 2500*time.Millisecond || b.detectionTime() != 1500*time.Millisecond {
		t.Errorf("we send every %s and wait %s; the router waits %s", a.txInterval(), a.detectionTime(), b.detectionTime())
	}
	if low, high := a.jittered(0), a.jittered(1); low != 375*time.Millisecond || high != 500*time.Millisecond {
		t.Errorf("jitter runs from %s to %s", low, high)
	}
	if a.timers.Multiplier = 1; a.jittered(1) != 450*time.Millisecond {
		t.Errorf("with a multiplier of 1, up to %s", a.jittered(1))
	}
}

func TestWhatCountsAsAFailure(t *testing.T) {
	if newMachine(1, usual).expire() {
		t.Error("a router that never answered")
	}
	a, b := upPair(t, usual)
	if b.disable(); tell(b, a) || a.state != Down {
		t.Errorf("a router that turned BFD off left us %s", a.state)
	}
	if a, _ = upPair(t, usual); !a.expire() || a.packet(false).yours != 0 {
		t.Error("silence must fail, and forget the router")
	}
	if a, _ = upPair(t, usual); !tell(newMachine(9, usual), a) {
		t.Error("a router that started again must fail")
	}
	a, b = upPair(t, usual)
	stray := b.packet(false)
	stray.state, stray.yours = Down, 77
	if accepted, _ := a.receive(stray); accepted || a.state != Up {
		t.Error("a packet for another session counted")
	}
}

func TestTimerChangesNeverOutrunTheOtherSide(t *testing.T) {
	interval := rapid.Map(rapid.IntRange(1, 40), func(n int) time.Duration { return time.Duration(n) * 50 * time.Millisecond })
	rapid.Check(t, func(rt *rapid.T) {
		a, b := upPair(t, usual)
		for range rapid.IntRange(1, 30).Draw(rt, "steps") {
			if rapid.Bool().Draw(rt, "swap") {
				a, b = b, a
			}
			switch rapid.IntRange(0, 2).Draw(rt, "step") {
			case 0:
				a.timers.Interval = interval.Draw(rt, "interval")
				a.negotiate()
			case 1:
				tell(a, b)
			case 2:
				b.receive(a.packet(false)) // the answer is lost
			}
			if a.state != Up || 3*a.txInterval() > b.detectionTime() || 3*b.txInterval() > a.detectionTime() {
				rt.Fatalf("%+v\n%+v", a, b)
			}
		}
		if converse(a, b); a.polling || a.txInterval() != max(a.timers.Interval, b.timers.Interval) {
			rt.Fatalf("no agreement:\n%+v\n%+v", a, b)
		}
	})
}
