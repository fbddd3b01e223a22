package api

import (
	"net/netip"
	"time"

	"github.com/routedlb/routedlb/agent/config"
)

// Diff is what a file would do to the running node.
type Diff struct {
	// Valid is false if the agent would refuse the file, for Problems.
	Valid    bool            `json:"valid"`
	Problems config.Problems `json:"problems,omitempty"`
	// Changes are lines for people, each starting with "+ ", "- " or "~ ".
	Changes        []string `json:"changes"`
	ReloadsHAProxy bool     `json:"reloads_haproxy"`
	// Risks is empty when no route or connection is at risk.
	Risks []string `json:"risks"`
	// Withdraws lists the VIPs that the file keeps, and that would no longer be advertised.
	Withdraws []netip.Addr `json:"withdraws,omitempty"`
}

// Events is part of one agent process's history.
type Events struct {
	StartedAt time.Time `json:"started_at"`
	Events    []Event   `json:"events"`
}

// Event is one change of state, as it was logged.
type Event struct {
	// Sequence counts from 1 in each agent process.
	Sequence int               `json:"sequence"`
	Time     time.Time         `json:"time"`
	Level    string            `json:"level"`
	Message  string            `json:"message"`
	Details  map[string]string `json:"details"`
}

// File is the LB file that is in force, with its passwords. It is given only on the control socket.
type File struct {
	Text []byte `json:"text"`
}
