package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/routedlb/routedlb/cluster/internal/csr"
	"github.com/routedlb/routedlb/cluster/internal/state"
	"github.com/routedlb/routedlb/cluster/spec"
)

// Result is how an Apply ended.
type Result struct {
	OK      bool     `json:"ok"`
	Changes []Change `json:"changes"`
	// Phases are those that began. After a failure, the last is the one that failed.
	Phases       []Phase `json:"phases"`
	Error        string  `json:"error,omitempty"`
	ConsoleURL   string  `json:"console_url,omitempty"`
	Kubeconfig   string  `json:"kubeconfig,omitempty"`
	PasswordFile string  `json:"password_file,omitempty"`
}

// Phase is one part of an Apply.
type Phase struct {
	Name    string  `json:"name"`
	Seconds float64 `json:"seconds"`
}

// run is one Apply.
type run struct {
	*site
	plan  *Plan
	show  *narrator
	csrs  *csr.Approver
	bases map[bool]baseImage // by whether it is the load balancers'
	// saving guards the state while machines are made side by side.
	saving sync.Mutex
}

// Apply makes what is missing of c, and installs OpenShift on it. The Result is never nil.
// Program is the lbcluster that is to run the router.
func Apply(ctx context.Context, c *spec.Cluster, dir, program string, progress Progress) (*Result, error) {
	result := &Result{Changes: []Change{}, Phases: []Phase{}}
	err := apply(ctx, c, dir, program, progress, result)
	if result.OK = err == nil; err != nil {
		result.Error = err.Error()
	}
	return result, err
}

func apply(ctx context.Context, c *spec.Cluster, dir, program string, progress Progress, result *Result) error {
	release, err := state.Lock(stateDir(dir))
	if err != nil {
		return err
	}
	defer release()
	s, stored, err := wanted(c, dir)
	if err == nil && !stored {
		// It goes only if it is still empty, as after a refusal.
		defer os.Remove(string(s.Dir))
		err = s.Dir.Adopt()
	}
	if err != nil {
		return err
	}
	at, err := open(s)
	defer at.close()
	if err != nil {
		return err
	}
	r := &run{site: at, show: newNarrator(progress), bases: map[bool]baseImage{}}
	defer r.show.stop()
	r.csrs = csr.New(c, installerOf(s).Kubeconfig(), r.show.Say)
	if err := r.prepare(ctx); err != nil {
		return err
	}
	result.Changes = r.plan.Changes
	if err := r.runPhases(ctx, program, result); err != nil {
		return err
	}
	result.ConsoleURL, result.Kubeconfig, result.PasswordFile = consoleURL(c), installerOf(s).Kubeconfig(), installerOf(s).PasswordFile()
	return nil
}

// prepare finds all that it can before the first change, which is to store the state.
func (r *run) prepare(ctx context.Context) (err error) {
	if r.plan, err = r.site.plan(ctx); err != nil {
		return err
	}
	if obstacles := slices.Concat(r.plan.Clashes, r.missingInputs(ctx)); len(obstacles) > 0 {
		return errors.New(strings.Join(obstacles, "\n") + "\nnothing has changed")
	}
	if err := r.Save(); err != nil {
		return err
	}
	return r.MakeKeys()
}

func (r *run) runPhases(ctx context.Context, program string, result *Result) error {
	phases := []struct {
		name string
		do   func(context.Context) error
	}{
		{"ignition", r.makeIgnition}, {"images", r.provideImages},
		{"networks", func(ctx context.Context) error { return r.makeNetworks(ctx, program) }},
		{"load balancers", r.makeBalancers}, {"nodes", r.bootNodes},
		{"bootstrap", r.awaitBootstrap}, {"bootstrap removal", r.removeBootstrap}, {"install", r.awaitInstall},
	}
	if len(r.plan.Changes) == 0 {
		r.show.Say("nothing to change")
		r.approveLate(ctx)
		return nil
	}
	for i, phase := range phases {
		r.show.begin(fmt.Sprintf("[%d/%d] %s", i+1, len(phases), phase.name))
		start := time.Now()
		err := phase.do(ctx)
		result.Phases = append(result.Phases, Phase{phase.name, time.Since(start).Seconds()})
		switch {
		case ctx.Err() != nil:
			return fmt.Errorf("interrupted in phase %q; run `lbcluster apply` again to resume", phase.name)
		case err != nil:
			return fmt.Errorf("phase %q failed after %s: %w\n%s`lbcluster apply` resumes from here, and `lbcluster destroy` removes what was made",
				phase.name, time.Since(start).Round(time.Second), err, r.gatherLogs(ctx))
		}
		r.show.end()
	}
	return nil
}

// record changes the state and stores it.
func (r *run) record(change func()) error {
	r.saving.Lock()
	defer r.saving.Unlock()
	change()
	return r.Save()
}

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
