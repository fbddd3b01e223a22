package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	core "k8s.io/api/core/v1"
	policy "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// Ready is the Node's own word, which stays for a while after it has died.
func Ready(node *core.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c core.NodeCondition) bool {
		return c.Type == core.NodeReady && c.Status == core.ConditionTrue
	})
}

func (c *Client) machineOf(node string) string { return strings.TrimSuffix(node, "."+c.dnsName) }

// Nodes returns all, by their machines' names.
func (c *Client) Nodes(ctx context.Context) (map[string]*core.Node, error) {
	list, err := c.core.Nodes().List(ctx, meta.ListOptions{})
	if err != nil {
		return nil, err
	}
	nodes := map[string]*core.Node{}
	for i := range list.Items {
		if name := c.machineOf(list.Items[i].Name); nodes[name] == nil || Ready(&list.Items[i]) {
			nodes[name] = &list.Items[i]
		}
	}
	return nodes, nil
}

// Heartbeats returns for each machine a text that changes for as long as its kubelet reaches the API.
func (c *Client) Heartbeats(ctx context.Context) (map[string]string, error) {
	leases, err := c.dynamic.Resource(schema.GroupVersionResource{Group: "coordination.k8s.io", Version: "v1", Resource: "leases"}).
		Namespace(core.NamespaceNodeLease).List(ctx, meta.ListOptions{})
	if err != nil {
		return nil, err
	}
	beats := map[string]string{}
	for _, lease := range leases.Items {
		renewed, _, _ := unstructured.NestedString(lease.Object, "spec", "renewTime")
		beats[c.machineOf(lease.GetName())] += renewed
	}
	return beats, nil
}

// cordonMark tells our cordons from those of people, which stay.
const cordonMark = "lbcluster.routedlb.io/cordoned"

// Cordon does nothing for a machine that is no Node.
func (c *Client) Cordon(ctx context.Context, machines ...string) error {
	return c.patchNodes(ctx, machines, func(n *core.Node) bool { return !n.Spec.Unschedulable },
		`{"metadata": {"annotations": {"`+cordonMark+`": "true"}}, "spec": {"unschedulable": true}}`)
}

// Uncordon undoes Cordon.
func (c *Client) Uncordon(ctx context.Context, machines ...string) error {
	return c.patchNodes(ctx, machines, func(n *core.Node) bool { return n.Annotations[cordonMark] != "" },
		`{"metadata": {"annotations": {"`+cordonMark+`": null}}, "spec": {"unschedulable": null}}`)
}

func (c *Client) patchNodes(ctx context.Context, machines []string, needs func(*core.Node) bool, patch string) error {
	nodes, err := c.Nodes(ctx)
	for _, name := range machines {
		if node := nodes[name]; err == nil && node != nil && needs(node) {
			_, err = c.core.Nodes().Patch(ctx, node.Name, types.MergePatchType, []byte(patch), meta.PatchOptions{})
		}
	}
	return err
}

// Evict asks each pod of a machine to leave, and fails until all have. The API server holds them to their disruption budgets.
func (c *Client) Evict(ctx context.Context, machine string) error {
	nodes, err := c.Nodes(ctx)
	node := nodes[machine]
	if node == nil {
		return err
	}
	pods, err := c.core.Pods("").List(ctx, meta.ListOptions{FieldSelector: "spec.nodeName=" + node.Name})
	if err != nil {
		return err
	}
	var held, ending []string
	for _, pod := range pods.Items {
		name := pod.Namespace + "/" + pod.Name
		// No kubelet is there to confirm the end of a pod on a dead Node.
		if goesWithItsNode(&pod) || pod.DeletionTimestamp != nil && !Ready(node) {
			continue
		}
		var refusal error
		if pod.DeletionTimestamp == nil {
			// The typed call would wait ten times as long as a refusal asks it to.
			refusal = c.core.RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").MaxRetries(0).
				Body(&policy.Eviction{TypeMeta: meta.TypeMeta{APIVersion: "policy/v1", Kind: "Eviction"}, ObjectMeta: meta.ObjectMeta{Name: pod.Name, Namespace: pod.Namespace}}).
				Do(ctx).Error()
		}
		if cause, budgeted := apierrors.StatusCause(refusal, policy.DisruptionBudgetCause); budgeted {
			held = append(held, name+" stays: "+cause.Message)
		} else if refusal == nil {
			ending = append(ending, name+" is ending")
		} else if !apierrors.IsNotFound(refusal) {
			held = append(held, fmt.Sprintf("%s stays: %v", name, refusal))
		}
	}
	if left := slices.Concat(held, ending); len(left) > 1 {
		return fmt.Errorf("%s, and %d more", left[0], len(left)-1)
	} else if left != nil {
		return errors.New(left[0])
	}
	return nil
}

func goesWithItsNode(pod *core.Pod) bool {
	_, static := pod.Annotations[core.MirrorPodAnnotationKey]
	owner := meta.GetControllerOf(pod)
	return static || owner != nil && owner.Kind == "DaemonSet" || pod.Status.Phase == core.PodSucceeded || pod.Status.Phase == core.PodFailed
}

func unlessGone(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// DeleteNode is for a machine that is off, or its kubelet might make the Node again.
func (c *Client) DeleteNode(ctx context.Context, machine string) (err error) {
	for _, name := range []string{machine, machine + "." + c.dnsName} {
		err = errors.Join(err, unlessGone(c.core.Nodes().Delete(ctx, name, meta.DeleteOptions{})))
	}
	return err
}
