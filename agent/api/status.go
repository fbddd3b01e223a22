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
	Node      string    `json:"node"`
	Version   string    `json:"version"`
	StartedAt time.Time `json:"started_at"`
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
	// Fleet is absent for a single-node file.
	Fleet []Member `json:"fleet,omitempty"`
	// Kubernetes is absent unless a service has backend_nodes.
	Kubernetes *Kubernetes `json:"kubernetes,omitempty"`
	// Drain is absent unless the node is drained.
	Drain *Drain `json:"drain,omitempty"`
	// DrainedBackends holds each as SERVICE/NAME.
	DrainedBackends []string `json:"drained_backends,omitempty"`
	// Repairs counts the addresses, rules, routes and sysctls that had to be put back, by kind.
	Repairs map[string]int `json:"repairs"`
}

// Kubernetes is the standing of the backends that come from a cluster's Nodes.
type Kubernetes struct {
	// Connected means that the Nodes are being followed. If not, Error says why, once that is known.
	Connected bool      `json:"connected"`
	Error     string    `json:"error,omitempty"`
	Since     time.Time `json:"since"`
	// Nodes counts those that are backends.
	Nodes int `json:"nodes"`
	// Departed names those of them that the cluster has since removed or changed.
	Departed []string `json:"departed,omitempty"`
	// Waiting says why a change is not in force yet.
	Waiting string `json:"waiting,omitempty"`
}

// Drain is a node's drain. Until WithdrawAt its routes carry GRACEFUL_SHUTDOWN.
type Drain struct {
	Since      time.Time `json:"since"`
	WithdrawAt time.Time `json:"withdraw_at"`
}

// Config says which configuration is in force.
type Config struct {
	Path     string    `json:"path"`
	LoadedAt time.Time `json:"loaded_at,omitzero"`
	// LastGood means that the file was refused, for Errors, and an earlier one serves.
	LastGood bool            `json:"last_good"`
	Errors   config.Problems `json:"errors,omitempty"`
	Warnings config.Problems `json:"warnings,omitempty"`
	// Edited means that the file is not the one in force. It is known only on the control socket.
	Edited bool `json:"edited,omitempty"`
	// Applying means that a file is being put in force, and Proving names the
	// services whose new backends that is waiting for.
	Applying bool     `json:"applying"`
	Proving  []string `json:"proving,omitempty"`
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
	// OldWorkers were replaced and are finishing connections. WorkersStopped were stopped for max_old_workers.
	OldWorkers     int `json:"old_workers"`
	WorkersStopped int `json:"workers_stopped"`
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
	// Flaps is the withdrawals that flap damping holds against it, and HeldUntil when it may be advertised again.
	Flaps     int       `json:"flaps,omitempty"`
	HeldUntil time.Time `json:"held_until,omitzero"`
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
	// FromKubernetes means that it is a Node, and not listed in the file.
	FromKubernetes bool `json:"from_kubernetes,omitempty"`
}

// Neighbor is the standing of one BGP session.
type Neighbor struct {
	// Name is the address or, for an unnumbered neighbour, the interface.
	Name    string     `json:"name"`
	Address netip.Addr `json:"address"`
	// State is connecting or established.
	State     string    `json:"state"`
	RemoteAS  uint32    `json:"remote_as,omitempty"`
	Since     time.Time `json:"since"`
	LastError string    `json:"last_error,omitempty"`
	Drops     int       `json:"drops"`
	// GracefulRestart means that the router keeps our routes over a restart.
	GracefulRestart bool `json:"graceful_restart"`
	// BFD is up, init, down, off, or unavailable; BFDDetail says why it is not up.
	BFD       string `json:"bfd"`
	BFDDetail string `json:"bfd_detail,omitempty"`
	// The router counts as lost after BFDMultiplier intervals of silence.
	BFDIntervalMS int64 `json:"bfd_interval_ms,omitempty"`
	BFDMultiplier uint8 `json:"bfd_multiplier,omitempty"`
	BFDFailures   int   `json:"bfd_failures"`
}

// ReloadResult is the outcome of a reload.
type ReloadResult struct {
	// OK means that the file is in force. If not, nothing has changed.
	OK bool `json:"ok"`
	// Changed is false when the file asked for what was in force already.
	Changed  bool            `json:"changed"`
	Problems config.Problems `json:"problems"`
	// WorkersStopped counts the old workers that this reload stopped for max_old_workers.
	WorkersStopped int `json:"workers_stopped"`
}

// ChangeResult is the outcome of a drain, its undoing, or a restart.
type ChangeResult struct {
	// OK is false when nothing was done because of Warnings, which force overrides.
	OK       bool     `json:"ok"`
	Warnings []string `json:"warnings,omitempty"`
}

// Connections counts open connections, those of replaced workers too.
type Connections struct {
	OnVIPs          int `json:"on_vips"`
	OnNodeAddresses int `json:"on_node_addresses"`
	// ToBackend is for the backend that was asked about.
	ToBackend int `json:"to_backend"`
}
