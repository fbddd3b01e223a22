package cluster

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/routedlb/routedlb/cluster/internal/csr"
	"github.com/routedlb/routedlb/cluster/internal/state"
	"github.com/routedlb/routedlb/cluster/spec"
)

// Options are those of every operation.
type Options struct {
	// Dir is the state folder.
	Dir string
	// Program is the lbcluster that is to run the router and the backup timer.
	Program  string
	Progress Progress
	// Review is shown the plan before the first change. Its error ends the operation.
	Review func(changes []Change, destroys bool) error
	// Timeout bounds each wait for a node, a drain or etcd. Zero means DefaultTimeout.
	Timeout time.Duration
}

// DefaultTimeout leaves a new node time to fetch its release and reboot.
const DefaultTimeout = 30 * time.Minute

// Result is how an operation ended. None returns a nil one.
type Result struct {
	OK      bool     `json:"ok"`
	Changes []Change `json:"changes"`
	// Phases are those that began. After a failure, the last is the one that failed.
	Phases       []Phase `json:"phases"`
	Error        string  `json:"error,omitempty"`
	ConsoleURL   string  `json:"console_url,omitempty"`
	Kubeconfig   string  `json:"kubeconfig,omitempty"`
	PasswordFile string  `json:"password_file,omitempty"`
	// Backup names the last that was taken or used.
	Backup string `json:"backup,omitempty"`
}

// Phase is one part of an operation.
type Phase struct {
	Name    string  `json:"name"`
	Seconds float64 `json:"seconds"`
}

// run is one operation, which holds the state's lock.
type run struct {
	*site
	command string
	options Options
	result  *Result
	show    *narrator
	csrs    *csr.Approver
	bases   map[bool]baseImage // by whether it is the load balancers'
	// saving guards the state while machines are worked on side by side.
	saving sync.Mutex
}

// A loader returns the state that an operation works on, and whether that is stored yet.
type loader func(c *spec.Cluster, dir string) (_ *state.State, stored bool, _ error)

func operate(command string, c *spec.Cluster, o Options, load loader, work func(*run) error) (*Result, error) {
	o.Timeout = cmp.Or(o.Timeout, DefaultTimeout)
	r := &run{command: command, options: o, result: &Result{Changes: []Change{}, Phases: []Phase{}}, bases: map[bool]baseImage{}}
	err := r.locked(c, load, work)
	if r.result.OK = err == nil; err != nil {
		r.result.Error = err.Error()
	}
	return r.result, err
}

func (r *run) locked(c *spec.Cluster, load loader, work func(*run) error) error {
	dir := stateDir(r.options.Dir)
	release, err := state.Lock(dir)
	if err != nil {
		return err
	}
	defer release()
	// It goes only if it is still empty, as after a refusal.
	defer os.Remove(string(dir))
	s, stored, err := load(c, string(dir))
	if err == nil && !stored {
		err = dir.Adopt()
	}
	if err != nil {
		return err
	}
	r.site, r.show = &site{State: s}, newNarrator(r.options.Progress)
	defer func() {
		r.show.stop()
		r.close()
		os.RemoveAll(dir.Path(stagingFolder))
	}()
	r.csrs = csr.New(s.Cluster, installerOf(s).Kubeconfig(), r.show.Say)
	return work(r)
}

// survey connects to every libvirt, and notes what it has now.
func (r *run) survey() (err error) {
	r.close()
	r.site, err = open(r.State)
	return err
}

// review has the plan agreed, and stores the state.
func (r *run) review(changes []Change, destroys bool) error {
	r.result.Changes = append(r.result.Changes, changes...)
	if r.options.Review != nil {
		if err := r.options.Review(changes, destroys); err != nil {
			return err
		}
	}
	return r.Save()
}

func unchanged(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w\nnothing has changed", err)
}

type phase struct {
	name string
	do   func(context.Context) error
}

// runPhases ends a failure's message with what mend returns.
func (r *run) runPhases(ctx context.Context, phases []phase, mend func() string) error {
	for i, phase := range phases {
		r.show.begin(fmt.Sprintf("[%d/%d] %s", i+1, len(phases), phase.name))
		start := time.Now()
		err := phase.do(ctx)
		r.result.Phases = append(r.result.Phases, Phase{phase.name, time.Since(start).Seconds()})
		switch {
		case ctx.Err() != nil:
			return fmt.Errorf("interrupted in phase %q; run `lbcluster %s` again to resume", phase.name, r.command)
		case err != nil:
			return fmt.Errorf("phase %q failed after %s: %w\n%s", phase.name, time.Since(start).Round(time.Second), err, mend())
		}
		r.show.end()
	}
	return nil
}

func (r *run) resumes() string { return "`lbcluster " + r.command + "` resumes from here" }

// record changes the state and stores it.
func (r *run) record(change func()) error {
	r.saving.Lock()
	defer r.saving.Unlock()
	change()
	return r.Save()
}

func (r *run) setStep(step state.Step, nodes ...spec.Node) error {
	return r.record(func() {
		for _, n := range nodes {
			r.SetStep(n.Name, step)
		}
		if len(r.stillRolling()) == 0 {
			r.Rolling = nil
		}
	})
}

// inTurn stops at the first step that fails.
func inTurn(ctx context.Context, steps ...func() error) error {
	for _, step := range steps {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}
