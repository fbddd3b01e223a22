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
	"io/fs"
	"log"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/routedlb/routedlb/internal/lab/standin"
)

// servingDelay puts a worker's serving CSR after the end of the installer's wait.
const servingDelay = 8 * time.Second

// A test removes these to have them expire.
const (
	clientCertificate  = "/var/lib/kubelet/client.pem"
	servingCertificate = "/var/lib/kubelet/serving.pem"
)

func (n *node) join() {
	wasMember := exists(hasJoined)
	if wasMember {
		go n.keepEtcd()
	}
	api := n.api("")
	api.Identity = []tls.Certificate{n.load(clientCertificate, n.api(n.BootstrapToken), "kube-apiserver-client-kubelet", "client auth", &x509.CertificateRequest{})}
	insist("register", func() error { return n.register(api) })
	if n.Role == "master" && n.Members != nil && !wasMember {
		go n.keepEtcd()
	}
	// With one master, the installer places ingress on the control plane.
	if n.Role == "worker" && n.Masters > 1 || n.Role == "master" && n.MastersSchedulable {
		n.serveIngress()
	}
	go n.report(api)
	if n.Role == "worker" {
		time.Sleep(servingDelay)
	}
	n.load(servingCertificate, api, "kubelet-serving", "server auth", &x509.CertificateRequest{DNSNames: []string{n.name}, IPAddresses: []net.IP{n.address.AsSlice()}})
}

const readyCondition = `"conditions": [{"type": "Ready", "status": "True"}]`

func (n *node) register(api standin.Client) error {
	return api.Call("POST", "/api/v1/nodes", fmt.Sprintf(`{"metadata": {"name": %q, "labels": {"stand-in": %q}}, "status": {%s}}`, n.name, n.Role, readyCondition), nil)
}

// report registers again only at a restart, as a kubelet does.
func (n *node) report(api standin.Client) {
	const leases, restart = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases", "/run/restart-kubelet"
	for range time.Tick(8 * time.Second) {
		if exists(restart) && n.register(api) == nil {
			os.Remove(restart)
		}
		lease := fmt.Sprintf(`{"metadata": {"name": %q}, "spec": {"renewTime": %q}}`, n.name, time.Now().UTC().Format("2006-01-02T15:04:05.000000Z"))
		err := api.Call("PATCH", leases+"/"+n.name, lease, nil)
		if errors.Is(err, fs.ErrNotExist) {
			err = api.Call("POST", leases, lease, nil)
		}
		if err == nil && n.Operators {
			// Straight to the server and from its cache, which spares the emulated load balancers and etcd.
			direct := api
			direct.URL = "https://" + n.API.String()
			err = errors.Join(n.stayReady(direct), n.tendPods(direct))
		}
		if err != nil {
			log.Print("report: ", err)
		}
	}
}

type status struct {
	Conditions []struct{ Type, Status string }
}

func (s status) ready() bool {
	return slices.Contains(s.Conditions, struct{ Type, Status string }{"Ready", "True"})
}

func (n *node) stayReady(api standin.Client) error {
	var node struct{ Status status }
	if err := api.Call("GET", "/api/v1/nodes/"+n.name+"?resourceVersion=0", "", &node); err != nil || node.Status.ready() {
		return err
	}
	return api.Call("PATCH", "/api/v1/nodes/"+n.name+"/status", `{"status": {`+readyCondition+`}}`, nil)
}

// tendPods runs nothing: it only says that they are Ready, or have ended.
func (n *node) tendPods(api standin.Client) error {
	var pods struct {
		Items []struct {
			Metadata struct{ Namespace, Name, DeletionTimestamp string }
			Status   status
		}
	}
	if n.Role != "worker" {
		return nil
	}
	err := api.Call("GET", "/api/v1/pods?resourceVersion=0&fieldSelector=spec.nodeName%3D"+n.name, "", &pods)
	for _, pod := range pods.Items {
		if path := "/api/v1/namespaces/" + pod.Metadata.Namespace + "/pods/" + pod.Metadata.Name; pod.Metadata.DeletionTimestamp != "" {
			err = errors.Join(err, api.Call("DELETE", path+"?gracePeriodSeconds=0", "", nil))
		} else if !pod.Status.ready() {
			err = errors.Join(err, api.Call("PATCH", path+"/status", `{"status": {"phase": "Running", `+readyCondition+`}}`, nil))
		}
	}
	return err
}

// load asks for a certificate unless path has one.
func (n *node) load(path string, api standin.Client, signer, usage string, template *x509.CertificateRequest) tls.Certificate {
	if !exists(path) {
		keep(path, n.certify(api, signer, usage, template))
	}
	return must(tls.LoadX509KeyPair(path, path))
}

// certify returns the certificate and its key, once somebody has approved the request.
func (n *node) certify(api standin.Client, signer, usage string, template *x509.CertificateRequest) []byte {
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
	return append(answer.Status.Certificate, pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: must(x509.MarshalECPrivateKey(key))})...)
}
