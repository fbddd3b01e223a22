package agent

import (
	"cmp"
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/internal/yamlin"
)

// controlRoutes adds what changes the agent. They are served only on the unix socket.
func (a *agent) controlRoutes() http.Handler {
	mux := a.readOnlyRoutes(a.localStatus)
	forced := func(r *http.Request) bool { return r.FormValue("force") == "true" }
	handle(mux, "POST /v1/reload", func(r *http.Request) (api.ReloadResult, error) {
		return a.awaitReload(r.Context(), reloadRequest{force: forced(r)})
	})
	handle(mux, "POST /v1/rollback", func(r *http.Request) (api.ReloadResult, error) {
		s := a.loop.snapshot()
		request := reloadRequest{instead: s.inForce}
		if r.FormValue("undo") == "true" {
			request.instead = s.replaced
		}
		if request.instead == nil {
			return api.ReloadResult{}, errors.New("the agent has no earlier config; mend the file, and run `lbctl reload`")
		}
		return a.awaitReload(r.Context(), request)
	})
	handle(mux, "POST /v1/diff", func(r *http.Request) (api.Diff, error) {
		text, err := io.ReadAll(io.LimitReader(r.Body, yamlin.MaxBytes+1))
		if err != nil {
			return api.Diff{}, err
		}
		return a.diff(r.Context(), r.URL.Query().Get("name"), text), nil
	})
	handle(mux, "GET /v1/file", func(*http.Request) (api.File, error) {
		if current := a.loop.snapshot().inForce; current != nil {
			return api.File{Text: current.source.Text}, nil
		}
		return api.File{}, errors.New("the agent is starting; try again")
	})
	handle(mux, "GET /v1/events", func(r *http.Request) (api.Events, error) {
		after, err := strconv.Atoi(cmp.Or(r.FormValue("after"), "0"))
		return api.Events{StartedAt: a.started, Events: a.history.after(after)}, err
	})
	handle(mux, "POST /v1/restart", func(r *http.Request) (api.ChangeResult, error) {
		result, err := a.checkRestart(r.Context(), forced(r))
		if err == nil && result.OK {
			a.restarts.Raise()
		}
		return result, err
	})
	handle(mux, "POST /v1/drain", func(r *http.Request) (api.ChangeResult, error) {
		notice, err := time.ParseDuration(r.FormValue("notice"))
		if err != nil || notice < 0 || notice > time.Hour {
			return api.ChangeResult{}, errors.New("the notice must be a time from 0s to 1h")
		}
		return a.drainNode(notice), nil
	})
	handle(mux, "POST /v1/undrain", func(*http.Request) (api.ChangeResult, error) { return a.undrainNode(), nil })
	handle(mux, "POST /v1/backend/drain", func(r *http.Request) (api.ChangeResult, error) {
		return a.setBackendDrain(r.Context(), r.FormValue("backend"), true, forced(r))
	})
	handle(mux, "POST /v1/backend/enable", func(r *http.Request) (api.ChangeResult, error) {
		return a.setBackendDrain(r.Context(), r.FormValue("backend"), false, false)
	})
	handle(mux, "GET /v1/connections", func(r *http.Request) (api.Connections, error) {
		return a.loop.snapshot().countConnections(r.FormValue("backend"))
	})
	return mux
}

func handle[T any](mux *http.ServeMux, pattern string, answer func(*http.Request) (T, error)) {
	mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		if result, err := answer(r); err != nil {
			http.Error(w, err.Error(), http.StatusUnprocessableEntity)
		} else {
			writeJSON(w, result)
		}
	})
}
