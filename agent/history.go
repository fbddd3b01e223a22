package agent

import (
	"context"
	"log/slog"
	"slices"
	"sync"

	"github.com/routedlb/routedlb/agent/api"
)

const historyLength = 2000

// history keeps the latest log lines for `lbctl events`. The log has one for
// each change of state, so the two tell the same story.
type history struct {
	mu     sync.Mutex
	events []api.Event
	last   int
}

func (h *history) add(e api.Event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.last++
	e.Sequence = h.last
	h.events = append(h.events[max(len(h.events)+1-historyLength, 0):], e)
}

func (h *history) after(sequence int) []api.Event {
	h.mu.Lock()
	defer h.mu.Unlock()
	fresh := min(max(h.last-sequence, 0), len(h.events))
	return append([]api.Event{}, h.events[len(h.events)-fresh:]...)
}

// historyHandler copies what passes through it. The agent logs no groups.
type historyHandler struct {
	slog.Handler
	history *history
	attrs   []slog.Attr
}

func (h historyHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return historyHandler{h.Handler.WithAttrs(attrs), h.history, slices.Concat(h.attrs, attrs)}
}

func (h historyHandler) Handle(ctx context.Context, r slog.Record) error {
	e := api.Event{Time: r.Time, Level: r.Level.String(), Message: r.Message, Details: map[string]string{}}
	add := func(a slog.Attr) bool {
		e.Details[a.Key] = a.Value.Resolve().String()
		return true
	}
	for _, a := range h.attrs {
		add(a)
	}
	r.Attrs(add)
	h.history.add(e)
	return h.Handler.Handle(ctx, r)
}
