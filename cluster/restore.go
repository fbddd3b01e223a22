package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/routedlb/routedlb/cluster/internal/backup"
	"github.com/routedlb/routedlb/cluster/internal/master"
	"github.com/routedlb/routedlb/cluster/internal/state"
	"github.com/routedlb/routedlb/cluster/spec"
)

// restoration is one run of a restore.
type restoration struct {
	*run
	state.Restore
	// verified is nil where an earlier run has restored etcd.
	verified        *backup.Verified
	version         master.Version
	survivors, lost []spec.Node
}

// RestoreBackup puts the cluster back to the named backup or, without one, to that of a restore under way or else the latest.
// The masters in lost, and those whose disk is gone, are made anew.
func RestoreBackup(ctx context.Context, c *spec.Cluster, o Options, name string, lost []string) (*Result, error) {
	return operate("restore", c, o, installed, func(r *run) error {
		x := &restoration{run: r}
		err := inTurn(ctx, func() error { return x.chooseBackup(ctx, name) }, r.survey, r.ensurePools,
			func() error { return x.chooseMasters(lost) }, func() error { return x.checkMasters(ctx) }, func() error { return r.provideFor(ctx, x.lost) })
		if err != nil {
			return unchanged(err)
		}
		if err := r.review(x.changes(), !x.Restored || len(x.lost) > 0); err != nil {
			return err
		}
		r.result.Backup = x.Backup
		return r.runPhases(ctx, []phase{{"etcd", x.restoreEtcd}, {"API", x.awaitRestoredAPI}, {"masters", x.rebuildMasters}, {"nodes", x.recoverNodes}}, func() string {
			return r.resumes() + map[bool]string{true: ", and `lbcluster restore --cancel` leaves the masters to `lbcluster roll`"}[x.Restored]
		})
	})
}

func (x *restoration) chooseBackup(ctx context.Context, name string) error {
	if under := x.State.Restore; under != nil && (name == "" || name == under.Backup) {
		if x.Restore, name = *under, under.Backup; under.Restored {
			return nil
		}
	}
	store, entries, err := x.ownBackups(ctx)
	switch name = strings.TrimSuffix(name, "/"); {
	case err != nil:
		return err
	case len(entries) == 0:
		return fmt.Errorf("there is no backup of this cluster in %s; set backup.to to where they are", store.Where)
	case name == "":
		name = entries[0].Name
	case !slices.ContainsFunc(entries, func(e backup.Entry) bool { return e.Name == name }):
		return fmt.Errorf("this cluster has no backup %.80q in %s; `lbcluster backup --list` names them", name, store.Where)
	}
	x.show.Update("verifying " + name)
	if x.verified, err = store.Fetch(ctx, name, x.Dir.Path(stagingFolder)); err != nil {
		return fmt.Errorf("%w; name another, from `lbcluster backup --list`", err)
	}
	x.Backup = name
	return problemIf(x.verified.ID != x.ID, "the backup %s is of another cluster; name one of this", name)
}

func (x *restoration) chooseMasters(lost []string) error {
	var named []spec.Node
	for _, name := range lost {
		n, err := nodeNamed(x.State, name)
		if err = cmp.Or(err, problemIf(!isMaster(n), "%s is no master; `lbcluster roll %[1]s` makes it anew", n.Name)); err != nil {
			return err
		}
		named = append(named, n)
	}
	var unproven []spec.Node
	for _, n := range nodesWhere(x.Cluster, isMaster) {
		switch blank, err := x.blank(n); {
		case err != nil:
			return err
		case x.Restored && x.step(n) == state.Joining:
			// An earlier run has made it anew, and etcd may count on it by now.
		case blank, slices.Contains(named, n), x.step(n) == state.Removing:
			x.lost = append(x.lost, n)
		case x.step(n) == state.Joining:
			unproven = append(unproven, n)
		default:
			x.survivors = append(x.survivors, n)
		}
	}
	// One that a roll has just made may never have run etcd, and so lack the scripts.
	if x.survivors == nil {
		x.survivors = unproven
	} else {
		x.lost = append(x.lost, unproven...)
	}
	survives := slices.Contains(namesOf(x.survivors), x.On)
	switch {
	case x.survivors == nil:
		return errors.New("OpenShift restores only onto a master that is left, and none is; put back one's disk, or install the cluster anew")
	case x.Restored && !survives:
		// All that the earlier run restored went with that master.
		x.State.Restore.Restored = false
		return errors.Join(x.Save(), fmt.Errorf("%s held the restored data; run this again to start over on another master", x.On))
	case !survives:
		x.On = x.survivors[0].Name
	}
	return nil
}

// checkMasters needs an answer from each that stays: one that went on with the old data would split the cluster.
func (x *restoration) checkMasters(ctx context.Context) error {
	for _, n := range x.survivors {
		x.show.Update("asking " + n.Name + " for its version")
		m, err := masterOf(x.State, n)
		var version master.Version
		if err == nil {
			version, err = m.Version(ctx)
		}
		switch {
		case err != nil:
			return fmt.Errorf("%s: %w; start it with `lbcluster %s`, or give it up with --lost %[1]s", n.Name, err, map[bool]string{false: "apply", true: "start"}[x.Stopped])
		case x.verified != nil && string(version) != x.verified.OpenShift:
			return fmt.Errorf("the backup %s is of OpenShift %.40s, and %s runs %s; name a backup of that release", x.Backup, x.verified.OpenShift, n.Name, version)
		}
		x.version = version
	}
	return nil
}

func (x *restoration) changes() []Change {
	why := "etcd has it already"
	if x.verified != nil {
		why = "on " + x.On + "; all that has changed since " + x.verified.TakenAt.Format(time.RFC3339) + " is lost, and the API stops meanwhile"
	}
	changes := []Change{{Action: Restore, Kind: KindBackup, Name: x.Backup, Why: why}}
	for _, n := range x.lost {
		changes = append(changes, x.changeOf(Replace, n, "it is lost"))
	}
	return changes
}

// CancelRestore ends one that is stuck after etcd has its data, and leaves the masters that are unfinished to Roll.
func CancelRestore(_ context.Context, c *spec.Cluster, o Options) (*Result, error) {
	return operate("restore --cancel", c, o, installed, func(r *run) error {
		switch {
		case r.Restore == nil:
			r.show.Say("nothing to cancel")
			return nil
		case !r.Restore.Restored:
			return errors.New("etcd may be stopped and without its data, so there is no way back; run `lbcluster restore`, with another backup or --lost if need be")
		}
		if err := r.review([]Change{{Action: Leave, Kind: KindBackup, Name: r.Restore.Backup, Why: "etcd keeps it, and the quorum guard may be off"}}, false); err != nil {
			return err
		}
		return r.record(func() {
			r.Restore = nil
			for _, n := range where(nodesWhere(r.Cluster, isMaster), r.atStep(state.Removing, state.Joining)) {
				r.enlist(n, state.Joining)
			}
		})
	})
}
