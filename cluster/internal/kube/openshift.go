package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
)

// Operator is the resource of one that runs static pods on the masters.
type Operator string

// Operators are in the order in which they are redeployed.
var Operators = []Operator{etcd, "kubeapiservers", "kubecontrollermanagers", "kubeschedulers"}

const etcd Operator = "etcds"

func (c *Client) operator(o Operator) dynamic.ResourceInterface {
	return c.dynamic.Resource(schema.GroupVersionResource{Group: "operator.openshift.io", Version: "v1", Resource: string(o)})
}

func (c *Client) patchOperator(ctx context.Context, o Operator, spec string) error {
	_, err := c.operator(o).Patch(ctx, "cluster", types.MergePatchType, []byte(`{"spec": `+spec+`}`), meta.PatchOptions{})
	return err
}

// SetQuorumGuard leaves any other override as it is. While the guard is on, the operator changes nothing in an etcd that lacks a member.
func (c *Client) SetQuorumGuard(ctx context.Context, on bool) error {
	return c.patchOperator(ctx, etcd, `{"unsupportedConfigOverrides": {"useUnsupportedUnsafeNonHANonProductionUnstableEtcd": `+
		map[bool]string{true: "null", false: "true"}[on]+`}}`)
}

type revisions struct {
	Status struct {
		Latest int `json:"latestAvailableRevision"`
		Nodes  []struct {
			Name    string `json:"nodeName"`
			Current int    `json:"currentRevision"`
		} `json:"nodeStatuses"`
	} `json:"status"`
}

func (c *Client) revisions(ctx context.Context, o Operator) (r revisions, _ error) {
	found, err := c.operator(o).Get(ctx, "cluster", meta.GetOptions{})
	if err != nil {
		return r, err
	}
	return r, runtime.DefaultUnstructuredConverter.FromUnstructured(found.Object, &r)
}

// Redeploy asks for a new revision, and returns the least that can be.
func (c *Client) Redeploy(ctx context.Context, o Operator) (revision int, err error) {
	before, err := c.revisions(ctx, o)
	if err == nil {
		err = c.patchOperator(ctx, o, fmt.Sprintf(`{"forceRedeploymentReason": "recovery-%s"}`, time.Now().UTC().Format(time.RFC3339Nano)))
	}
	return before.Status.Latest + 1, err
}

// Deployed fails until all masters run the latest revision, and that is least or later. The operator's condition would be stale at first.
func (c *Client) Deployed(ctx context.Context, o Operator, least int, masters []string) error {
	r, err := c.revisions(ctx, o)
	if err != nil {
		return err
	}
	behind := slices.Clone(masters)
	for _, node := range r.Status.Nodes {
		if node.Current >= max(least, r.Status.Latest) {
			behind = slices.DeleteFunc(behind, func(name string) bool { return name == c.machineOf(node.Name) })
		}
	}
	if len(behind) > 0 {
		return fmt.Errorf("%s/cluster is not at its latest revision on %s", o, behind[0])
	}
	return nil
}

// DeleteEtcdSecrets has the operator make a master's certificates anew.
func (c *Client) DeleteEtcdSecrets(ctx context.Context, machine string) (err error) {
	for _, kind := range []string{"peer", "serving", "serving-metrics"} {
		for _, node := range []string{machine, machine + "." + c.dnsName} {
			err = errors.Join(err, unlessGone(c.core.Secrets("openshift-etcd").Delete(ctx, "etcd-"+kind+"-"+node, meta.DeleteOptions{})))
		}
	}
	return err
}

// SignerExpiry is when a stopped cluster's kubelets begin to need approval to come back.
func (c *Client) SignerExpiry(ctx context.Context) (time.Time, error) {
	secret, err := c.core.Secrets("openshift-kube-apiserver-operator").Get(ctx, "kube-apiserver-to-kubelet-signer", meta.GetOptions{})
	if err != nil {
		return time.Time{}, err
	}
	return time.Parse(time.RFC3339, secret.Annotations["auth.openshift.io/certificate-not-after"])
}

// Authorize makes keys those of the user core, in the installer's two MachineConfigs.
func (c *Client) Authorize(ctx context.Context, keys []string) (err error) {
	list, _ := json.Marshal(keys)
	for _, name := range []string{"99-master-ssh", "99-worker-ssh"} {
		_, failure := c.dynamic.Resource(schema.GroupVersionResource{Group: "machineconfiguration.openshift.io", Version: "v1", Resource: "machineconfigs"}).
			Patch(ctx, name, types.JSONPatchType, fmt.Appendf(nil, `[{"op": "add", "path": "/spec/config/passwd/users/0/sshAuthorizedKeys", "value": %s}]`, list), meta.PatchOptions{})
		if failure != nil {
			err = fmt.Errorf("the MachineConfig %s: %w", name, failure)
		}
	}
	return err
}
