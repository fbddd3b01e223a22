package haproxy

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
)

// Drain names a server that is to get no new connections. It holds for a server
// of that service with either the name or the address, so editing one does not undo it.
type Drain struct {
	Service string         `json:"service"`
	Name    string         `json:"name"`
	Address netip.AddrPort `json:"address"`
}

// Covers reports whether d holds for that server.
func (d Drain) Covers(service, name string, address netip.AddrPort) bool {
	return d.Service == service && (d.Name == name || d.Address == address)
}

func covered(drains []Drain, service string, server recordedServer) bool {
	return slices.ContainsFunc(drains, func(d Drain) bool { return d.Covers(service, server.Name, server.Address) })
}

func (s *Supervisor) isDrained(service string, server recordedServer) bool {
	return covered(*s.drains.Load(), service, server)
}

// SetDrains makes drains the drained servers, in this worker and every later
// one. The caller must not change drains afterwards.
func (s *Supervisor) SetDrains(ctx context.Context, drains []Drain) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	before := *s.drains.Swap(&drains)
	if w := s.current(); w != nil {
		return s.sendDrains(ctx, w, before)
	}
	return nil
}

// sendDrains also enables what only before covers.
func (s *Supervisor) sendDrains(ctx context.Context, w *worker, before []Drain) error {
	if len(before)+len(*s.drains.Load()) == 0 {
		return nil
	}
	session, err := openSession(ctx, s.host.workerSocket(), thawPatience)
	if err != nil {
		return fmt.Errorf("HAProxy: %w", err)
	}
	defer session.close()
	for service, servers := range w.record.Services {
		for i, server := range servers {
			state := "ready"
			if s.isDrained(service, server) {
				state = "drain"
			} else if !covered(before, service, server) {
				continue
			}
			// Leaving maintenance would put it up unchecked.
			if w.latest.Load().tracked[service][i].status == "MAINT" {
				continue
			}
			if err := session.order(fmt.Sprintf("set server %s/%s state %s", service, server.Name, state)); err != nil {
				return fmt.Errorf("HAProxy: %w", err)
			}
			w.stale.add(service)
		}
	}
	// For a worker that systemd starts by itself.
	return s.writeState(w.record, &estate{})
}
