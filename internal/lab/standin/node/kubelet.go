package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/routedlb/routedlb/internal/lab/standin"
)

// servingDelay puts a worker's serving CSR after the end of the installer's wait.
const servingDelay = 8 * time.Second

func (n *node) join() {
	api := n.api("")
	api.Identity = []tls.Certificate{n.certify(n.api(n.BootstrapToken), "kube-apiserver-client-kubelet", "client auth", &x509.CertificateRequest{})}
	insist("register", func() error {
		return api.Call("POST", "/api/v1/nodes", fmt.Sprintf(
			`{"metadata": {"name": %q, "labels": {"stand-in": %q}}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}}`, n.name, n.Role), nil)
	})
	// With one master, the installer places ingress on the control plane.
	if n.Role == "worker" && n.Masters > 1 || n.Role == "master" && n.MastersSchedulable {
		n.serveIngress()
	}
	if n.Role == "worker" {
		time.Sleep(servingDelay)
	}
	address := must(must(net.InterfaceByName("eth0")).Addrs())[0].(*net.IPNet).IP
	n.certify(api, "kubelet-serving", "server auth", &x509.CertificateRequest{DNSNames: []string{n.name}, IPAddresses: []net.IP{address}})
}

// certify returns once somebody has approved the request.
func (n *node) certify(api standin.Client, signer, usage string, template *x509.CertificateRequest) tls.Certificate {
	const requests = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
	key, name := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), "csr-"+strings.ToLower(rand.Text()[:8])
	template.Subject = pkix.Name{CommonName: "system:node:" + n.name, Organization: []string{"system:nodes"}}
	request := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: must(x509.CreateCertificateRequest(rand.Reader, template, key))})
	insist("ask for a certificate", func() error {
		return api.Call("POST", requests, fmt.Sprintf(`{"metadata": {"name": %q}, "spec": {"request": %q, "signerName": "kubernetes.io/%s", "usages": ["digital signature", %q]}}`,
			name, base64.StdEncoding.EncodeToString(request), signer, usage), nil)
	})
	var answer struct{ Status struct{ Certificate []byte } }
	insist("wait for "+name, func() error {
		if err := api.Call("GET", requests+"/"+name, "", &answer); err != nil || answer.Status.Certificate != nil {
			return err
		}
		return errors.New("it is pending")
	})
	block, _ := pem.Decode(answer.Status.Certificate)
	return tls.Certificate{Certificate: [][]byte{block.Bytes}, PrivateKey: key}
}
