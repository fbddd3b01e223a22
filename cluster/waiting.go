package cluster

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/routedlb/routedlb/cluster/internal/kube"
	"github.com/routedlb/routedlb/cluster/spec"
)

// each works on all nodes at once, and names those that fail.
func each(nodes []spec.Node, work func(spec.Node) error) error {
	var group sync.WaitGroup
	errs := make([]error, len(nodes))
	for i, n := range nodes {
		group.Go(func() {
			if err := work(n); err != nil {
				errs[i] = fmt.Errorf("%s: %w", n.Name, err)
			}
		})
	}
	group.Wait()
	return errors.Join(errs...)
}

// persist tries until that works, or fails in a way that again does not accept, or limit has passed.
func persist(ctx context.Context, limit time.Duration, again func(error) bool, try func() error) error {
	for start := time.Now(); ; {
		err := try()
		if err == nil || !again(err) {
			return err
		}
		if time.Since(start) > limit {
			return fmt.Errorf("after %s: %w", limit, err)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(time.Second):
		}
	}
}

func always(error) bool { return true }

// await tries until the operation's timeout, and shows meanwhile what is still wrong.
func (r *run) await(ctx context.Context, what string, try func() error) error {
	r.show.Update(what)
	err := persist(ctx, r.options.Timeout, func(err error) bool {
		reason, _, _ := strings.Cut(err.Error(), "\n")
		r.show.Update(what + ": " + reason)
		return !errors.Is(err, kube.ErrKubeconfig)
	}, try)
	if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}

// connect reads the kubeconfig each time, since the installer rewrites it.
func (at *site) connect() (*kube.Client, error) {
	return kube.Connect(installerOf(at.State).Kubeconfig(), at.Cluster.DNSName())
}

func (at *site) onAPI(do func(*kube.Client) error) error {
	client, err := at.connect()
	if err != nil {
		return err
	}
	return do(client)
}

func (r *run) awaitAPI(ctx context.Context, what string, try func(*kube.Client) error) error {
	return r.await(ctx, what, func() error { return r.onAPI(try) })
}

func (at *site) askAPI(ctx context.Context) error {
	return at.onAPI(func(client *kube.Client) error { _, err := client.Nodes(ctx); return err })
}

// checkAPI is for before a change, where a long wait would help nobody.
func (at *site) checkAPI(ctx context.Context) error {
	if err := persist(ctx, lookLimit, always, func() error { return at.askAPI(ctx) }); err != nil {
		return fmt.Errorf("the API does not answer (%w); see `lbcluster status`", err)
	}
	return nil
}
