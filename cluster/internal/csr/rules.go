package csr

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	certificates "k8s.io/api/certificates/v1"
	core "k8s.io/api/core/v1"

	"github.com/routedlb/routedlb/cluster/internal/kube"
	"github.com/routedlb/routedlb/cluster/spec"
)

const (
	nodePrefix         = "system:node:"
	nodesGroup         = "system:nodes"
	authenticatedGroup = "system:authenticated"
	bootstrapNamespace = "openshift-machine-config-operator"
	bootstrapper       = "system:serviceaccount:" + bootstrapNamespace + ":node-bootstrapper"
)

func sameSet[T ~string](got []T, want ...T) bool {
	return slices.Equal(slices.Compact(slices.Sorted(slices.Values(got))), slices.Sorted(slices.Values(want)))
}

// judge returns the machine that a request is for, or why it must stay pending.
func (a *Approver) judge(request *certificates.CertificateSigningRequest, joined map[string]*core.Node) (spec.Node, error) {
	block, _ := pem.Decode(request.Spec.Request)
	if block == nil {
		return spec.Node{}, errors.New("it holds no PEM request")
	}
	parsed, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil || parsed.CheckSignature() != nil {
		return spec.Node{}, errors.New("its request is damaged")
	}
	name, isNode := strings.CutPrefix(parsed.Subject.CommonName, nodePrefix)
	node, known := a.find(name)
	if !isNode || !known {
		return node, fmt.Errorf("%.80q is no node of the inventory", parsed.Subject.CommonName)
	}
	purpose := certificates.UsageServerAuth
	if request.Spec.SignerName == certificates.KubeAPIServerClientKubeletSignerName {
		purpose, err = certificates.UsageClientAuth, a.judgeClient(request, parsed, joined[node.Name])
	} else {
		err = a.judgeServing(request, parsed, node)
	}
	usages := slices.DeleteFunc(slices.Clone(request.Spec.Usages), func(u certificates.KeyUsage) bool { return u == certificates.UsageKeyEncipherment })
	if err == nil && !sameSet(usages, certificates.UsageDigitalSignature, purpose) {
		err = fmt.Errorf("its usages are %q", request.Spec.Usages)
	}
	return node, err
}

// find takes a node's short name or its full one.
func (a *Approver) find(name string) (spec.Node, bool) {
	node, known := a.nodes[strings.TrimSuffix(name, "."+a.dnsName)]
	return node, known
}

// judgeClient is strict about Nodes that exist: anybody who reached port 22623 can ask in their name.
func (a *Approver) judgeClient(request *certificates.CertificateSigningRequest, parsed *x509.CertificateRequest, existing *core.Node) error {
	switch {
	case request.Spec.Username != bootstrapper:
		return fmt.Errorf("it comes from %.80q, and not from the node bootstrapper", request.Spec.Username)
	case !sameSet(request.Spec.Groups, "system:serviceaccounts", "system:serviceaccounts:"+bootstrapNamespace, authenticatedGroup):
		return errors.New("its requestor's groups are not the bootstrapper's")
	case !slices.Equal(parsed.Subject.Organization, []string{nodesGroup}):
		return errors.New("its organisation is not " + nodesGroup + " alone")
	case len(parsed.DNSNames)+len(parsed.IPAddresses)+len(parsed.EmailAddresses)+len(parsed.URIs) > 0:
		return errors.New("a client certificate has no alternative names")
	case existing != nil && kube.Ready(existing):
		return errors.New("that Node is Ready, so something else is asking in its name")
	case existing != nil && !a.Attended:
		return errors.New("that Node exists already; if its certificate has expired, run `lbcluster approve-csrs --once`")
	}
	return nil
}

func (a *Approver) judgeServing(request *certificates.CertificateSigningRequest, parsed *x509.CertificateRequest, node spec.Node) error {
	switch {
	case request.Spec.Username != parsed.Subject.CommonName:
		return fmt.Errorf("it comes from %.80q, and not from that node", request.Spec.Username)
	case !slices.Contains(request.Spec.Groups, nodesGroup) || !slices.Contains(request.Spec.Groups, authenticatedGroup):
		return errors.New("its requestor is not in " + nodesGroup)
	case !slices.Contains(parsed.Subject.Organization, nodesGroup):
		return errors.New("its organisation is not " + nodesGroup)
	case len(parsed.EmailAddresses)+len(parsed.URIs) > 0:
		return errors.New("it names an e-mail address or a URI")
	}
	for _, name := range parsed.DNSNames {
		if named, _ := a.find(strings.ToLower(name)); named.Name != node.Name {
			return fmt.Errorf("%.80q is not a name of %s", name, node.Name)
		}
	}
	for _, ip := range parsed.IPAddresses {
		if address, _ := netip.AddrFromSlice(ip); address.Unmap() != node.IP {
			return fmt.Errorf("%s is not the address of %s", ip, node.Name)
		}
	}
	return nil
}
