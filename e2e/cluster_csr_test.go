package e2e

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/routedlb/routedlb/internal/lab"
)

type request struct {
	user, signer   string
	groups, usages []string
	template       x509.CertificateRequest
}

func clientRequest(node string) request {
	const namespace = "openshift-machine-config-operator"
	return request{
		"system:serviceaccount:" + namespace + ":node-bootstrapper", "kube-apiserver-client-kubelet",
		[]string{"system:serviceaccounts", "system:serviceaccounts:" + namespace}, []string{"digital signature", "client auth"},
		x509.CertificateRequest{Subject: pkix.Name{CommonName: "system:node:" + node, Organization: []string{"system:nodes"}}},
	}
}

func servingRequest(node string) request {
	r := clientRequest(node)
	r.user, r.signer, r.groups, r.usages = "system:node:"+node, "kubelet-serving", []string{"system:nodes"}, []string{"digital signature", "key encipherment", "server auth"}
	r.template.DNSNames, r.template.IPAddresses = []string{"Worker-00", "worker-00.ocp.example.test"}, []net.IP{{192, 168, 11, 30}}
	return r
}

func (r request) with(change func(*request)) request {
	change(&r)
	return r
}

// Not parallel: an API server that starts takes both cores.
func TestApproveCSRs(t *testing.T) {
	l := lab.New(t)
	openShift := l.NewOpenShift(releaseBin)
	openShift.StartKubernetes()
	k := &kvm{Lab: l, t: t, openShift: openShift}
	create := func(object string, args ...string) {
		t.Helper()
		if _, err := openShift.Kubectl(object, append([]string{"create", "--validate=false", "-f", "-"}, args...)...); err != nil {
			t.Fatal(err)
		}
	}
	submit := func(name string, r request) {
		t.Helper()
		_, key, _ := ed25519.GenerateKey(nil)
		der, _ := x509.CreateCertificateRequest(rand.Reader, &r.template, key)
		spec, _ := json.Marshal(map[string]any{"signerName": "kubernetes.io/" + r.signer, "usages": r.usages, "request": pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der})})
		as := []string{"--as", r.user}
		for _, group := range r.groups {
			as = append(as, "--as-group", group)
		}
		create(fmt.Sprintf(`{"apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest", "metadata": {"name": %q}, "spec": %s}`, name, spec), as...)
	}
	issued := func() string {
		return k.kubectl("get", "csr", "-o", `go-template={{range .items}}{{if .status.certificate}}{{.metadata.name}} {{end}}{{end}}`)
	}
	awaitIssued := func(want string) {
		t.Helper()
		l.Await("certificates", func() error { got := issued(); return expect(got == want, "%q are issued, and not %q", got, want) })
	}
	k.kubectl("create", "clusterrolebinding", "anybody", "--clusterrole=system:node-bootstrapper", "--group=system:authenticated")
	for name, ready := range map[string]string{"master-00": "True", "master-01.ocp.example.test": "False", "infra-00": "True"} {
		create(fmt.Sprintf(`{"apiVersion": "v1", "kind": "Node", "metadata": {"name": %q}, "status": {"conditions": [{"type": "Ready", "status": %q}]}}`, name, ready))
	}
	client, serving := clientRequest("worker-00"), servingRequest("worker-00")
	refusals := map[string]struct {
		request
		why string
	}{
		"stranger":      {clientRequest("worker-02"), "no node of the inventory"},
		"balancer":      {clientRequest("loadbalancer-00"), "no node of the inventory"},
		"other-domain":  {clientRequest("worker-00.example.org"), "no node of the inventory"},
		"ready":         {clientRequest("master-00"), "that Node is Ready"},
		"not-ready":     {clientRequest("master-01"), "approve-csrs --once"},
		"requestor":     {client.with(func(r *request) { r.user = "somebody" }), "not from the node bootstrapper"},
		"groups":        {client.with(func(r *request) { r.groups = append(r.groups, "more") }), "groups are not"},
		"organisation":  {client.with(func(r *request) { r.template.Subject.Organization = []string{"system:nodes", "admins"} }), "system:nodes alone"},
		"client-names":  {client.with(func(r *request) { r.template.DNSNames = []string{"worker-00"} }), "no alternative names"},
		"usages":        {client.with(func(r *request) { r.usages = append(r.usages, "server auth") }), "its usages are"},
		"other-node":    {serving.with(func(r *request) { r.user = "system:node:worker-01" }), "not from that node"},
		"no-node":       {serving.with(func(r *request) { r.groups = nil }), "not in system:nodes"},
		"other-name":    {serving.with(func(r *request) { r.template.DNSNames = []string{"api.ocp.example.test"} }), "is not a name of worker-00"},
		"other-address": {serving.with(func(r *request) { r.template.IPAddresses = []net.IP{apiVIP.AsSlice()} }), "is not the address of worker-00"},
	}
	for name, refusal := range refusals {
		submit(name, refusal.request)
	}
	submit("a-short", client)
	submit("b-full", clientRequest("worker-01.ocp.example.test"))

	// With no installer, image or state.
	command := []string{raceBin + "/lbcluster", "approve-csrs", "-f", l.WriteFile("cluster.yaml", lab.ClusterFile(1, 3, 2, 1, "a.deb")), "--kubeconfig", openShift.Dir + "/admin.kubeconfig"}
	approver := l.Router.Start(nil, command...)
	awaitIssued("a-short b-full ")
	submit("c-late", serving)
	awaitIssued("a-short b-full c-late ")
	approver.Signal(syscall.SIGTERM)
	if approver.Wait() != 0 || k.kubectl("get", "nodes", "-o", "name", "-l", "node-role.kubernetes.io/infra") != "node/infra-00\n" {
		t.Errorf("it failed, or labelled no node: %s", approver.Output())
	}
	for name, refusal := range refusals {
		_, rest, _ := strings.Cut(approver.Output(), "left the CSR "+name+" pending: ")
		if line, rest, _ := strings.Cut(rest, "\n"); !strings.Contains(line, refusal.why) || strings.Contains(rest, "CSR "+name+" pending") {
			t.Errorf("%s is not explained once, by %q:\n%s", name, refusal.why, approver.Output())
		}
	}

	t.Log("when somebody asks, a known Node whose certificate has expired joins again; a Ready one never does")
	l.Router.Run(append(command, "--once")...)
	awaitIssued("a-short b-full c-late not-ready ")
}
