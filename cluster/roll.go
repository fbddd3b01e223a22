package cluster

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/routedlb/routedlb/cluster/internal/state"
	"github.com/routedlb/routedlb/cluster/spec"
)

// job is what a roll does to one machine.
type job struct {
	spec.Node
	Action Action
	Why    string
	// together means at once with the others of its role, and without a drain.
	together bool
}

const allAtOnce = "; all at once, whatever their pods' budgets"

// Roll replaces the named nodes or, without any, finishes an earlier roll and replaces those that differ from c.
func Roll(ctx context.Context, c *spec.Cluster, o Options, named []string) (*Result, error) {
	return operate("roll", c, o, installed, func(r *run) error {
		if err := inTurn(ctx, r.inService, r.survey); err != nil {
			return err
		}
		jobs, err := r.chooseJobs(named)
		if err != nil {
			return err
		} else if jobs == nil {
			r.show.Say("nothing to roll")
			return nil
		}
		var changes []Change
		for _, j := range jobs {
			changes = append(changes, r.changeOf(j.Action, j.Node, j.Why))
		}
		err = inTurn(ctx,
			func() error { return unchanged(r.checkJobs(ctx, jobs)) },
			func() error {
				return r.review(changes, slices.ContainsFunc(jobs, func(j job) bool { return j.Action == Replace }))
			},
			func() error { return r.queue(jobs, len(named) > 0) })
		if err != nil {
			return err
		}
		return r.runPhases(ctx, r.rollPhases(jobs), func() string {
			return "no further node was touched; " + r.resumes() + ", and `lbcluster roll --cancel` gives up"
		})
	})
}

