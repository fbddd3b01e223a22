// Package api holds what lbagent reports, and a client for its control socket.
// Fields are only ever added.
package api

import (
	"net/netip"
	"time"

	"github.com/routedlb/routedlb/agent/config"
)

// Status is the agent at one moment. It holds no secret.
type Status struct {
	Node    string `json:"node"`
	Version string `json:"version"`
	// Healthy means that Problems is empty.
	Healthy bool `json:"healthy"`
	// Problems lists, a line each, whatever needs an operator's eye.
	Problems []string `json:"problems"`
	// Ready means that a config is in force, whatever the backends' health.
	Ready     bool       `json:"ready"`
	Config    Config     `json:"config"`
	HAProxy   HAProxy    `json:"haproxy"`
	VIPs      []VIP      `json:"vips"`
	Services  []Service  `json:"services"`
	Neighbors []Neighbor `json:"neighbors"`
}

// Config says which configuration is in force.
type Config struct {
	Path     string    `json:"path"`
	LoadedAt time.Time `json:"loaded_at,omitzero"`
	// LastGood means that the file was refused, for Errors, and an earlier one serves.
	LastGood bool            `json:"last_good"`
	Errors   config.Problems `json:"errors,omitempty"`
	Warnings config.Problems `json:"warnings,omitempty"`
	// Reloads and ReloadFailures count since the agent started.
	Reloads        int `json:"reloads"`
	ReloadFailures int `json:"reload_failures"`
}

// HAProxy is the standing of the proxy.
type HAProxy struct {
	Up      bool   `json:"up"`
	Error   string `json:"error,omitempty"`
	Version string `json:"version"`
	// PID is the current worker's.
	PID      int       `json:"pid"`
	Since    time.Time `json:"since,omitzero"`
	Reloads  int       `json:"reloads"`
	Restarts int       `json:"restarts"`
}

// VIP is one address and the verdict on it.
type VIP struct {
	Address netip.Addr `json:"address"`
	// Advertised means that a router is being given the route or, on a node
	// without neighbours, that the address is held.
	Advertised bool   `json:"advertised"`
	Reason     string `json:"reason"`
	// Cause is a stable code for Reason: one of health's, or NoSession.
	Cause    string    `json:"cause"`
	Since    time.Time `json:"since"`
	Services []string  `json:"services"`
}

// NoSession is the Cause of a healthy VIP whose route no session can carry.
const NoSession = "no_bgp_session"

// Service is the standing of one service.
type Service struct {
	Name            string `json:"name"`
	Healthy         bool   `json:"healthy"`
	HealthyBackends int    `json:"healthy_backends"`
	MinBackends     int    `json:"min_backends"`
	Required        bool   `json:"required"`
	Port            uint16 `json:"port"`
	// Failure is the most telling of the failing checks of an unhealthy service.
	Failure  string    `json:"failure,omitempty"`
	Backends []Backend `json:"backends"`
}

// Backend is HAProxy's verdict on one server.
type Backend struct {
	Name    string         `json:"name"`
	Address netip.AddrPort `json:"address"`
	// State is up, down, unproven, draining, maintenance, or unknown while HAProxy is not serving.
	State  string `json:"state"`
	Check  string `json:"check,omitempty"`
	Backup bool   `json:"backup,omitempty"`
}

// Neighbor is the standing of one BGP session.
type Neighbor struct {
	Address netip.Addr `json:"address"`
	// State is connecting or established.
	State     string    `json:"state"`
	RemoteAS  uint32    `json:"remote_as,omitempty"`
	Since     time.Time `json:"since"`
	LastError string    `json:"last_error,omitempty"`
	Drops     int       `json:"drops"`
}

// ReloadResult is the outcome of a reload.
type ReloadResult struct {
	// OK means that the file is in force. If not, nothing has changed.
	OK bool `json:"ok"`
	// Changed is false when the file asked for what was in force already.
	Changed  bool            `json:"changed"`
	Problems config.Problems `json:"problems"`
}
