package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/agent/config"
)

type reloadRequest struct {
	// answer, unless nil, has room for the result.
	answer chan<- api.ReloadResult
	// force switches to new backends without waiting for their proof.
	force bool
	// instead, unless nil, is put in force in place of the file.
	instead *candidate
}

func (a *agent) requestReload() {
	select {
	case a.reloads <- reloadRequest{}:
	default: // those that wait will read the same file
	}
}

func (a *agent) awaitReload(ctx context.Context, request reloadRequest) (api.ReloadResult, error) {
	answer := make(chan api.ReloadResult, 1)
	request.answer = answer
	select {
	case a.reloads <- request:
		a.forcePending.CompareAndSwap(false, request.force)
	case <-ctx.Done():
	}
	select {
	case result := <-answer:
		return result, nil
	case <-a.loop.life.Done():
	case <-ctx.Done():
	}
	return api.ReloadResult{}, errors.New("the agent stopped before it reloaded; see `lbctl status`")
}

// serveReloads reads the file once for all the requests that are waiting. Between
// reloads it follows the cluster's Nodes.
func (a *agent) serveReloads(ctx context.Context) {
	var (
		waiting  []reloadRequest
		nodesDue <-chan time.Time
	)
	for {
		select {
		case <-ctx.Done():
			return
		case <-a.cluster.Changed():
			if nodesDue == nil {
				nodesDue = time.After(nodesSettle)
			}
			continue
		case <-nodesDue:
			if nodesDue = nil; a.updateNodes(ctx) {
				nodesDue = time.After(nodesSettle)
			}
			continue
		case first := <-a.reloads:
			waiting = append(waiting, first)
		}
		a.forcePending.Store(false)
		for len(a.reloads) > 0 {
			waiting = append(waiting, <-a.reloads)
		}
		joined := reloadRequest{instead: waiting[len(waiting)-1].instead}
		joined.force = slices.ContainsFunc(waiting, func(r reloadRequest) bool { return r.force })
		result, done := a.reload(ctx, joined)
		if !done {
			continue
		}
		for _, request := range waiting {
			if request.answer != nil {
				request.answer <- result
			}
		}
		if waiting = nil; a.cluster.State().Connected {
			nodesDue = time.After(nodesSettle)
		}
		debug.FreeOSMemory()
	}
}

// reload reports false if it gave way to a newer request, or to the agent's end.
func (a *agent) reload(ctx context.Context, request reloadRequest) (api.ReloadResult, bool) {
	before := a.loop.snapshot()
	c, problems := request.instead, config.Problems(nil)
	if c == nil {
		c, problems = a.reread(before.plan)
	}
	if c != nil {
		var tooFew error
		if c, tooFew = a.resolve(ctx, c); tooFew != nil && !request.force && request.instead == nil {
			c, problems = nil, c.file.Locate(c.listed, tooFew)
		}
	}
	if c != nil {
		attempt, stop := a.yieldToNewer(ctx, c)
		problems = a.apply(attempt, c, request.force)
		gaveWay := attempt.Err() != nil
		if stop(); gaveWay && problems != nil {
			return api.ReloadResult{}, false
		}
	}
	a.conclude(ctx, c, problems)
	a.loop.do(func(in *intent) {
		if in.config.Reloads++; problems != nil {
			in.config.ReloadFailures++
		}
	})
	if problems != nil {
		return api.ReloadResult{Problems: problems}, true
	}
	return api.ReloadResult{
		OK: true, Changed: c.differsFrom(before.inForce), Problems: append(config.Problems{}, c.file.Warnings...),
		WorkersStopped: a.proxy.State().WorkersStopped - before.proxy.WorkersStopped,
	}, true
}

func (a *agent) reread(current *plan) (*candidate, config.Problems) {
	node := a.Node
	if node == "" {
		// Once chosen, the node stays: an edit must not turn lb1 into lb2.
		node = current.node.Name
	}
	c, problems := a.readFile(node)
	if c == nil && node != a.Node {
		if other, _ := a.readFile(""); other != nil {
			problems = config.Problems{{File: a.ConfigPath, Message: fmt.Sprintf(
				"this agent runs node %q, and the file now makes this machine %q; run `lbctl restart` to take the new name", node, other.node.Name)}}
		}
	}
	return c, problems
}

// yieldToNewer returns a context that ends if, while c waits for its backends'
// proof, another request comes that would not wait for the same.
func (a *agent) yieldToNewer(ctx context.Context, c *candidate) (attempt context.Context, stop func()) {
	attempt, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for tick := time.Tick(100 * time.Millisecond); attempt.Err() == nil; {
			select {
			case <-attempt.Done():
			case <-tick:
				if len(a.reloads) == 0 || a.proxy.State().Proving == nil {
					continue
				}
				if text, _ := config.Read(a.ConfigPath); a.forcePending.Load() || !bytes.Equal(text, c.source.Text) {
					cancel()
				}
			}
		}
	})
	return attempt, func() { cancel(); watcher.Wait() }
}
