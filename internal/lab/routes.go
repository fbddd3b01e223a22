package lab

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// RouteLog follows the routes that a routing daemon puts in a host's kernel.
type RouteLog struct {
	lab              *Lab
	handle           *netlink.Handle
	marks, marksSeen atomic.Int64

	mu      sync.Mutex
	changes []RouteChange
	last    map[netip.Addr][]netip.Addr
	grown   chan struct{} // closed and replaced at each change
}

// RouteChange is a route that came, went, or got other next hops.
type RouteChange struct {
	At          time.Time
	Destination netip.Addr
	// NextHops is empty for a route that went. For IPv6, it may name only the hops that were added.
	NextHops []netip.Addr
}

// WatchRoutes starts a RouteLog.
func (h *Host) WatchRoutes() *RouteLog {
	l := h.lab
	l.T.Helper()
	handle, err := netlink.NewHandleAt(h.handle, unix.NETLINK_ROUTE)
	l.must(err)
	r := &RouteLog{lab: l, handle: handle, last: map[netip.Addr][]netip.Addr{}, grown: make(chan struct{})}
	updates, done := make(chan netlink.RouteUpdate, 1024), make(chan struct{})
	l.must(netlink.RouteSubscribeWithOptions(updates, done, netlink.RouteSubscribeOptions{
		Namespace: &h.handle, ReceiveBufferSize: 8 << 20, ReceiveBufferForceSize: true,
	}))
	l.T.Cleanup(func() {
		close(done)
		handle.Close()
	})
	go func() {
		for u := range updates {
			if u.Table == markTable {
				r.marksSeen.Store(max(r.marksSeen.Load(), int64(u.Priority)))
			} else if change := (RouteChange{At: time.Now()}); learned(u.Route) {
				if change.Destination = toAddr(u.Dst.IP); u.Type == unix.RTM_NEWROUTE {
					change.NextHops = nextHops(u.Route)
				}
				r.add(change)
			}
		}
	}()
	return r
}

func (r *RouteLog) add(change RouteChange) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if change.NextHops == nil || !slices.Equal(r.last[change.Destination], change.NextHops) {
		r.last[change.Destination], r.changes = change.NextHops, append(r.changes, change)
		close(r.grown)
		r.grown = make(chan struct{})
	}
}

func learned(r netlink.Route) bool {
	const lbcluster = 180
	return (r.Protocol == unix.RTPROT_BIRD || r.Protocol == unix.RTPROT_BGP || r.Protocol == lbcluster && r.Type == unix.RTN_UNICAST) && r.Dst != nil
}

func toAddr(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}

func nextHops(r netlink.Route) []netip.Addr {
	var hops []netip.Addr
	for _, hop := range append(r.MultiPath, &netlink.NexthopInfo{Gw: r.Gw, Via: r.Via}) {
		if via, ok := hop.Via.(*netlink.Via); ok {
			hops = append(hops, toAddr(via.Addr))
		} else if hop.Gw != nil {
			hops = append(hops, toAddr(hop.Gw))
		}
	}
	slices.SortFunc(hops, netip.Addr.Compare)
	return hops
}

// markTable holds, for a moment, a route that only marks a place in the kernel's news.
const markTable = 250

// catchUp returns once all that the kernel has done so far is in the log.
func (r *RouteLog) catchUp() {
	r.lab.T.Helper()
	number := r.marks.Add(1)
	mark := &netlink.Route{
		Table: markTable, Type: unix.RTN_BLACKHOLE, Priority: int(number), Dst: netlink.NewIPNet(net.IPv4(198, 51, 100, 1)),
	}
	r.lab.must(errors.Join(r.handle.RouteAdd(mark), r.handle.RouteDel(mark)))
	r.lab.Await("the kernel's news of routes", func() error {
		if r.marksSeen.Load() < number {
			return errors.New("it is still on its way")
		}
		return nil
	})
}

// Changes returns every change so far, oldest first.
func (r *RouteLog) Changes() []RouteChange {
	r.lab.T.Helper()
	r.catchUp()
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.changes)
}

// AwaitChange returns the first change after since that matches. It does not
// poll, so it takes no processor from what is being timed.
func (r *RouteLog) AwaitChange(since time.Time, matches func(RouteChange) bool) RouteChange {
	r.lab.T.Helper()
	timeout := time.After(patience)
	for seen := 0; ; {
		r.mu.Lock()
		fresh, grown := r.changes[seen:], r.grown
		r.mu.Unlock()
		for _, c := range fresh {
			if c.At.After(since) && matches(c) {
				return c
			}
		}
		seen += len(fresh)
		select {
		case <-grown:
		case <-timeout:
			r.lab.T.Fatalf("the awaited route change did not come within %s", patience)
		}
	}
}

// Table returns the next hops of every route that the kernel has from the daemon.
func (r *RouteLog) Table() map[netip.Addr][]netip.Addr {
	r.lab.T.Helper()
	var routes []netlink.Route
	r.lab.Await("a list of routes that no change interrupts", func() (err error) {
		routes, err = r.handle.RouteList(nil, netlink.FAMILY_ALL)
		return err
	})
	table := map[netip.Addr][]netip.Addr{}
	for _, route := range routes {
		if learned(route) {
			table[toAddr(route.Dst.IP)] = nextHops(route)
		}
	}
	return table
}

// AwaitNextHops waits until the kernel sends destination to exactly want.
func (r *RouteLog) AwaitNextHops(destination netip.Addr, want ...netip.Addr) {
	r.lab.T.Helper()
	r.lab.Await(fmt.Sprintf("%s via %v", destination, want), func() error {
		if got := r.Table()[destination]; !slices.Equal(got, want) {
			return fmt.Errorf("its next hops are %v", got)
		}
		return nil
	})
}