func (at *site) stillRolling() (nodes []spec.Node) {
	for _, name := range at.Rolling {
		if n, err := nodeNamed(at.State, name); err == nil && at.step(n) != state.Settled {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// outdatedMachines has the masters first and the load balancers last, whose roll cuts connections.
func (at *site) outdatedMachines() (jobs []job) {
	if !at.Installed {
		return nil
	}
	for _, n := range slices.Concat(nodesWhere(at.Cluster, spec.Node.Joins), nodesWhere(at.Cluster, isBalancer)) {
		switch why := at.differences(n); {
		case n.UpdateMode == spec.UpdateNone:
		case why != "" && n.UpdateMode == spec.UpdateAll:
			jobs = append(jobs, job{n, Replace, why + allAtOnce, true})
		case why != "":
			jobs = append(jobs, job{n, Replace, why, false})
		case at.lacksPackage(n):
			jobs = append(jobs, job{n, Upgrade, "another package of the agent", false})
		}
	}
	return jobs
}

func (r *run) chooseJobs(named []string) (jobs []job, _ error) {
	add := func(j job) {
		if !slices.ContainsFunc(jobs, func(other job) bool { return other.Name == j.Name }) {
			jobs = append(jobs, j)
		}
	}
	pending := where(r.stillRolling(), func(n spec.Node) bool { return !slices.Contains(r.Leaving(), n) })
	if len(named) == 0 {
		for _, n := range pending {
			// One that still has its pods was begun, or named, to be drained.
			together := n.UpdateMode == spec.UpdateAll && r.atStep(state.Removing, state.Joining)(n)
			add(job{n, Replace, "an earlier roll left it " + string(r.step(n)) + map[bool]string{true: allAtOnce}[together], together})
		}
		for _, j := range r.outdatedMachines() {
			add(j)
		}
		return jobs, nil
	}
	var nodes []spec.Node
	for _, name := range named {
		n, err := nodeNamed(r.State, name)
		if err != nil {
			return nil, err
		} else if _, made := r.Machines[n.Name]; !made || slices.Contains(r.Leaving(), n) {
			return nil, fmt.Errorf("%s is still to be made or removed; run `lbcluster apply`", n.Name)
		}
		nodes = append(nodes, n)
	}
	// The same command, run again after a kill, does not begin anew.
	resumed := slices.ContainsFunc(nodes, func(n spec.Node) bool { return slices.Contains(pending, n) })
	for _, n := range nodes {
		if done := slices.Contains(r.Rolling, n.Name) && r.step(n) == state.Settled; !resumed || !done {
			add(job{n, Replace, "it was named", false})
		}
	}
	return jobs, nil
}

// checkJobs refuses what can never work, and a first job that cannot now. Each job is checked again at its turn.
func (r *run) checkJobs(ctx context.Context, jobs []job) error {
	for _, j := range jobs {
		switch {
		case j.Action != Replace:
		case isMaster(j.Node) && r.Cluster.Master.Count == 1:
			return fmt.Errorf("%s is the only master, and no other could hold the quorum; set master.update_mode to none, or name other nodes", j.Name)
		case isBalancer(j.Node) && len(r.Cluster.Domains) == 1:
			if err := r.checkOthersAdvertise(ctx, j.Node); err != nil {
				return fmt.Errorf("%w; set loadbalancer.update_mode to none, or name other nodes", err)
			}
		}
	}
	first := jobs[0]
	return inTurn(ctx, func() error { return checkPrivileges(r.Cluster) }, func() error { return checkBastion(ctx, r.Cluster) }, func() error {
		if first.Action != Replace || !r.untouched(first.Node) {
			return nil
		}
		return r.checkSpare(ctx, first.Node)
	})
}

// queue notes named nodes. The others need no note, since they differ until they are done.
func (r *run) queue(jobs []job, named bool) error {
	return r.record(func() {
		for _, j := range jobs {
			if named {
				r.enlist(j.Node, state.Queued)
			}
		}
	})
}

func (r *run) enlist(n spec.Node, least state.Step) {
	if !slices.Contains(r.Rolling, n.Name) {
		r.Rolling = append(r.Rolling, n.Name)
	}
	if r.step(n) == state.Settled {
		r.SetStep(n.Name, least)
	}
}

func (r *run) rollPhases(jobs []job) (phases []phase) {
	batched := map[spec.Role]bool{}
	for _, j := range jobs {
		switch {
		case j.Action == Upgrade:
			phases = append(phases, phase{"upgrade of " + j.Name, func(ctx context.Context) error { return r.upgradeAgent(ctx, j.Node) }})
		case !j.together:
			phases = append(phases, phase{j.Name, func(ctx context.Context) error { return r.replace(ctx, []spec.Node{j.Node}, r.retire) }})
		case !batched[j.Role]:
			batched[j.Role] = true
			var nodes []spec.Node
			for _, other := range jobs {
				if other.Role == j.Role && other.together {
					nodes = append(nodes, other.Node)
				}
			}
			phases = append(phases, phase{strings.Join(namesOf(nodes), ", "), func(ctx context.Context) error { return r.replace(ctx, nodes, r.checkSpare) }})
		}
	}
	return phases
}

// CancelRoll puts back to work what a roll has drained, and forgets what it had yet to do.
func CancelRoll(ctx context.Context, c *spec.Cluster, o Options) (*Result, error) {
	return operate("roll --cancel", c, o, installed, func(r *run) error {
		if err := inTurn(ctx, r.inService, r.survey); err != nil {
			return err
		}
		var changes []Change
		for _, n := range r.stillRolling() {
			if r.step(n) == state.Removing {
				r.show.Say(n.Name + " is past keeping; `lbcluster roll` makes it anew")
			} else {
				changes = append(changes, r.changeOf(Keep, n, "the roll left it "+string(r.step(n))))
			}
		}
		if changes == nil {
			r.show.Say("nothing to cancel")
			return nil
		}
		if err := r.review(changes, false); err != nil {
			return err
		}
		return r.runPhases(ctx, []phase{{"cancel", r.cancelRoll}}, r.resumes)
	})
}

func (r *run) cancelRoll(ctx context.Context) error {
	for _, n := range where(r.stillRolling(), func(n spec.Node) bool { return r.step(n) != state.Removing }) {
		var err error
		switch {
		case r.step(n) == state.Queued:
		case isBalancer(n):
			if lb, failure := balancerOf(r.State, n); r.step(n) == state.Draining && r.runs(n) {
				err = inTurn(ctx, func() error { return failure }, func() error { return lb.Undrain(ctx) })
			}
		case isMaster(n) && r.step(n) == state.Joining:
			err = r.setQuorumGuard(ctx, true)
		default:
			err = inTurn(ctx, func() error { return r.setStep(state.Draining, n) },
				func() error { return r.configureBalancers(ctx, r.runningBalancers()) }, func() error { return r.uncordon(ctx, []spec.Node{n}) })
		}
		if err == nil && r.powerOf(n) == Off {
			err = r.hostOf(n).Start(r.MachineMark(n.Name))
		}
		if err == nil {
			err = r.setStep(state.Settled, n)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
