package agent

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/exporter-toolkit/web"
	"gopkg.in/yaml.v3"

	"github.com/routedlb/routedlb/agent/config"
)

// checkWebConfig reports whether the read-only port will speak TLS.
func checkWebConfig(path string) (secure bool, err error) {
	if path == "" {
		return false, nil
	}
	if err := web.Validate(path); err != nil {
		return false, fmt.Errorf("--web-config %s: %w; mend it, as the monitoring page of the manual shows", path, err)
	}
	text, err := config.Read(path)
	var settings struct {
		TLS struct {
			Cert     string `yaml:"cert"`
			CertFile string `yaml:"cert_file"`
		} `yaml:"tls_server_config"`
	}
	if err == nil {
		err = yaml.Unmarshal(text, &settings)
	}
	return settings.TLS.Cert != "" || settings.TLS.CertFile != "", err
}

// serveWeb reads the file again for each connection, so renewed certificates and changed passwords need no restart.
func (a *agent) serveWeb(server *http.Server, listener net.Listener) error {
	// A monitoring file must neither keep the VIPs down nor leave the port open to all.
	secure, err := checkWebConfig(a.WebConfig)
	if err != nil {
		a.Log.Error("the metrics port does not answer", "error", err)
	}
	for ; err != nil; secure, err = checkWebConfig(a.WebConfig) {
		select {
		case <-time.After(time.Second):
		case <-a.loop.life.Done():
			return errors.Join(listener.Close(), http.ErrServerClosed)
		}
	}
	a.secure.Store(secure)
	// Anybody can fail a handshake, and so could flood the log and the events.
	quiet := slog.New(slog.DiscardHandler)
	server.ErrorLog = slog.NewLogLogger(quiet.Handler(), slog.LevelWarn)
	return web.Serve(listener, server, &web.FlagConfig{WebConfigFile: &a.WebConfig}, quiet)
}
