package lab

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
)

// StandIn stands in for a backend of an OpenShift node. It answers probes,
// says who it is and who asked, and echoes on streams.
type StandIn struct {
	host    *Host
	address netip.AddrPort
	secure  bool
	server  *http.Server

	unready          atomic.Bool
	firstFailed      atomic.Pointer[time.Time]
	requests, probes atomic.Int64
}

// Answer is a StandIn's reply to a request that is not a probe.
type Answer struct {
	Backend netip.AddrPort
	// From is the address that the connection came from: the load balancer's.
	From netip.Addr
}

// StartStandIn serves plain HTTP on address.
func (h *Host) StartStandIn(address netip.AddrPort) *StandIn { return h.startStandIn(address, false) }

func (h *Host) startStandIn(address netip.AddrPort, secure bool) *StandIn {
	h.lab.T.Helper()
	s := &StandIn{host: h, address: address, secure: secure}
	s.Start()
	h.lab.T.Cleanup(s.Stop)
	return s
}

// NodeStandIn stands in for an OpenShift node, by port.
type NodeStandIn map[uint16]*StandIn

// StartNodeStandIn serves the API, machine config, ingress and ingress probe ports on addr.
func (h *Host) StartNodeStandIn(addr netip.Addr) NodeStandIn {
	h.lab.T.Helper()
	node := NodeStandIn{}
	for _, port := range []uint16{6443, 22623, 80, 443, 1936} {
		node[port] = h.startStandIn(netip.AddrPortFrom(addr, port), port != 80)
	}
	return node
}

var certificate = sync.OnceValue(func() tls.Certificate {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		panic(err)
	}
	template := &x509.Certificate{NotAfter: time.Now().Add(24 * time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		panic(err)
	}
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}
})

// Start serves again after Stop.
func (s *StandIn) Start() {
	s.host.lab.T.Helper()
	listener := s.host.Listen(s.address.String())
	if s.secure {
		listener = tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{certificate()}})
	}
	server := &http.Server{Handler: s, ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0)}
	s.server = server
	go func() { _ = server.Serve(listener) }() // ends at Stop
}

// Stop makes the port refuse connections. Open streams live on.
func (s *StandIn) Stop() { s.server.Close() }

// SetReady makes probes pass or fail. Requests are answered either way.
func (s *StandIn) SetReady(ready bool) {
	s.firstFailed.Store(nil)
	s.unready.Store(!ready)
}

// FirstFailedProbe returns when the first probe since SetReady was answered with a failure.
func (s *StandIn) FirstFailedProbe() time.Time { return *s.firstFailed.Load() }

// Requests counts what was not a probe.
func (s *StandIn) Requests() int { return int(s.requests.Load()) }

// Probes counts the HTTP health checks.
func (s *StandIn) Probes() int { return int(s.probes.Load()) }

func (s *StandIn) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/readyz" || r.URL.Path == "/healthz" || r.URL.Path == "/healthz/ready" {
		if s.probes.Add(1); s.unready.Load() {
			s.firstFailed.CompareAndSwap(nil, new(time.Now()))
			w.WriteHeader(http.StatusInternalServerError)
		}
		return
	}
	s.requests.Add(1)
	from, _ := netip.ParseAddrPort(r.RemoteAddr)
	answer := Answer{Backend: s.address, From: from.Addr()}
	if r.URL.Path != "/stream" {
		_ = json.NewEncoder(w).Encode(answer) // the client sees a failure
		return
	}
	if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
		echo(conn, answer)
	}
}

func echo(conn net.Conn, greeting Answer) {
	defer conn.Close()
	if json.NewEncoder(conn).Encode(greeting) == nil {
		_, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{conn}) // until either side leaves
	}
}
