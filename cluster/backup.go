package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/routedlb/routedlb/cluster/internal/backup"
	"github.com/routedlb/routedlb/cluster/internal/master"
	"github.com/routedlb/routedlb/cluster/internal/router"
	"github.com/routedlb/routedlb/cluster/internal/state"
	"github.com/routedlb/routedlb/cluster/spec"
)

const (
	// stagingFolder holds a backup on its way, and is gone after each run.
	stagingFolder = "staging"
	backupLimit   = 30 * time.Minute
)

// BackupEntry is a backup as a listing shows it.
type BackupEntry = backup.Entry

// backupsOf has those of a file that names no place beside the state folder, which destroy removes.
func backupsOf(c *spec.Cluster, dir state.Dir) (*backup.Store, error) {
	if strings.HasPrefix(filepath.Clean(c.Backup.To)+"/", string(dir)+"/") {
		return nil, fmt.Errorf("backup.to lies in the state folder %s, and would be lost with it; name another place", dir)
	}
	return backup.Open(c.Name, c.Backup, filepath.Join(filepath.Dir(string(dir)), c.Name+".backups"))
}

// ListBackups returns those of the clusters of c's name, the newest first. Without c, it goes by the stored file.
func ListBackups(ctx context.Context, c *spec.Cluster, dir string) (where string, _ []BackupEntry, _ error) {
	if c == nil {
		s, err := state.Read(stateDir(dir))
		if err != nil {
			return "", nil, err
		}
		c = s.Cluster
	}
	store, err := backupsOf(c, stateDir(dir))
	if err != nil {
		return "", nil, err
	}
	entries, err := store.List(ctx)
	return store.Where, append([]BackupEntry{}, entries...), err
}

// BackUp takes one, reads it back, and removes those that c no longer keeps. It needs no libvirt.
func BackUp(ctx context.Context, c *spec.Cluster, o Options) (*Result, error) {
	return operate("backup", c, o, installed, func(r *run) error {
		if err := r.inService(); err != nil {
			return err
		}
		store, entries, err := r.ownBackups(ctx)
		if err != nil {
			return err
		}
		changes := []Change{{Action: Create, Kind: KindBackup, Name: store.Where}}
		for _, old := range entries[min(len(entries), r.Cluster.Backup.Keep-1):] {
			changes = append(changes, Change{Action: Remove, Kind: KindBackup, Name: old.Name, Why: fmt.Sprintf("backup.keep is %d", r.Cluster.Backup.Keep)})
		}
		// The file has agreed to its retention, and a timer could not be asked.
		if err := r.review(changes, false); err != nil {
			return err
		}
		return r.runPhases(ctx, []phase{{"backup", r.backUp}, {"retention", r.prune}}, func() string { return "`lbcluster backup --list` shows those that there are" })
	})
}

func (r *run) ownBackups(ctx context.Context) (*backup.Store, []backup.Entry, error) {
	store, err := backupsOf(r.Cluster, r.Dir)
	if err != nil {
		return nil, nil, err
	}
	entries, err := store.List(ctx)
	return store, slices.DeleteFunc(entries, func(e backup.Entry) bool { return !e.Of(r.ID) }), err
}

func worthKeeping(path string) bool {
	top, _, _ := strings.Cut(path, "/")
	return !slices.Contains(append([]string{stagingFolder, logsFolder}, router.Files...), top) && !strings.HasPrefix(filepath.Base(path), "log-bundle-")
}

func (r *run) backUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, backupLimit)
	defer cancel()
	store, before, err := r.ownBackups(ctx)
	if err != nil {
		return err
	}
	staging, manifest := r.Dir.Path(stagingFolder), backup.Manifest{Cluster: r.Cluster.DNSName(), ID: r.ID, SSHKeys: r.SSHKeys}
	var sums map[string]string
	err = r.onAMaster("", func(n spec.Node, m master.Master) error {
		r.show.Update("taking a snapshot on " + n.Name)
		version, err := m.Version(ctx)
		if err = errors.Join(err, os.RemoveAll(staging), os.Mkdir(staging, 0o700)); err == nil {
			manifest.Master, manifest.OpenShift, manifest.TakenAt = n.Name, string(version), time.Now().UTC().Truncate(time.Second)
			sums, err = m.BackUp(ctx, staging)
		}
		return err
	})
	if err == nil && len(r.Cluster.Backup.EncryptTo) > 0 {
		err = backup.AddState(staging, string(r.Dir), worthKeeping, r.Cluster.Backup.EncryptTo)
	}
	if err != nil {
		return err
	}
	// The time is the name, and no backup is ever written over.
	for slices.ContainsFunc(before, func(e backup.Entry) bool { return e.TakenAt.Equal(manifest.TakenAt) }) {
		manifest.TakenAt = manifest.TakenAt.Add(time.Second)
	}
	r.show.Update("storing it in " + store.Where + ", and reading it back")
	name, err := store.Save(ctx, staging, manifest, sums)
	if err != nil {
		return err
	}
	r.result.Backup = name
	r.show.Say("stored and verified the backup " + name + " in " + store.Where)
	return nil
}

// prune is not for the backups of a roll or a stop, which would push out all from before the trouble.
func (r *run) prune(ctx context.Context) error {
	store, err := backupsOf(r.Cluster, r.Dir)
	if err != nil {
		return err
	}
	removed, err := store.Prune(ctx, r.ID, r.result.Backup, r.Cluster.Backup.Keep)
	for _, old := range removed {
		r.show.Say("removed the backup " + old)
	}
	return err
}

// backUpOrFallBack makes do with the latest one that verifies, as cluster-backup.sh refuses while an operator is at work.
func (r *run) backUpOrFallBack(ctx context.Context) error {
	failure := r.backUp(ctx)
	if failure == nil || ctx.Err() != nil {
		return failure
	}
	store, entries, err := r.ownBackups(ctx)
	for _, entry := range entries {
		if _, err := store.Fetch(ctx, entry.Name, r.Dir.Path(stagingFolder)); err != nil {
			r.show.Say("warning: " + err.Error())
			continue
		}
		r.result.Backup = entry.Name
		r.show.Say(fmt.Sprintf("warning: no backup can be taken (%s); going on with %s, which verifies and is %s old",
			strings.ReplaceAll(failure.Error(), "\n", "; "), entry.Name, time.Since(entry.TakenAt).Round(time.Second)))
		return nil
	}
	return fmt.Errorf("no backup can be taken, and no earlier one verifies:\n%w", errors.Join(failure, err))
}
