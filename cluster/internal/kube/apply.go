package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
)

// Applier applies manifests on the server's side. It is for one goroutine.
type Applier struct {
	client *Client
	// served holds each API version's resources, as last seen.
	served map[string][]meta.APIResource
}

// NewApplier sends nothing yet.
func (c *Client) NewApplier() *Applier { return &Applier{c, map[string][]meta.APIResource{}} }

// resourceOf asks again for a kind that it does not know, as a CRD may have brought it.
func (a *Applier) resourceOf(ctx context.Context, object *unstructured.Unstructured) (dynamic.ResourceInterface, error) {
	kind := object.GroupVersionKind()
	for asked := false; ; asked = true {
		for _, served := range a.served[object.GetAPIVersion()] {
			if served.Kind != kind.Kind || strings.Contains(served.Name, "/") {
				continue
			}
			resource := a.client.dynamic.Resource(kind.GroupVersion().WithResource(served.Name))
			if !served.Namespaced {
				return resource, nil
			}
			return resource.Namespace(cmp.Or(object.GetNamespace(), meta.NamespaceDefault)), nil
		}
		if asked {
			return nil, fmt.Errorf("the cluster has no kind %.80q in %.80q; correct it, or add its CRD", kind.Kind, object.GetAPIVersion())
		}
		var list meta.APIResourceList
		text, err := a.client.core.RESTClient().Get().AbsPath(map[bool]string{true: "/api", false: "/apis"}[kind.Group == ""], kind.Group, kind.Version).DoRaw(ctx)
		if err == nil {
			err = json.Unmarshal(text, &list)
		}
		if unlessGone(err) != nil {
			return nil, err
		}
		a.served[object.GetAPIVersion()] = list.APIResources
	}
}

func apply(ctx context.Context, to dynamic.ResourceInterface, m Manifest, dryRun ...string) (*unstructured.Unstructured, error) {
	// What `kubectl get -o yaml` adds would be taken as conditions.
	object := m.object.DeepCopy()
	for _, field := range []string{"resourceVersion", "uid", "managedFields", "creationTimestamp"} {
		unstructured.RemoveNestedField(object.Object, "metadata", field)
	}
	text, err := object.MarshalJSON()
	if err != nil {
		return nil, err
	}
	return to.Patch(ctx, object.GetName(), types.ApplyPatchType, text,
		meta.PatchOptions{FieldManager: "lbcluster", Force: new(true), FieldValidation: meta.FieldValidationStrict, DryRun: dryRun})
}

// Apply takes over the fields that m sets. A kind whose CRD is not established yet fails, as one that does not exist.
func (a *Applier) Apply(ctx context.Context, m Manifest) error {
	resource, err := a.resourceOf(ctx, m.object)
	if err == nil {
		_, err = apply(ctx, resource, m)
	}
	return err
}

// InForce reports whether Apply would succeed and change nothing. Its error means that the API does not answer.
func (a *Applier) InForce(ctx context.Context, m Manifest) (bool, error) {
	var now, next *unstructured.Unstructured
	resource, err := a.resourceOf(ctx, m.object)
	if err == nil {
		now, err = resource.Get(ctx, m.object.GetName(), meta.GetOptions{})
	}
	if err == nil {
		next, err = apply(ctx, resource, m, meta.DryRunAll)
	}
	if err != nil {
		return false, ifUnanswered(err)
	}
	for _, object := range []*unstructured.Unstructured{now, next} {
		object.SetManagedFields(nil)
		object.SetResourceVersion("")
		delete(object.Object, "status")
	}
	return reflect.DeepEqual(now, next), nil
}

func ifUnanswered(err error) error {
	if _, timed := errors.AsType[interface {
		error
		Timeout() bool
	}](err); timed {
		return err
	}
	return nil
}

// Hopeless reports whether the server has judged the manifest itself, so that waiting will not help.
func Hopeless(err error) bool {
	return apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || strings.Contains(err.Error(), "failed to create typed patch object")
}

// Explain names m in an error of Apply. The server's verdict on a Secret may quote its values, and is left out.
func (m Manifest) Explain(err error) error {
	if m.object.GetKind() == "Secret" && Hopeless(err) {
		err = errors.New("the server refuses it; check that every value is a string, or see why with `kubectl apply --server-side --dry-run=server`")
	}
	return fmt.Errorf("%s: %w", m, err)
}
