package haproxy

import (
	"bytes"
	"fmt"
	"math"

	"github.com/google/renameio/v2"
)

// A new worker takes every server for up until a check says otherwise. So each
// worker starts from a state file that we write: up only for a server that the
// worker before had proven, down for all others. HAProxy's own dump would not
// do, as it carries health by name to a new address.

// streak is a run of checks against a server's status, from earlier workers.
// A state file cannot hold it, and without it frequent reloads would keep a
// dead server up for ever.
type streak int

// firstCheckDecides lets a new server come up on one pass, as it does in a
// plain HAProxy, instead of after "rise" passes.
const firstCheckDecides streak = math.MaxInt16

// tracked is a server as one worker sees it.
type tracked struct {
	statRow
	carried streak
}

// ownStreak counts the checks against the server's status in this worker.
func (t tracked) ownStreak() streak {
	switch {
	case t.passing():
		return streak(t.rise + t.fall - 1 - t.health)
	case t.status == "DOWN" && t.health < t.rise:
		return streak(t.health)
	}
	return 0
}

// settle returns the streak to carry on, and "up" or "down" if together with
// this worker's checks it has become long enough to change the status.
func (t tracked) settle() (streak, string) {
	own := t.ownStreak()
	switch {
	case t.carried == 0 || t.byAgent:
		return 0, ""
	case t.passing() && t.check.passed(), !t.passing() && t.check.Failed():
		return 0, ""
	case own > 0 && t.passing() && int(own+t.carried) >= t.fall:
		return 0, "down"
	case own > 0 && !t.passing() && int(own+t.carried) >= t.rise:
		return 0, "up"
	}
	return t.carried, ""
}

// view is every server of one worker, in the order of its record.
type view map[string][]tracked

// inheritance is what a server starts from in a new worker.
type inheritance struct {
	up      bool
	check   Check
	carried streak
}

var newcomer = inheritance{check: Check{code: notChecked}, carried: firstCheckDecides}

// estate is what one worker leaves to the next, by identity.
type estate struct {
	byService map[[2]string]inheritance
	anywhere  map[string]inheritance
}

func (e *estate) add(r *record, v view) {
	if e.anywhere == nil {
		*e = estate{map[[2]string]inheritance{}, map[string]inheritance{}}
	}
	for service, servers := range v {
		for i, t := range servers {
			if t.status == "MAINT" || t.check.code == notChecked {
				continue
			}
			identity := r.Services[service][i].Identity
			left := inheritance{t.passing(), t.check, min(t.carried+t.ownStreak(), firstCheckDecides)}
			e.byService[[2]string{service, identity}] = left
			// Where two services disagree, the doubt wins.
			if other, seen := e.anywhere[identity]; !seen || other.up {
				e.anywhere[identity] = left
			}
		}
	}
}

// with adds what only other knows.
func (e *estate) with(other *estate) *estate {
	if other != nil {
		for identity, left := range other.anywhere {
			if _, known := e.anywhere[identity]; !known {
				e.anywhere[identity] = left
			}
		}
	}
	return e
}

func (e *estate) of(service, identity string) inheritance {
	if left, ok := e.byService[[2]string{service, identity}]; ok {
		return left
	}
	if left, ok := e.anywhere[identity]; ok {
		return left
	}
	return newcomer
}

// writeState writes version 1 of HAProxy's server state format.
func (s *Supervisor) writeState(r *record, from *estate) error {
	const stopped, running, forcedDrain = 0, 2, 8
	file := bytes.NewBufferString("1\n")
	for service, servers := range r.Services {
		for i, server := range servers {
			start, operational := from.of(service, server.Identity), stopped
			if start.up {
				operational = running
			}
			admin := 0
			if s.isDrained(service, server) {
				admin = forcedDrain
			}
			// Equal weights leave the configured one in force. The port is repeated
			// because the file overrides it.
			fmt.Fprintf(file, "0 %s %d %s - %d %d 1 1 0 %d 0 0 6 0 0 0 - %d -\n", service, i+1, server.Name,
				operational, admin, max(checkCodes[start.check.code].number, 1), server.Address.Port())
		}
	}
	return renameio.WriteFile(s.host.stateFile(), file.Bytes(), 0o600)
}
