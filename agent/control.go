package agent

import (
	"errors"
	"net/http"
	"time"

	"github.com/routedlb/routedlb/agent/api"
)

// controlRoutes adds what changes the agent. They are served only on the unix socket.
func (a *agent) controlRoutes() http.Handler {
	mux := a.readOnlyRoutes()
	forced := func(r *http.Request) bool { return r.FormValue("force") == "true" }
	handle(mux, "POST /v1/reload", func(r *http.Request) (api.ReloadResult, error) {
		answer := make(chan api.ReloadResult, 1)
		select {
		case a.reloads <- reloadRequest{answer: answer, force: forced(r)}:
			a.forcePending.CompareAndSwap(false, forced(r))
		case <-r.Context().Done():
		}
		select {
		case result := <-answer:
			return result, nil
		case <-a.loop.life.Done():
		case <-r.Context().Done():
		}
		return api.ReloadResult{}, errors.New("the agent stopped before it reloaded; see `lbctl status`")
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
