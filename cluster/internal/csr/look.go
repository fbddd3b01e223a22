package csr

import (
	"context"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Bootstrapped reports whether the API answers, and shows that the bootstrap node has handed over.
func (a *Approver) Bootstrapped(ctx context.Context) bool {
	_, api, err := a.connect()
	if err != nil {
		return false
	}
	record, err := api.ConfigMaps("kube-system").Get(ctx, "bootstrap", meta.GetOptions{})
	return err == nil && record.Data["status"] == "complete"
}
