package csr

import (
	"context"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Joined returns the machines that are Nodes, each with whether it is Ready.
func (a *Approver) Joined(ctx context.Context) (map[string]bool, error) {
	_, api, err := a.connect()
	if err != nil {
		return nil, err
	}
	nodes, err := api.Nodes().List(ctx, meta.ListOptions{})
	if err != nil {
		return nil, err
	}
	joined := map[string]bool{}
	for i := range nodes.Items {
		if node, known := a.find(nodes.Items[i].Name); known {
			joined[node.Name] = joined[node.Name] || ready(&nodes.Items[i])
		}
	}
	return joined, nil
}

// Bootstrapped reports whether the API answers, and shows that the bootstrap node has handed over.
func (a *Approver) Bootstrapped(ctx context.Context) bool {
	_, api, err := a.connect()
	if err != nil {
		return false
	}
	record, err := api.ConfigMaps("kube-system").Get(ctx, "bootstrap", meta.GetOptions{})
	return err == nil && record.Data["status"] == "complete"
}
