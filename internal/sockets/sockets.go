// Package sockets lists TCP sockets, and tells why a port cannot be bound.
package sockets

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// TryBind reports whether a listener could be opened on addr. It never
// listens, so it takes no connection from anybody. With shared, it tolerates
// listeners of this user that allow sharing, as HAProxy's do.
func TryBind(addr netip.AddrPort, shared bool) error {
	family := unix.AF_INET
	var target unix.Sockaddr
	options := [][2]int{{unix.SOL_SOCKET, unix.SO_REUSEADDR}, {unix.SOL_IP, unix.IP_FREEBIND}}
	if addr.Addr().Is4() {
		target = &unix.SockaddrInet4{Port: int(addr.Port()), Addr: addr.Addr().As4()}
	} else {
		family, target = unix.AF_INET6, &unix.SockaddrInet6{Port: int(addr.Port()), Addr: addr.Addr().As16()}
		options = append(options, [2]int{unix.SOL_IPV6, unix.IPV6_V6ONLY})
	}
	if shared {
		options = append(options, [2]int{unix.SOL_SOCKET, unix.SO_REUSEPORT})
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	for _, o := range options {
		if err := unix.SetsockoptInt(fd, o[0], o[1], 1); err != nil {
			return err
		}
	}
	return unix.Bind(fd, target)
}

// HasIPv6 reports whether the kernel offers IPv6 sockets.
func HasIPv6() bool {
	fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		unix.Close(fd)
	}
	return err == nil
}

// ExplainBind turns an error from binding port into its cause and remedy.
func ExplainBind(port uint16, err error) error {
	switch {
	case errors.Is(err, unix.EADDRINUSE):
		name, ourselves := holder(port)
		if ourselves {
			return fmt.Errorf("port %d is the agent's own; choose another, or move --metrics-listen", port)
		}
		return fmt.Errorf("port %d is in use by %s; stop that program or choose another port", port, name)
	case errors.Is(err, unix.EACCES), errors.Is(err, unix.EPERM):
		return fmt.Errorf("binding port %d is not permitted; run as root or with CAP_NET_BIND_SERVICE, "+
			"and under SELinux run `setsebool -P haproxy_connect_any 1`", port)
	case errors.Is(err, unix.EAFNOSUPPORT):
		return fmt.Errorf("port %d needs IPv6, which this kernel has off; turn it on or remove the IPv6 VIPs", port)
	}
	return fmt.Errorf("cannot bind port %d: %w", port, err)
}

// Holder names the program that listens on port.
func Holder(port uint16) string {
	description, _ := holder(port)
	return description
}

func holder(port uint16) (description string, ourselves bool) {
	all, _ := Listening()
	links := map[string]bool{}
	for _, s := range all {
		if s.Local.Port() == port {
			links[fmt.Sprintf("socket:[%d]", s.inode)] = true
		}
	}
	descriptors, _ := filepath.Glob("/proc/[0-9]*/fd/*")
	for _, path := range descriptors {
		if link, _ := os.Readlink(path); links[link] {
			process := filepath.Dir(filepath.Dir(path))
			name, _ := os.ReadFile(filepath.Join(process, "comm"))
			return fmt.Sprintf("%q (pid %s)", strings.TrimSpace(string(name)), filepath.Base(process)), process == fmt.Sprint("/proc/", os.Getpid())
		}
	}
	return fmt.Sprintf("another program (`ss -ltnp sport = :%d` names it)", port), false
}
