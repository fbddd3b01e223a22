package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strconv"
	"time"

	"golang.org/x/net/netutil"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/internal/sockets"
)

// serve opens the control socket and the read-only TCP port.
func (a *agent) serve() (closeAll func(), err error) {
	var servers []*http.Server
	closeAll = func() {
		// Long enough for an answer that is on its way.
		ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
		defer cancel()
		for _, s := range servers {
			if s.Shutdown(ctx) != nil {
				s.Close()
			}
		}
	}
	start := func(listener net.Listener, handler http.Handler, writeTimeout time.Duration, serve func(*http.Server, net.Listener) error) {
		s := &http.Server{
			Handler: handler, ReadHeaderTimeout: 10 * time.Second, WriteTimeout: writeTimeout, IdleTimeout: 2 * time.Minute,
			MaxHeaderBytes: 16 << 10, ErrorLog: slog.NewLogLogger(a.Log.Handler(), slog.LevelWarn),
		}
		servers = append(servers, s)
		go func() {
			if err := serve(s, listener); !errors.Is(err, http.ErrServerClosed) {
				a.Log.Error("cannot serve", "address", listener.Addr(), "error", err)
			}
		}()
	}
	if a.MetricsListen != "" {
		port, err := a.listenTCP()
		if err != nil {
			return nil, err
		}
		start(port, a.readOnlyRoutes(a.status), 30*time.Second, a.serveWeb)
	}
	socket, err := listenControl(api.SocketPath(a.RunDir))
	if err != nil {
		closeAll()
		return nil, fmt.Errorf("open the control socket: %w", err)
	}
	start(socket, a.controlRoutes(), 0, (*http.Server).Serve)
	return closeAll, nil
}

func listenControl(path string) (net.Listener, error) {
	os.Remove(path) // we hold the lock, so it is a dead agent's
	listener, err := net.Listen("unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o660); err != nil {
		listener.Close()
		return nil, err
	}
	return listener, nil
}

// maxScrapers keeps the open port from using up the descriptors that BGP and HAProxy need.
const maxScrapers = 128

func (a *agent) listenTCP() (net.Listener, error) {
	listener, err := net.Listen("tcp", a.MetricsListen)
	if err != nil {
		_, port, _ := net.SplitHostPort(a.MetricsListen)
		if number, failure := strconv.ParseUint(port, 10, 16); failure == nil {
			err = sockets.ExplainBind(uint16(number), err)
		}
		return nil, fmt.Errorf("--metrics-listen %s: %w", a.MetricsListen, err)
	}
	return netutil.LimitListener(offVIPListener{listener, a.loop}, maxScrapers), nil
}

// offVIPListener resets connections that are addressed to a VIP.
type offVIPListener struct {
	net.Listener
	loop *loop
}

func (l offVIPListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		local := conn.LocalAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
		// Before there is a plan, VIPs of an earlier agent may be up, and we cannot tell them.
		if p := l.loop.snapshot().plan; local.IsLoopback() || p != nil && !p.has(local) {
			return conn, nil
		}
		_ = conn.(*net.TCPConn).SetLinger(0) // without it, the refusal is a plain close
		conn.Close()
	}
}

func (a *agent) readOnlyRoutes(status func() *api.Status) *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", a.metrics)
	mux.HandleFunc("GET /v1/status", func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, status()) })
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		writeProbe(w, a.loop.responds(2*time.Second), "the reconcile loop does not respond")
	})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		writeProbe(w, a.loop.snapshot().isReady(), "the agent is starting or stopping, or HAProxy is not serving; see /v1/status")
	})
	return mux
}

func writeJSON[T any](w http.ResponseWriter, value T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value) // fails only when the client has left
}

func writeProbe(w http.ResponseWriter, ok bool, whyNot string) {
	if !ok {
		http.Error(w, whyNot, http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}
