// Package discovery follows the Nodes of a Kubernetes cluster.
//
// It uses client-go's REST client with types of its own. The typed clients and
// informers would bring every API type into the agent's memory.
package discovery

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/routedlb/routedlb/agent/config"
	"github.com/routedlb/routedlb/internal/version"
)

const (
	listTimeout = 30 * time.Second
	// A watch through our own VIP keeps an old HAProxy worker alive for this long.
	watchLength = 5 * time.Minute
)

type cluster struct{ client *rest.RESTClient }

// connect takes the file alone: no default location, and no in-cluster identity.
func connect(kubeconfig string) (*cluster, error) {
	file, err := clientcmd.LoadFromFile(kubeconfig)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("cannot read %s: %w; put a kubeconfig there that the agent's user may read", kubeconfig, pathErr.Err)
	} else if err != nil {
		// The parser's own words may quote a token.
		return nil, fmt.Errorf("%s is not a kubeconfig; `kubectl --kubeconfig %[1]s config view` says why", kubeconfig)
	}
	var settings *rest.Config
	if err = clientcmd.ResolveLocalPaths(file); err == nil {
		settings, err = clientcmd.NewNonInteractiveClientConfig(*file, "", &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	}
	if clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("%s names no server; give it a cluster and a current-context", kubeconfig)
	} else if err != nil {
		return nil, explainFile(kubeconfig, err)
	}
	scheme, core := runtime.NewScheme(), schema.GroupVersion{Version: "v1"}
	meta.AddToGroupVersion(scheme, core)
	settings.APIPath, settings.GroupVersion, settings.ContentType = "/api", &core, runtime.ContentTypeJSON
	settings.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	settings.UserAgent, settings.WarningHandler = "lbagent/"+version.String(), rest.NoWarnings{}
	client, err := rest.RESTClientFor(settings)
	if err != nil {
		return nil, explainFile(kubeconfig, err)
	}
	return &cluster{client}, nil
}

// explainFile does not repeat a complaint about a URL, which may hold a password.
func explainFile(kubeconfig string, err error) error {
	if strings.Contains(err.Error(), "@") {
		return fmt.Errorf("%s has a value that cannot be used, probably a URL; `kubectl --kubeconfig %[1]s version` says which", kubeconfig)
	}
	return fmt.Errorf("%s: %w; mend the file", kubeconfig, err)
}

// close keeps an idle connection from holding an old HAProxy worker.
func (c *cluster) close() {
	if c.client.Client != nil {
		utilnet.CloseIdleConnectionsFor(c.client.Client.Transport)
	}
}

// apiNode is the part of a v1.Node that is read.
type apiNode struct {
	Metadata struct {
		Name   string
		Labels map[string]string
	}
	Status struct {
		Addresses []struct{ Type, Address string }
	}
}

func (n *apiNode) essentials() config.KubernetesNode {
	node := config.KubernetesNode{Name: n.Metadata.Name, Labels: n.Metadata.Labels}
	for _, a := range n.Status.Addresses {
		if ip, err := netip.ParseAddr(a.Address); err == nil && a.Type == "InternalIP" {
			node.Addresses = append(node.Addresses, ip.Unmap())
		}
	}
	return node
}

func (c *cluster) nodes() *rest.Request { return c.client.Get().Resource("nodes").MaxRetries(0) }

// list returns the Nodes by name. It asks for no cached answer, as that could be older than the last one.
func (c *cluster) list(ctx context.Context) (nodes []config.KubernetesNode, resourceVersion string, err error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	for next := ""; ; {
		body, err := c.nodes().Param("limit", "250").Param("continue", next).Stream(ctx)
		if err != nil {
			return nil, "", explain(err)
		}
		var page struct {
			Kind     string
			Metadata meta.ListMeta
			Items    []apiNode
		}
		err = json.NewDecoder(body).Decode(&page)
		if body.Close(); err != nil || page.Kind != "NodeList" {
			return nil, "", errors.New("the server did not answer with a list of Nodes; check the kubeconfig's server")
		}
		for i := range page.Items {
			nodes = append(nodes, page.Items[i].essentials())
		}
		if next = page.Metadata.Continue; next == "" {
			slices.SortFunc(nodes, func(a, b config.KubernetesNode) int { return cmp.Compare(a.Name, b.Name) })
			return nodes, page.Metadata.ResourceVersion, nil
		}
	}
}

// watch calls begun, and then reports each change after resourceVersion. Only a watch that cannot begin is an error.
func (c *cluster) watch(ctx context.Context, resourceVersion string, begun func(), change func(node config.KubernetesNode, deleted bool)) error {
	ctx, cancel := context.WithTimeout(ctx, watchLength+listTimeout)
	defer cancel()
	body, err := c.nodes().Param("watch", "true").Param("resourceVersion", resourceVersion).
		Param("timeoutSeconds", fmt.Sprint(int(watchLength.Seconds()))).Stream(ctx)
	if err != nil {
		return explain(err)
	}
	defer body.Close()
	begun()
	for events := json.NewDecoder(body); ; {
		var event struct {
			Type   watch.EventType
			Object apiNode
		}
		if events.Decode(&event) != nil || event.Type == watch.Error {
			return nil
		}
		change(event.Object.essentials(), event.Type == watch.Deleted)
	}
}

func explain(err error) error {
	switch {
	case apierrors.IsUnauthorized(err):
		return errors.New("the API refuses the kubeconfig's credentials; renew them")
	case apierrors.IsForbidden(err):
		return errors.New("the kubeconfig's user may not list and watch Nodes; apply routedlb's kubernetes/rbac.yaml")
	}
	// Without the URL and the local port, the same fault reads the same each time.
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err
	}
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		err = failure.Err
	}
	return fmt.Errorf("cannot reach the API: %w", err)
}
