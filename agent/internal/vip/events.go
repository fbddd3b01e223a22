package vip

import (
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/routedlb/routedlb/internal/notify"
)

// kernelEvents hears of every change to links, addresses, routes and rules.
// What changed is not read: the Keeper looks at everything again.
type kernelEvents struct{ socket *os.File }

func openKernelEvents() (kernelEvents, error) {
	var groups uint32
	for _, group := range []int{
		unix.RTNLGRP_LINK, unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV6_IFADDR,
		unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV6_ROUTE, unix.RTNLGRP_IPV4_RULE, unix.RTNLGRP_IPV6_RULE,
	} {
		groups |= 1 << (group - 1)
	}
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err == nil {
		if err = unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups}); err != nil {
			unix.Close(fd)
		}
	}
	if err != nil {
		return kernelEvents{}, fmt.Errorf("listen to the kernel's network changes: %w; allow AF_NETLINK sockets", err)
	}
	return kernelEvents{os.NewFile(uintptr(fd), "netlink")}, nil
}

func (e kernelEvents) forward(ctx context.Context, drift notify.Signal) {
	context.AfterFunc(ctx, func() { e.socket.Close() })
	for buffer := make([]byte, 64); ; drift.Raise() {
		// An overflow means that there were changes, like any message.
		if _, err := e.socket.Read(buffer); err != nil && !errors.Is(err, unix.ENOBUFS) {
			return
		}
	}
}
