package api

import (
	"context"
	"crypto/tls"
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
	// TLS means that our port speaks TLS, and so theirs is taken to.
	TLS bool `json:"tls,omitempty"`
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

// AskFleet asks the other members of own's fleet, all at once. transport
// supplies certificates and passwords, and may be nil.
func AskFleet(ctx context.Context, own *Status, transport http.RoundTripper) *Fleet {
	if transport == nil {
		// Not the default one, which would go through a proxy.
		transport = &http.Transport{DisableKeepAlives: true}
	}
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
			if node.Status, err = askMember(ctx, m, transport); err != nil {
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

func askMember(ctx context.Context, m Member, transport http.RoundTripper) (*Status, error) {
	if !m.Endpoint.IsValid() {
		return nil, errors.New("its address is not in the file; add it")
	}
	scheme := "http://"
	if m.TLS {
		scheme = "https://"
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, scheme+m.Endpoint.String()+"/v1/status", nil)
	if err != nil {
		return nil, err
	}
	response, err := transport.RoundTrip(request)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return nil, fmt.Errorf("no answer from %s within %s", m.Endpoint, fleetPatience)
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return nil, fmt.Errorf("%w; name its CA with --http-config", err)
	case err != nil:
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusUnauthorized {
		return nil, fmt.Errorf("%s wants a valid password; give one with --http-config", m.Endpoint)
	}
	var status Status
	if err := json.NewDecoder(io.LimitReader(response.Body, 256<<20)).Decode(&status); err != nil || response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answers %q, and no status", m.Endpoint, response.Status)
	}
	return &status, nil
}
