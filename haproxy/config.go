// Package haproxy renders HAProxy's configuration, keeps one master-worker
// HAProxy running it, and reports what its health checks find.
//
// Invariants:
//   - No value of a Config can become a second directive, and no option is lost.
//   - A server gets no traffic, and is not reported up, before it passes a check.
//   - A Config that HAProxy would refuse, or could not bind, changes nothing.
//   - HAProxy outlives the Supervisor, and the next Supervisor adopts it.
package haproxy

import (
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"time"
)

// Config is everything that HAProxy should do.
type Config struct {
	Services []Service
	// StatsPort serves the read-only stats page; 0 means none.
	StatsPort uint16
	// StallTimeout is how long HAProxy may be silent before it counts as dead.
	StallTimeout time.Duration
	// MaxConnections and MaxOldWorkers have defaults when 0.
	MaxConnections int
	MaxOldWorkers  int
}

// Service is one TCP port and the servers behind it.
type Service struct {
	Name string
	Port uint16
	VIPs []netip.Addr
	// OnNodeAddresses also answers on every local address that is not a VIP.
	OnNodeAddresses bool
	// AllowFrom, unless empty, lists the only clients that are served.
	AllowFrom []netip.Prefix
	// MonitorPort serves /check_NAME, which fails below MinServers; 0 means none.
	MonitorPort uint16
	MinServers  int
	// Vital has new servers checked before a reload even if the service is new,
	// because others would be withdrawn while it has too few.
	Vital   bool
	Balance Balance
	Probe   Probe
	// Options hold for every server, unless its own say otherwise.
	Options ServerOptions
	Servers []Server

	ProxyProtocol ProxyProtocol
	// MaxConnections and the timeouts have defaults when 0.
	MaxConnections                                          int
	ConnectTimeout, IdleTimeout, QueueTimeout, CheckTimeout time.Duration
}

// ProxyProtocol is the version of the PROXY protocol that backends are sent; 0 is none.
type ProxyProtocol uint8

// UnmarshalText reads v1, v2 or false. True means v2.
func (p *ProxyProtocol) UnmarshalText(text []byte) error {
	switch strings.ToLower(string(text)) {
	case "v1", "1":
		*p = 1
	case "v2", "2", "true", "yes", "on":
		*p = 2
	case "false", "no", "off", "none", "0":
		*p = 0
	default:
		return fmt.Errorf("%.20q is no version of the PROXY protocol; write v1, v2 or false", text)
	}
	return nil
}

// Server is one backend of a service.
type Server struct {
	Name    string
	Address netip.AddrPort
	Options ServerOptions
}

// ownPrefix starts the names of the sections that are not a user's service.
const ownPrefix = "routedlb:"

const maxNameLength = 128

// ValidateName reports why name cannot name a service or a server.
func ValidateName(name string) error {
	invalid := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("-_.:", r)
	}
	switch {
	case name == "":
		return errors.New("is empty; give it a name")
	case len(name) > maxNameLength:
		return errors.New("is longer than 128 characters; shorten it")
	case strings.ContainsAny(name, "\r\n"):
		return errors.New("holds a line break; use only letters, digits, and the marks \"-_.:\"")
	case strings.ContainsFunc(name, invalid):
		return errors.New("holds a character that HAProxy refuses; use only letters, digits, and the marks \"-_.:\"")
	case strings.HasPrefix(name, ownPrefix):
		return errors.New(`starts with "` + ownPrefix + `", which is reserved; choose another name`)
	}
	return nil
}

// Host is what the rendered file needs to know about the machine.
type Host struct {
	// RunDir holds HAProxy's sockets and state.
	RunDir string

	// checksOnly leaves out the frontends and the state file.
	checksOnly bool
	noIPv6     bool
	user       string // to run workers as; empty keeps the master's
	maxFiles   uint64 // 0 when unknown
}

func (h Host) configFile() string   { return filepath.Join(h.RunDir, "haproxy.cfg") }
func (h Host) stateFile() string    { return filepath.Join(h.RunDir, "haproxy.state") }
func (h Host) pidFile() string      { return filepath.Join(h.RunDir, "haproxy.pid") }
func (h Host) workerSocket() string { return filepath.Join(h.RunDir, "haproxy.sock") }
func (h Host) masterSocket() string { return filepath.Join(h.RunDir, "haproxy-master.sock") }

// nodeListeners returns the wildcard addresses for port.
func (h Host) nodeListeners(port uint16) []netip.AddrPort {
	listeners := []netip.AddrPort{netip.AddrPortFrom(netip.IPv4Unspecified(), port)}
	if !h.noIPv6 {
		listeners = append(listeners, netip.AddrPortFrom(netip.IPv6Unspecified(), port))
	}
	return listeners
}

// listeners gives each VIP a socket of its own even beside a wildcard: a reload
// then hands that socket over whatever happens to the wildcard.
func (s *Service) listeners(h Host) []netip.AddrPort {
	var listeners []netip.AddrPort
	for _, vip := range s.VIPs {
		listeners = append(listeners, netip.AddrPortFrom(vip, s.Port))
	}
	if s.OnNodeAddresses {
		listeners = append(listeners, h.nodeListeners(s.Port)...)
	}
	return listeners
}

// listener is an address to bind, and whom to blame if that fails.
type listener struct {
	address netip.AddrPort
	service string
	part    Part
}

func (c *Config) listeners(h Host) []listener {
	var all []listener
	add := func(addresses []netip.AddrPort, service string, part Part) {
		for _, a := range addresses {
			all = append(all, listener{a, service, part})
		}
	}
	if c.StatsPort != 0 {
		add(h.nodeListeners(c.StatsPort), "", PartStatsPort)
	}
	for i := range c.Services {
		s := &c.Services[i]
		add(s.listeners(h), s.Name, PartPort)
		if s.MonitorPort != 0 {
			add(h.nodeListeners(s.MonitorPort), s.Name, PartMonitorPort)
		}
	}
	return all
}

// Listeners returns the addresses that HAProxy binds for c on this machine.
func (c *Config) Listeners() []netip.AddrPort {
	var addresses []netip.AddrPort
	for _, l := range c.listeners(inspectHost("", false)) {
		addresses = append(addresses, l.address)
	}
	return addresses
}

func (c *Config) serverCount() int {
	n := 0
	for i := range c.Services {
		n += len(c.Services[i].Servers)
	}
	return n
}
