// Package health holds the rule that turns backend states into a decision
// about a VIP. It is pure: no clock, no I/O. Every decision carries its
// reason, so that status, logs and metrics cannot disagree about it.
package health

import (
	"fmt"
	"strings"
)

// Backend is what the rule needs to know about one server.
type Backend struct {
	// Usable means proven by a check, up, and open to new connections.
	Usable bool
	Backup bool
}

// Count returns how many backends would get traffic. As in HAProxy, one
// backup stands in, and only when no other backend is usable.
func Count(backends []Backend) int {
	active, backup := 0, 0
	for _, b := range backends {
		switch {
		case !b.Usable:
		case b.Backup:
			backup = 1
		default:
			active++
		}
	}
	if active == 0 {
		return backup
	}
	return active
}

// Service is the standing of one service.
type Service struct {
	Name     string
	Up       int // as Count returns it
	Total    int
	Min      int
	Required bool
	// Failure says why checks fail. It is only shown, never judged.
	Failure string
}

// Healthy reports whether enough backends are up.
func (s Service) Healthy() bool { return s.Up >= s.Min }

func (s Service) String() string {
	text := fmt.Sprintf("%s: %d of %d backends up, needs %d", s.Name, s.Up, s.Total, s.Min)
	if !s.Healthy() && s.Failure != "" {
		text += " (" + s.Failure + ")"
	}
	return text
}

// Cause is the stable code for why a VIP is advertised or withdrawn.
type Cause string

// The causes, in the order in which Decide looks for them.
const (
	Stopping        Cause = "stopping"
	Leaving         Cause = "being_removed"
	Drained         Cause = "drained"
	ProxyDown       Cause = "haproxy_down"
	AddressMissing  Cause = "address_missing"
	RequiredDown    Cause = "required_service_down"
	AllServicesDown Cause = "no_healthy_service"
	Damped          Cause = "damped"
	Healthy         Cause = "healthy"
)

// Facts is everything that bears on one VIP. The zero value withdraws.
type Facts struct {
	Stopping bool
	// Leaving means that the VIP is about to be taken out of the configuration.
	Leaving bool
	Drained bool
	// Held means that flap damping does not yet allow advertising.
	Held bool
	// ProxyUp means that HAProxy answers and has bound its listeners.
	ProxyUp     bool
	AddressHeld bool
	Services    []Service
}

// Decision is the verdict on one VIP.
type Decision struct {
	Cause    Cause
	Services []Service
}

// Decide advertises a VIP when this node can serve it, one of its services is
// healthy, and every required one is.
func Decide(f Facts) Decision {
	return Decision{Cause: cause(f), Services: f.Services}
}

func cause(f Facts) Cause {
	switch {
	case f.Stopping:
		return Stopping
	case f.Leaving:
		return Leaving
	case f.Drained:
		return Drained
	case !f.ProxyUp:
		return ProxyDown
	case !f.AddressHeld:
		return AddressMissing
	}
	verdict := AllServicesDown
	for _, s := range f.Services {
		if s.Healthy() {
			verdict = Healthy
		} else if s.Required {
			return RequiredDown
		}
	}
	if verdict == Healthy && f.Held {
		return Damped
	}
	return verdict
}

// Advertise reports whether the VIP's route should be announced.
func (d Decision) Advertise() bool { return d.Cause == Healthy }

// Capacity is how many backends stand behind the VIP: the fewest that any of its
// healthy services has, since a router cannot tell their traffic apart.
func (d Decision) Capacity() int {
	fewest := 0
	for _, s := range d.Services {
		if s.Healthy() && s.Up > 0 && (fewest == 0 || s.Up < fewest) {
			fewest = s.Up
		}
	}
	return max(fewest, 1)
}

// String gives the reason in words.
func (d Decision) String() string {
	switch d.Cause {
	case Stopping:
		return "the agent is stopping"
	case Leaving:
		return "the VIP is being removed"
	case Drained:
		return "the node is drained"
	case Damped:
		return "healthy, but held back by flap damping"
	case ProxyDown:
		return "HAProxy is not serving"
	case AddressMissing:
		return "the address is not on lo"
	default:
		return d.describeServices()
	}
}

func (d Decision) describeServices() string {
	var parts []string
	for _, s := range d.Services {
		switch {
		case d.Cause != RequiredDown:
			parts = append(parts, s.String())
		case s.Required && !s.Healthy():
			parts = append(parts, s.String()+", and is required")
		}
	}
	return strings.Join(parts, "; ")
}
