package discovery

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/routedlb/routedlb/agent/config"
	"github.com/routedlb/routedlb/internal/notify"
)

// State is what the cluster last said. Nobody changes it.
type State struct {
	// Kubeconfig is empty while no cluster is followed.
	Kubeconfig string
	// Connected means that Nodes, which is sorted by name, is current. If not, Problem says why.
	Connected bool
	Problem   string
	Nodes     []config.KubernetesNode
	// Since is when Connected last changed.
	Since time.Time
}

const (
	firstRetry = 250 * time.Millisecond
	lastRetry  = 5 * time.Second
)

// Watcher follows one cluster at a time. Set and Close are for one goroutine.
type Watcher struct {
	log     *slog.Logger
	state   *notify.Latest[State]
	stop    context.CancelFunc
	running sync.WaitGroup
}

// NewWatcher returns a Watcher that follows nothing.
func NewWatcher(log *slog.Logger) *Watcher {
	return &Watcher{log: log, state: notify.NewLatest[State](notify.NewSignal()), stop: func() {}}
}

// State returns what is known now.
func (w *Watcher) State() State { return w.state.Load() }

// Changed is raised when State changes.
func (w *Watcher) Changed() <-chan struct{} { return w.state.Changed() }

// Set follows the cluster of that kubeconfig, or none for "".
func (w *Watcher) Set(kubeconfig string) {
	if kubeconfig == w.State().Kubeconfig {
		return
	}
	w.Close()
	w.state.Store(State{Kubeconfig: kubeconfig, Since: time.Now()})
	if kubeconfig != "" {
		ctx, stop := context.WithCancel(context.Background())
		w.stop = stop
		w.running.Go(func() { w.run(ctx) })
	}
}

// Close stops following.
func (w *Watcher) Close() {
	w.stop()
	w.running.Wait()
}

// Ask returns the Nodes of kubeconfig's cluster, whether or not it is the one that is followed.
func (w *Watcher) Ask(ctx context.Context, kubeconfig string) ([]config.KubernetesNode, error) {
	if state := w.State(); state.Kubeconfig == kubeconfig && state.Connected {
		return state.Nodes, nil
	}
	c, err := connect(kubeconfig)
	if err != nil {
		return nil, err
	}
	defer c.close()
	nodes, _, err := c.list(ctx)
	return nodes, err
}

// run tries for ever: the cluster may not exist yet, and its file may be mended.
func (w *Watcher) run(ctx context.Context) {
	for delay := firstRetry; ; delay = min(2*delay, lastRetry) {
		start := time.Now()
		err := w.follow(ctx)
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			w.fail(err)
		}
		if time.Since(start) > listTimeout {
			delay = firstRetry
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay):
		}
	}
}

// follow lasts for one list and one watch. It reads the kubeconfig anew, and so takes up renewed credentials.
func (w *Watcher) follow(ctx context.Context) error {
	state := w.State()
	c, err := connect(state.Kubeconfig)
	if err != nil {
		return err
	}
	defer c.close()
	nodes, resourceVersion, err := c.list(ctx)
	if err != nil {
		return err
	}
	return c.watch(ctx, resourceVersion, func() {
		if !state.Connected {
			state.Connected, state.Problem, state.Since = true, "", time.Now()
			w.log.Info("following the cluster's Nodes", "nodes", len(nodes))
		}
		state.Nodes = nodes
		w.state.Store(state)
	}, func(node config.KubernetesNode, deleted bool) {
		at, known := slices.BinarySearchFunc(state.Nodes, node.Name, func(n config.KubernetesNode, name string) int { return cmp.Compare(n.Name, name) })
		switch {
		case known && deleted:
			state.Nodes = slices.Concat(state.Nodes[:at], state.Nodes[at+1:])
		case known && !node.Equal(state.Nodes[at]):
			state.Nodes = slices.Clone(state.Nodes)
			state.Nodes[at] = node
		case !known && !deleted:
			state.Nodes = slices.Insert(slices.Clone(state.Nodes), at, node)
		default:
			return
		}
		w.state.Store(state)
	})
}

func (w *Watcher) fail(err error) {
	state := w.State()
	if state.Problem == err.Error() {
		return
	}
	if state.Connected {
		state.Since = time.Now()
	}
	state.Connected, state.Problem = false, err.Error()
	w.state.Store(state)
	w.log.Warn("cannot follow the cluster's Nodes; the last known ones serve", "error", err)
}
