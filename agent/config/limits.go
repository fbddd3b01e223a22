package config

import (
	"fmt"

	"gopkg.in/yaml.v3"

	"github.com/routedlb/routedlb/internal/yamlin"
)

const (
	maxNodes           = 256
	maxVIPs            = 4096
	maxRangeSize       = 4096
	maxServiceBackends = 10_000
	maxFileBackends    = 1_000_000
)

func listLimits() yamlin.ListLimits {
	limits := yamlin.LimitsOf(&Node{}, &Service{})
	limits["backend_hosts"].InAll = maxFileBackends
	return limits
}

// tally counts a file's backends before any is made, and an aliased list once.
type tally struct {
	*yamlin.Decoder
	known map[*yaml.Node]int
	total int
}

// refuseTooManyBackends counts whole ranges, also the addresses that they will skip.
func refuseTooManyBackends(nodes ...yamlin.Entry) []yamlin.Finding {
	t := tally{Decoder: yamlin.NewDecoder(), known: map[*yaml.Node]int{}}
	for _, node := range nodes {
		for _, service := range items(t.valueOf(node.Value, "services")) {
			hosts := t.valueOf(service, "backend_hosts")
			if t.total += t.backends(hosts); t.total > maxFileBackends {
				return []yamlin.Finding{{Place: yamlin.PlaceOf(hosts), Message: fmt.Sprintf(
					"with these, the file passes the limit of %d backends; narrow the ranges, or give each node a file", maxFileBackends)}}
			}
		}
	}
	return nil
}

func (t *tally) valueOf(mapping *yaml.Node, key string) *yaml.Node {
	if mapping = yamlin.Resolve(mapping); mapping.Kind == yaml.MappingNode {
		for _, e := range t.Entries(mapping) {
			if e.Key.Value == key {
				return yamlin.Resolve(e.Value)
			}
		}
	}
	return nil
}

func items(list *yaml.Node) []*yaml.Node {
	switch {
	case list == nil:
		return nil
	case list.Kind == yaml.SequenceNode:
		return list.Content
	}
	return []*yaml.Node{list}
}

func (t *tally) backends(hosts *yaml.Node) int {
	if count, ok := t.known[hosts]; ok {
		return count
	}
	count := 0
	for _, host := range items(hosts) {
		ip := yamlin.Resolve(host)
		if named := t.valueOf(host, "ip"); named != nil {
			ip = named
		}
		// What is no range counts as one, and draws its own error later.
		var r AddressRange
		if count++; r.UnmarshalText([]byte(ip.Value)) == nil {
			count += r.size() - 1
		}
	}
	t.known[hosts] = count
	return count
}
