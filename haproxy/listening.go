package haproxy

import (
	"fmt"
	"net/netip"

	"github.com/routedlb/routedlb/internal/sockets"
)

// closedListener reports a listener of r that takes no connections, although
// the worker goes on answering us. The kernel shows one that is paused, as by
// "disable frontend" or SIGTTOU. Only HAProxy shows one that is shut down, whose
// socket it keeps for the next worker. A question that fails is no evidence.
func closedListener(s *session, r *record) error {
	if listening, err := sockets.Listening(); err == nil {
		open := make(map[netip.AddrPort]bool, len(listening))
		for _, socket := range listening {
			open[socket.Local] = true
		}
		for _, l := range r.Listeners {
			if !open[l] {
				return fmt.Errorf("has stopped listening on %s; it is being reloaded", l)
			}
		}
	}
	if frontends, err := s.statOf(allProxies, frontendRows); err == nil {
		for name := range r.Services {
			if rows := frontends[name]; len(rows) == 0 || rows[0].status == "STOP" {
				return fmt.Errorf("has stopped listening for service %q; it is being reloaded", name)
			}
		}
	}
	return nil
}
