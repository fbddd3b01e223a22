// Node stands in for all that runs on an OpenShift node: the machine-config server, the kubelet's
// way of joining, the etcd operator, the ingress router and sshd. It runs in a guest, after the real Ignition.
package main

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/routedlb/routedlb/internal/lab/standin"
)

// root is where Ignition has written.
const root = "/sysroot"

type node struct {
	standin.Settings
	name    string
	address netip.Addr
	// ending is set by the power button, and etcdRuns is held while that does.
	ending   atomic.Bool
	etcdRuns sync.Mutex
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func insist(what string, try func() error) {
	for err := try(); err != nil; err = try() {
		log.Printf("%s: %v", what, err)
		time.Sleep(2 * time.Second)
	}
}

func main() {
	n := &node{name: strings.TrimSpace(string(must(os.ReadFile(root + "/etc/hostname"))))}
	must(n, json.Unmarshal(must(os.ReadFile(root+standin.NodeFile)), &n.Settings))
	n.address = netip.MustParsePrefix(must(must(net.InterfaceByName("eth0")).Addrs())[0].String()).Addr()
	n.installScripts()
	n.obeyPowerButton()
	go n.serveSSH()
	if n.Role != "worker" {
		go n.passAPI()
		go n.serve(":22623", true, n.machineConfig)
	}
	if n.Role == "bootstrap" {
		n.handOver()
	} else {
		n.join()
	}
	select {}
}

func listens(address netip.AddrPort) bool {
	conn, err := net.DialTimeout("tcp", address.String(), 2*time.Second)
	if err == nil {
		conn.Close()
	}
	return err == nil
}

func (n *node) serve(address string, secure bool, handler http.HandlerFunc) {
	listener := must(net.Listen("tcp", address))
	if secure {
		listener = tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{must(tls.X509KeyPair(n.Certificate, n.Key))}})
	}
	log.Fatal((&http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0)}).Serve(listener))
}

func (n *node) machineConfig(w http.ResponseWriter, r *http.Request) {
	switch role, asked := strings.CutPrefix(r.URL.Path, "/config/"); {
	case r.URL.Path == "/healthz":
	case !asked || role != "master" && role != "worker":
		w.WriteHeader(http.StatusNotFound)
	case role == "worker" && n.Role == "bootstrap":
		w.WriteHeader(http.StatusInternalServerError)
	default:
		_, _ = w.Write(n.Ignition(role)) // Ignition asks again
	}
}

func (n *node) serveIngress() {
	greet := func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ingress on", n.name) }
	go n.serve(":80", false, greet)
	go n.serve(":443", true, greet)
	go n.serve(":1936", false, greet)
}

func (n *node) passAPI() {
	listener := must(net.Listen("tcp", ":6443"))
	for {
		client := must(listener.Accept())
		go func() {
			defer client.Close()
			if exists(hasJoined) && !exists(apiManifest) {
				return
			}
			server, err := net.Dial("tcp", n.API.String())
			if err != nil {
				return
			}
			go func() {
				_, _ = io.Copy(server, client) // until either side leaves
				server.Close()
			}()
			_, _ = io.Copy(client, server)
		}()
	}
}

// api goes through the VIP, as a kubelet does.
func (n *node) api(token string) standin.Client {
	return standin.Client{Settings: n.Settings, URL: "https://api-int." + n.DNSName + ":6443", Token: token}
}

func (n *node) handOver() {
	api := n.api(n.AdminToken)
	insist("wait for the masters", func() error {
		var nodes struct{ Items []json.RawMessage }
		if err := api.Call("GET", "/api/v1/nodes?labelSelector=stand-in%3Dmaster", "", &nodes); err != nil || len(nodes.Items) < n.Masters {
			return fmt.Errorf("%d have joined (%w)", len(nodes.Items), err)
		}
		if n.Members != nil {
			if err := n.leaveEtcd(); err != nil {
				return err
			}
		}
		return api.Call("POST", "/api/v1/namespaces/kube-system/configmaps", `{"metadata": {"name": "bootstrap"}, "data": {"status": "complete"}}`, nil)
	})
}
