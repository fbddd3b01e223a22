package cluster

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/routedlb/routedlb/cluster/internal/installer"
	"github.com/routedlb/routedlb/cluster/internal/render"
	"github.com/routedlb/routedlb/cluster/internal/router"
	"github.com/routedlb/routedlb/cluster/spec"
)

const (
	installFolder = "install"
	logsFolder    = "logs"

	certificateLife = 24 * time.Hour
	// renewAfter leaves an install that starts half of that.
	renewAfter    = certificateLife / 2
	resolverLimit = 15 * time.Second
	csrPeriod     = 2 * time.Second
)

func (r *run) installer() installer.Installer {
	i := installerOf(r.State)
	i.Progress = r.show.Update
	return i
}

// makeIgnition starts in an empty folder, since the installer keeps old certificates in a hidden file.
func (r *run) makeIgnition(ctx context.Context) error {
	if r.Booted {
		return nil
	}
	secret, err := render.PullSecret(r.Cluster)
	login, failure := r.LoginKey()
	if err = errors.Join(err, failure); err != nil {
		return err
	}
	config, err := render.InstallConfig(r.Cluster, secret, login.Public())
	if err != nil {
		return err
	}
	i := r.installer()
	version, err := i.Version(ctx)
	inputs := fmt.Sprintf("%x", sha256.Sum256(append(config, version...)))
	if err != nil || inputs == r.IgnitionOf && time.Since(r.IgnitionAt) < renewAfter {
		return err
	}
	started := time.Now()
	for _, step := range []func() error{
		func() error { return r.record(func() { r.IgnitionOf = "" }) },
		func() error { return os.RemoveAll(i.Dir) },
		func() error { return r.WriteFile(config, installFolder, "install-config.yaml") },
		func() error { return i.Run(ctx, "create", "manifests") },
		func() error {
			return r.WriteFile(render.Scheduler(r.Cluster), installFolder, "manifests", render.SchedulerManifest)
		},
		func() error { return i.Run(ctx, "create", "ignition-configs") },
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return r.record(func() { r.IgnitionOf, r.IgnitionAt = inputs, started })
}

func (r *run) bootNodes(ctx context.Context) error {
	if err := persist(ctx, resolverLimit, func(error) bool { return router.TellsResolver() }, func() error { return checkResolver(ctx, r.Cluster) }); err != nil {
		return err
	}
	// The phases between may have taken hours.
	if err := r.makeIgnition(ctx); err != nil {
		return err
	}
	nodes := nodesWhere(r.Cluster, func(n spec.Node) bool { return !isBalancer(n) && !retired(r.State, n) })
	if err := r.checkMasterDisks(); err != nil {
		return err
	}
	before := r.Booted
	err := r.defineAll(ctx, nodes)
	if err == nil {
		err = r.record(func() { r.Booted = true })
	}
	if err != nil {
		return err
	}
	anyRuns, err := r.startAll(nodes)
	// If none could start, their certificates can still be renewed.
	return errors.Join(err, r.record(func() { r.Booted = before || anyRuns }))
}

// waitFor lets nodes join while the installer waits.
func (r *run) waitFor(ctx context.Context, what string) error {
	var approving sync.WaitGroup
	defer approving.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	approving.Go(func() {
		for ctx.Err() == nil {
			_, _ = r.csrs.Pass(ctx) // the API comes and goes, which is the installer's to judge
			select {
			case <-ctx.Done():
			case <-time.After(csrPeriod):
			}
		}
	})
	return r.installer().Run(ctx, "wait-for", what)
}

func (r *run) awaitBootstrap(ctx context.Context) error {
	if r.Bootstrapped {
		return nil
	}
	if age := time.Since(r.IgnitionAt); age > certificateLife && !r.csrs.Bootstrapped(ctx) {
		return fmt.Errorf("the nodes booted from certificates that last 24 hours and are %d hours old, and the API shows no finished bootstrap; "+
			"unless the machines have only just started, run `lbcluster destroy` and begin again", age/time.Hour)
	}
	if err := r.waitFor(ctx, "bootstrap-complete"); err != nil {
		return err
	}
	return r.record(func() { r.Bootstrapped = true })
}

// removeBootstrap takes it out of every load balancer first. It answers workers with an error.
func (r *run) removeBootstrap(ctx context.Context) error {
	if err := r.configureBalancers(ctx, nodesWhere(r.Cluster, isBalancer)); err != nil {
		return err
	}
	bootstrap := nodesWhere(r.Cluster, isBootstrap)[0]
	return inTurn(ctx, func() error { return r.removeMachine(bootstrap) }, func() error { return r.keepRecords(ctx) })
}

func (r *run) awaitInstall(ctx context.Context) error {
	if err := r.waitFor(ctx, "install-complete"); err != nil {
		return err
	}
	// The installer knows of no workers, and of no serving certificates.
	err := persist(ctx, r.options.Timeout, always, func() error {
		lacking, err := r.csrs.Pass(ctx)
		if err == nil && lacking != nil {
			err = errors.New(lacking.String())
			r.show.Update(err.Error())
		}
		return err
	})
	if err != nil {
		return err
	}
	return r.record(func() { r.Installed = true })
}

func (r *run) approveLate(ctx context.Context) {
	if lacking, err := r.csrs.Pass(ctx); err != nil {
		r.show.Say("warning: the API does not answer; see `lbcluster status`")
	} else if lacking != nil {
		r.show.Say("warning: " + lacking.String() + "; `lbcluster approve-csrs` lets nodes join")
	}
}

// gatherLogs returns a line that says where they are, if there are any.
func (r *run) gatherLogs(ctx context.Context) (where string) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	r.show.Update("gathering logs")
	// As the machines are now.
	now, _ := open(r.State)
	defer now.close()
	for _, n := range now.runningBalancers() {
		if lb, err := balancerOf(r.State, n); err == nil {
			if text, _ := lb.Logs(ctx); len(text) > 0 && r.WriteFile(text, logsFolder, n.Name+".log") == nil {
				where = "The load balancers' logs are in " + r.Dir.Path(logsFolder) + "\n"
			}
		}
	}
	first := nodesWhere(r.Cluster, func(n spec.Node) bool { return isBootstrap(n) || isMaster(n) })
	switch login, err := r.LoginKey(); {
	case err != nil || !r.Booted || r.Bootstrapped:
	case r.Cluster.Bastion != nil:
		// The installer's own gathering cannot pass a bastion.
		_ = each(first, func(n spec.Node) error {
			text, _ := runOn(ctx, r.State, n, "exec 2>&1; journalctl -b -n 20000 --no-pager")
			return r.WriteFile(text, logsFolder, n.Name+".log")
		})
		where += "The nodes' journals are in " + r.Dir.Path(logsFolder) + "\n"
	default:
		args := []string{"gather", "bootstrap", "--key", login.Path}
		for _, n := range first {
			args = append(args, "--"+string(n.Role), n.IP.String())
		}
		if r.installer().Run(ctx, args...) == nil {
			where += "The nodes' logs are in " + r.Dir.Path(installFolder, "log-bundle-*.tar.gz") + "\n"
		}
	}
	return where
}
