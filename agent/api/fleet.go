package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"sync"
	"time"
)

// Member is a node of the LB file.
type Member struct {
	Name string `json:"name"`
	// Endpoint is its read-only port, taken to have the same number as ours. It
	// is not valid for a node without an address.
	Endpoint netip.AddrPort `json:"endpoint"`
}

// Fleet is the status of every node of an LB file.
type Fleet struct {
	Healthy bool        `json:"healthy"`
	Nodes   []FleetNode `json:"nodes"`
}

// FleetNode has a Status, or an Error that says why not.
type FleetNode struct {
	Name   string  `json:"name"`
	Status *Status `json:"status,omitempty"`
	Error  string  `json:"error,omitempty"`
}

// fleetPatience is all that a node which is gone can cost.
const fleetPatience = time.Second

// AskFleet asks the other members of own's fleet, all at once.
func AskFleet(ctx context.Context, own *Status) *Fleet {
	ctx, cancel := context.WithTimeout(ctx, fleetPatience)
	defer cancel()
	members := own.Fleet
	if members == nil {
		members = []Member{{Name: own.Node}}
	}
	fleet := &Fleet{Healthy: true, Nodes: make([]FleetNode, len(members))}
	var asking sync.WaitGroup
	for i, m := range members {
		node := &fleet.Nodes[i]
		if node.Name = m.Name; m.Name == own.Node {
			node.Status = own
			continue
		}
		asking.Go(func() {
			var err error
			if node.Status, err = askMember(ctx, m); err != nil {
				node.Error = err.Error()
			}
		})
	}
	asking.Wait()
	for _, node := range fleet.Nodes {
		fleet.Healthy = fleet.Healthy && node.Status != nil && node.Status.Healthy
	}
	return fleet
}

func askMember(ctx context.Context, m Member) (*Status, error) {
	if !m.Endpoint.IsValid() {
		return nil, errors.New("its address is not in the file; add it")
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+m.Endpoint.String()+"/v1/status", nil)
	if err != nil {
		return nil, err
	}
	// Not the default transport, which would go through a proxy.
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("no answer from %s within %s", m.Endpoint, fleetPatience)
	} else if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var status Status
	if err := json.NewDecoder(io.LimitReader(response.Body, 256<<20)).Decode(&status); err != nil || response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answers %q, and no status", m.Endpoint, response.Status)
	}
	return &status, nil
}
