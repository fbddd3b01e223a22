package csr

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Forget deletes the requests in a machine's name before that is made anew. An issued one would
// count for the new machine, and a pending one, from whomever, would be approved once the Node is gone.
func (a *Approver) Forget(ctx context.Context, machine string) error {
	api, _, err := a.connect()
	if err != nil {
		return err
	}
	requests, err := api.List(ctx, meta.ListOptions{})
	if err != nil {
		return err
	}
	names := []string{nodePrefix + machine, nodePrefix + machine + "." + a.dnsName}
	for _, request := range requests.Items {
		if !slices.Contains(names, subject(request.Spec.Request)) {
			continue
		}
		if err := api.Delete(ctx, request.Name, meta.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}

func subject(request []byte) string {
	if block, _ := pem.Decode(request); block != nil {
		if parsed, err := x509.ParseCertificateRequest(block.Bytes); err == nil {
			return parsed.Subject.CommonName
		}
	}
	return ""
}
