package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/routedlb/routedlb/internal/lab"
)

// The published file's API service.
const kubernetesService = `services:
  - name: api
    vips: [192.168.100.240]
    frontend_port: 6443
    backend_port: 6443
    healthcheck: httpchk GET /readyz HTTP/1.0
    backend_opts: check check-ssl inter 1s fall 2 rise 3 verify none
    backend_hosts: [{name: master, ip: 192.168.11.10-192.168.11.20}]
`

// startEtcd also writes the files that API servers share.
func startEtcd(t *testing.T, l *lab.Lab, nodes *lab.Host) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	der, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		t.Fatal(err)
	}
	l.WriteFile("kube/accounts.key", string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})))
	writeCertificate(t, l, "kube/serving", apiVIP)
	l.WriteFile("kube/tokens", "test-token,tester,1,system:masters\n")
	nodes.Start(nil, "etcd", "--data-dir", filepath.Join(l.Dir, "kube/etcd"), "--log-level", "error",
		"--listen-client-urls", "http://127.0.0.1:2379", "--advertise-client-urls", "http://127.0.0.1:2379")
}

func startAPIServer(l *lab.Lab, nodes *lab.Host, addr netip.Addr) *lab.Process {
	dir := filepath.Join(l.Dir, "kube")
	return nodes.Start(nil, "kube-apiserver", "--etcd-servers", "http://127.0.0.1:2379",
		"--bind-address", addr.String(), "--advertise-address", addr.String(), "--tls-cert-file", dir+"/serving.crt", "--tls-private-key-file", dir+"/serving.key",
		"--service-account-key-file", dir+"/accounts.key", "--service-account-signing-key-file", dir+"/accounts.key",
		"--service-account-issuer", "https://kubernetes.default.svc", "--service-cluster-ip-range", "10.96.0.0/24",
		"--token-auth-file", dir+"/tokens", "--authorization-mode", "RBAC", "--shutdown-delay-duration", "5s")
}

func configMaps(t *testing.T, from *lab.Host) corev1.ConfigMapInterface {
	t.Helper()
	client, err := corev1.NewForConfig(&rest.Config{
		Host: "https://192.168.100.240:6443", BearerToken: "test-token", Dial: from.Dial,
		TLSClientConfig: rest.TLSClientConfig{Insecure: true},
		Proxy:           func(*http.Request) (*url.URL, error) { return nil, nil },
	})
	if err != nil {
		t.Fatal(err)
	}
	return client.ConfigMaps("kube-system")
}

// Not parallel: an API server that starts takes both cores.
func TestKubernetesWatchThroughTheVIP(t *testing.T) {
	l := lab.New(t, 11)
	rack, router := l.Racks[0], l.StartRouter(lab.RouterOptions{Kind: lab.BIRD})
	a := rack.LB.NewAgent(releaseBin, routed+kubernetesService).Start()
	startEtcd(t, l, rack.Nodes)
	startAPIServer(l, rack.Nodes, rack.IPv4(10))
	router.AwaitNextHops(apiVIP, lb1)

	maps := configMaps(t, l.Client)
	// A plain watch ends when its connection does; nothing here opens another.
	watcher, err := maps.Watch(t.Context(), meta.ListOptions{LabelSelector: "test", ResourceVersion: "0"})
	if err != nil {
		t.Fatal(err)
	}
	defer watcher.Stop()
	for i, balance := range []string{"leastconn", "first", "roundrobin"} {
		name := fmt.Sprint("after-", i, "-reloads")
		created := &core.ConfigMap{ObjectMeta: meta.ObjectMeta{Name: name, Labels: map[string]string{"test": "yes"}}}
		if _, err := maps.Create(t.Context(), created, meta.CreateOptions{}); err != nil {
			t.Fatal(err)
		}
		select {
		case event := <-watcher.ResultChan():
			if got, ok := event.Object.(*core.ConfigMap); !ok || event.Type != watch.Added || got.Name != name {
				t.Fatalf("the watch gave %+v", event)
			}
		case <-time.After(30 * time.Second):
			t.Fatal("the watch fell silent")
		}
		a.Reload(routed + kubernetesService + "    balance: " + balance + "\n")
	}
}

// Not parallel, for the same reason.
func TestRollingThreeAPIServersFailsNoRequest(t *testing.T) {
	l := lab.New(t, 11)
	rack, router := l.Racks[0], l.StartRouter(lab.RouterOptions{Kind: lab.BIRD})
	a := rack.LB.NewAgent(releaseBin, routed+kubernetesService).Start()
	startEtcd(t, l, rack.Nodes)
	var servers []*lab.Process
	for i := range 3 {
		servers = append(servers, startAPIServer(l, rack.Nodes, rack.IPv4(10+i)))
		a.Await("an API server", backendsUp(0, i+1))
	}
	router.AwaitNextHops(apiVIP, lb1)
	// A new connection each time and no retry, so that nothing hides a failure.
	load := l.Client.StartCalls(func() error {
		status, body, err := l.Client.Get("https://192.168.100.240:6443/version")
		return errors.Join(err, expect(status == 200, "status %d: %s", status, body))
	}, 1)
	for i, server := range servers {
		server.Signal(syscall.SIGTERM)
		server.WaitUpTo(2 * time.Minute)
		a.Await("its absence", backendsUp(0, 2))
		startAPIServer(l, rack.Nodes, rack.IPv4(10+i))
		a.Await("its return", backendsUp(0, 3))
	}
	if failures := load.Stop(); len(failures) > 0 || load.Answered() < 100 || len(router.Changes()) != 1 {
		t.Errorf("%d answers; failures %v; routes %+v", load.Answered(), failures, router.Changes())
	}
}
