package haproxy

import (
	"fmt"
	"strings"
	"time"
)

// State is what is known of HAProxy at one moment. Nobody changes it.
type State struct {
	// Config is the one in force, and nil until the first Set succeeds.
	Config *Config
	// Serving means that a worker runs Config and answers.
	Serving bool
	// Problem says why not, and what to do.
	Problem string
	Version string
	// PID is the current worker's.
	PID int
	// Since is when Serving last changed.
	Since time.Time
	// NoticedAt is when word of the latest change to Serving or Servers reached us.
	NoticedAt time.Time
	// Servers holds each service's servers in the order of Config, while Serving.
	Servers map[string][]ServerState

	// Proving names the services whose new servers a Prepare is waiting for.
	Proving []string

	Reloads  int
	Restarts int
	// WorkersStopped counts those that were stopped for MaxOldWorkers.
	WorkersStopped int
}

// Status is the standing of one server.
type Status string

// Only an Up server gets new connections.
const (
	Unproven    Status = "unproven" // not checked yet
	Down        Status = "down"
	Up          Status = "up"
	Draining    Status = "draining" // passes its checks, and is given nothing new
	Maintenance Status = "maintenance"
)

// ServerState is HAProxy's verdict on one server.
type ServerState struct {
	Status Status
	Backup bool
	Check  Check
}

// Check is the outcome of a server's last health check.
type Check struct {
	code   string // HAProxy's, such as L4CON
	status int    // the HTTP status, where there is one
	detail string
}

// checkCodes lists HAProxy's outcomes. The number is the one in a state file.
var checkCodes = map[string]struct {
	number int
	passed bool
	depth  int
	words  string
}{
	"INI":     {1, false, 0, "not checked yet"},
	"HANA":    {4, false, 6, "too many errors in traffic"},
	"SOCKERR": {5, false, 1, "socket error"},
	"L4OK":    {6, true, 0, "connected"},
	"L4TOUT":  {7, false, 2, "connection timed out"},
	"L4CON":   {8, false, 1, "connection failed"},
	"L6OK":    {9, true, 0, "TLS handshake done"},
	"L6TOUT":  {10, false, 4, "TLS handshake timed out"},
	"L6RSP":   {11, false, 4, "TLS handshake failed"},
	"L7TOUT":  {12, false, 5, "no answer to the probe"},
	"L7RSP":   {13, false, 5, "invalid answer to the probe"},
	"L7OK":    {15, true, 0, "probe passed"},
	"L7OKC":   {16, true, 0, "probe passed conditionally"},
	"L7STS":   {17, false, 6, "probe refused"},
}

const notChecked = "INI"

func (c Check) passed() bool { return checkCodes[c.code].passed }

// Failed reports whether a check ran and did not pass.
func (c Check) Failed() bool { return c.code != "" && c.code != notChecked && !c.passed() }

func (c Check) refused() bool { return c.code == "L4CON" && strings.Contains(c.detail, "refused") }

// Depth ranks failures by how far the check got. Among many absent hosts, the
// one that answered wrongly is the one worth reporting.
func (c Check) Depth() int {
	if c.refused() {
		return 3
	}
	return checkCodes[c.code].depth
}

// String uses only our own words: the detail may come from the backend.
func (c Check) String() string {
	known, ok := checkCodes[c.code]
	switch {
	case !ok:
		return c.code
	case c.refused():
		return "connection refused"
	case c.code == "L4CON" && (strings.Contains(c.detail, "No route") || strings.Contains(c.detail, "unreachable")):
		return "no route to host"
	case c.status != 0 && (c.passed() || c.code == "L7STS"):
		return fmt.Sprintf("status %d", c.status)
	}
	return known.words
}
