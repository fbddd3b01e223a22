// Package csr lets the inventory's machines, and no others, join the cluster.
package csr

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	certificates "k8s.io/api/certificates/v1"
	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	certificatesv1 "k8s.io/client-go/kubernetes/typed/certificates/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/routedlb/routedlb/cluster/internal/kube"
	"github.com/routedlb/routedlb/cluster/spec"
)

// Approver is for one goroutine.
type Approver struct {
	// Attended means that somebody asked just now, so a Node that exists and is not Ready may join again.
	Attended bool

	kubeconfig string
	dnsName    string
	nodes      map[string]spec.Node
	say        func(string)
	// explained holds the requests whose reason for staying pending has been said.
	explained map[types.UID]bool
	// renewing holds the nodes that were given a client certificate, until they have asked for a serving one.
	renewing map[string]bool
}

// New returns an Approver that tells say of all that it does, and once of what it leaves.
func New(c *spec.Cluster, kubeconfig string, say func(string)) *Approver {
	a := &Approver{kubeconfig: kubeconfig, dnsName: c.DNSName(), nodes: map[string]spec.Node{}, say: say, explained: map[types.UID]bool{}, renewing: map[string]bool{}}
	for _, n := range c.Inventory() {
		if n.Joins() {
			a.nodes[n.Name] = n
		}
	}
	return a
}

// connect reads the file for each pass, since the installer rewrites it.
func (a *Approver) connect() (certificatesv1.CertificateSigningRequestInterface, corev1.CoreV1Interface, error) {
	settings, err := kube.Settings(a.kubeconfig)
	if err != nil {
		return nil, nil, err
	}
	requests, err := certificatesv1.NewForConfig(settings)
	if err != nil {
		return nil, nil, fmt.Errorf("%w %s: %w", kube.ErrKubeconfig, a.kubeconfig, err)
	}
	coreAPI, err := corev1.NewForConfig(settings)
	return requests.CertificateSigningRequests(), coreAPI, err
}

// Lack is what keeps a machine from being a working Node.
type Lack struct{ Node, What string }

// NoServingCertificate goes by the CSRs that the API still has, which a restore may have taken away.
const NoServingCertificate = "has no serving certificate"

// Lacks is nil when there are none.
type Lacks []Lack

func (l Lacks) String() string {
	var words []string
	for _, lack := range l {
		words = append(words, lack.Node+" "+lack.What)
	}
	return strings.Join(words, ", ")
}

// Renewing reports whether a node that was given a client certificate has yet to ask for a serving one.
func (a *Approver) Renewing(node string) bool { return a.renewing[node] }

// Approved requests are deleted after this long.
const requestLife = time.Hour

// Pass approves what it may, labels the infra nodes, and returns what each machine still lacks.
func (a *Approver) Pass(ctx context.Context) (lacking Lacks, err error) {
	requestAPI, coreAPI, err := a.connect()
	if err != nil {
		return nil, err
	}
	nodeAPI := coreAPI.Nodes()
	// Requests first: a Node that joins in between is then seen to exist.
	requests, err := requestAPI.List(ctx, meta.ListOptions{})
	if err != nil {
		return nil, err
	}
	nodes, err := nodeAPI.List(ctx, meta.ListOptions{})
	if err != nil {
		return nil, err
	}
	joined, serving := map[string]*core.Node{}, map[string]bool{}
	for i := range nodes.Items {
		if node, known := a.find(nodes.Items[i].Name); known && (joined[node.Name] == nil || kube.Ready(&nodes.Items[i])) {
			joined[node.Name], err = &nodes.Items[i], errors.Join(err, a.label(ctx, nodeAPI, node, &nodes.Items[i]))
		}
	}
	for i := range requests.Items {
		request := &requests.Items[i]
		err = errors.Join(err, a.consider(ctx, requestAPI, request, joined))
		node, _ := a.find(strings.TrimPrefix(request.Spec.Username, nodePrefix))
		serving[node.Name] = serving[node.Name] || request.Spec.SignerName == certificates.KubeletServingSignerName && len(request.Status.Certificate) > 0
	}
	for name := range a.nodes {
		switch node := joined[name]; {
		case node == nil:
			lacking = append(lacking, Lack{name, "has not joined"})
		case !kube.Ready(node):
			lacking = append(lacking, Lack{name, "is not Ready"})
		case !serving[name] && time.Since(node.CreationTimestamp.Time) < requestLife:
			lacking = append(lacking, Lack{name, NoServingCertificate})
		}
	}
	slices.SortFunc(lacking, func(a, b Lack) int { return strings.Compare(a.Node, b.Node) })
	return lacking, err
}

func (a *Approver) consider(ctx context.Context, api certificatesv1.CertificateSigningRequestInterface,
	request *certificates.CertificateSigningRequest, joined map[string]*core.Node,
) error {
	kind := map[string]string{certificates.KubeAPIServerClientKubeletSignerName: "client", certificates.KubeletServingSignerName: "serving"}[request.Spec.SignerName]
	if kind == "" || len(request.Status.Conditions) > 0 {
		return nil
	}
	node, objection := a.judge(request, joined)
	if objection != nil {
		if !a.explained[request.UID] {
			a.explained[request.UID] = true
			a.say(fmt.Sprintf("left the CSR %s pending: %v", request.Name, objection))
		}
		return nil
	}
	request.Status.Conditions = []certificates.CertificateSigningRequestCondition{{
		Type: certificates.CertificateApproved, Status: core.ConditionTrue, Reason: "InInventory", Message: "lbcluster made " + node.Name,
	}}
	// A conflict means that the cluster's own approver was quicker.
	if _, err := api.UpdateApproval(ctx, request.Name, request, meta.UpdateOptions{}); apierrors.IsConflict(err) {
		return nil
	} else if err != nil {
		return err
	}
	a.renewing[node.Name] = kind == "client"
	a.say(fmt.Sprintf("approved the %s certificate of %s", kind, node.Name))
	return nil
}

const infraLabel = "node-role.kubernetes.io/infra"

// label is ours to do, as a kubelet may not give itself a role.
func (a *Approver) label(ctx context.Context, api corev1.NodeInterface, machine spec.Node, node *core.Node) error {
	if _, has := node.Labels[infraLabel]; has || machine.Role != spec.RoleInfra {
		return nil
	}
	_, err := api.Patch(ctx, node.Name, types.MergePatchType, []byte(`{"metadata": {"labels": {"`+infraLabel+`": ""}}}`), meta.PatchOptions{})
	if err == nil {
		a.say("labelled " + node.Name + " as an infra node")
	}
	return err
}
