package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// DefaultRunDir is where lbagent keeps its sockets unless told otherwise.
const DefaultRunDir = "/run/routedlb"

// SocketPath returns the control socket of the agent that uses runDir.
func SocketPath(runDir string) string { return filepath.Join(runDir, "lbagent.sock") }

// Client talks to one agent over its control socket.
type Client struct {
	socket string
	http   http.Client
}

// NewClient returns a client for the agent that uses runDir.
func NewClient(runDir string) *Client {
	c := &Client{socket: SocketPath(runDir)}
	c.http.Transport = &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", c.socket)
		},
	}
	return c
}

// Status returns the agent's status.
func (c *Client) Status(ctx context.Context) (*Status, error) {
	return call[Status](ctx, c, http.MethodGet, "/v1/status")
}

// Reload has the agent read its file again, and returns when that is in force or refused.
// With force, it does not wait for new backends to be proven.
func (c *Client) Reload(ctx context.Context, force bool) (*ReloadResult, error) {
	return call[ReloadResult](ctx, c, http.MethodPost, fmt.Sprint("/v1/reload?force=", force))
}

// Restart has the agent replace itself, and returns before it has. Status then shows a new StartedAt.
func (c *Client) Restart(ctx context.Context, force bool) (*ChangeResult, error) {
	return call[ChangeResult](ctx, c, http.MethodPost, fmt.Sprint("/v1/restart?force=", force))
}

// Drain marks the routes at once, and has them withdrawn after notice.
func (c *Client) Drain(ctx context.Context, notice time.Duration) (*ChangeResult, error) {
	return call[ChangeResult](ctx, c, http.MethodPost, "/v1/drain?notice="+url.QueryEscape(notice.String()))
}

// Undrain ends a drain.
func (c *Client) Undrain(ctx context.Context) (*ChangeResult, error) {
	return call[ChangeResult](ctx, c, http.MethodPost, "/v1/undrain")
}

// DrainBackend gives backend, named as SERVICE/NAME, no new connections.
func (c *Client) DrainBackend(ctx context.Context, backend string, force bool) (*ChangeResult, error) {
	return call[ChangeResult](ctx, c, http.MethodPost, fmt.Sprint("/v1/backend/drain?backend=", url.QueryEscape(backend), "&force=", force))
}

// EnableBackend undoes DrainBackend.
func (c *Client) EnableBackend(ctx context.Context, backend string) (*ChangeResult, error) {
	return call[ChangeResult](ctx, c, http.MethodPost, "/v1/backend/enable?backend="+url.QueryEscape(backend))
}

// Connections counts clients' connections.
func (c *Client) Connections(ctx context.Context) (*Connections, error) {
	return c.BackendConnections(ctx, "")
}

// BackendConnections also counts those to backend.
func (c *Client) BackendConnections(ctx context.Context, backend string) (*Connections, error) {
	return call[Connections](ctx, c, http.MethodGet, "/v1/connections?backend="+url.QueryEscape(backend))
}

// Diff judges text as if it were the agent's file. name stands for it in messages.
func (c *Client) Diff(ctx context.Context, name string, text []byte) (*Diff, error) {
	return call[Diff](ctx, c, http.MethodPost, "/v1/diff?name="+url.QueryEscape(name), text...)
}

// RollBack forgets a refusal of the file. With undo, it first returns to the
// config that was in force before the last reload.
func (c *Client) RollBack(ctx context.Context, undo bool) (*ReloadResult, error) {
	return call[ReloadResult](ctx, c, http.MethodPost, fmt.Sprint("/v1/rollback?undo=", undo))
}

// File returns the one that is in force.
func (c *Client) File(ctx context.Context) (*File, error) {
	return call[File](ctx, c, http.MethodGet, "/v1/file")
}

// Events returns those after the one with that sequence number.
func (c *Client) Events(ctx context.Context, after int) (*Events, error) {
	return call[Events](ctx, c, http.MethodGet, fmt.Sprint("/v1/events?after=", after))
}

func call[T any](ctx context.Context, c *Client, method, path string, body ...byte) (*T, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://lbagent"+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, c.explain(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(response.Body, 4096))
		return nil, errors.New(strings.TrimSpace(string(text)))
	}
	var answer T
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil {
		return nil, c.explain(err)
	}
	return &answer, nil
}

func (c *Client) explain(err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("no agent is running at %s; start lbagent, or name its folder with --run-dir", c.socket)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("this user may not open %s; use sudo", c.socket)
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("the agent at %s did not answer in time; it may be frozen, so see its log", c.socket)
	}
	return fmt.Errorf("talk to the agent at %s: %w", c.socket, err)
}
