package state

import (
	"maps"
	"slices"

	"github.com/routedlb/routedlb/cluster/spec"
)

// Machine is what one was made from, and what is being done to it.
type Machine struct {
	Size       spec.Size `json:"size"`
	Generation int       `json:"generation"`
	// Image and Package stand for their content. They are empty where that is not known.
	Image   string `json:"image,omitempty"`
	Package string `json:"package,omitempty"`
	Step    Step   `json:"step,omitempty"`
}

// Step is how far the replacement or removal of a machine has come. Each is stored before it begins.
type Step string

// The steps, in order. From Unlisting to Removing, the load balancers' file lacks the node.
const (
	Settled   Step = ""
	Queued    Step = "queued"
	Draining  Step = "draining"
	Unlisting Step = "unlisting"
	Removing  Step = "removing"
	Joining   Step = "joining"
)

// Restore is how far one has come.
type Restore struct {
	Backup string `json:"backup"`
	// On is the master that etcd starts again on.
	On string `json:"on"`
	// Restored means that it has, and so only the others remain.
	Restored bool `json:"restored"`
}

// Published is a DNS record at a provider.
type Published struct {
	At    string `json:"at"`
	Name  string `json:"name"`
	Type  string `json:"type"`
	Value string `json:"value"`
	TTL   int    `json:"ttl"`
	// Ours is false for one that was there already, or whose zone the provider lacks.
	Ours bool `json:"ours"`
	// Done is false until the provider has confirmed it.
	Done bool `json:"done"`
}

// SetStep does not store it. Nor does it bring back a machine that is gone.
func (s *State) SetStep(node string, step Step) {
	if m, exists := s.Machines[node]; exists {
		m.Step = step
		s.Machines[node] = m
	}
}

// Leaving returns the machines that the file no longer counts, the last first.
func (s *State) Leaving() (nodes []spec.Node) {
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(s.Machines))) {
		if n, surplus := s.Cluster.Surplus(name); surplus {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// Nodes returns the inventory, and then those that are leaving.
func (s *State) Nodes() []spec.Node {
	leaving := s.Leaving()
	slices.Reverse(leaving)
	return append(s.Cluster.Inventory(), leaving...)
}

// OnlyRecords reports whether nothing has been made but DNS records, so that any key may still change.
func (s *State) OnlyRecords() bool {
	return s.IgnitionOf == "" && s.BalancersOf == "" && !s.Routed && !s.Booted && len(s.Machines)+len(s.Whole) == 0
}
