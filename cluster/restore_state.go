package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/routedlb/routedlb/cluster/internal/backup"
	"github.com/routedlb/routedlb/cluster/internal/state"
	"github.com/routedlb/routedlb/cluster/spec"
)

// RestoreState brings back the state folder from the named backup, or the latest that holds it. It does not touch the cluster.
func RestoreState(ctx context.Context, c *spec.Cluster, dir, name, identityFile string) (used string, _ error) {
	target := stateDir(dir)
	if entries, _ := os.ReadDir(string(target)); len(entries) > 0 {
		return "", fmt.Errorf("%s is not empty; move it away, or name another folder with --dir", target)
	}
	store, err := backupsOf(c, target)
	if err != nil {
		return "", err
	}
	entries, err := store.List(ctx)
	at := slices.IndexFunc(entries, func(e backup.Entry) bool { return e.Name == strings.TrimSuffix(name, "/") || name == "" && e.HasState })
	if err != nil || at < 0 {
		return "", cmp.Or(err, fmt.Errorf("%s has no such backup with the state folder; `lbcluster backup --list` shows those that there are", store.Where))
	}
	if name == "" && slices.ContainsFunc(entries, func(e backup.Entry) bool { return e.HasState && !e.SameCluster(entries[at]) }) {
		return "", fmt.Errorf("%s has backups of several clusters named %s; name one, from `lbcluster backup --list`", store.Where, c.Name)
	}
	// Beside the folder, which then appears whole or not at all.
	work := filepath.Join(filepath.Dir(string(target)), "."+filepath.Base(string(target))+".restoring")
	defer os.RemoveAll(work)
	unpacked := filepath.Join(work, "state")
	var verified *backup.Verified
	return entries[at].Name, inTurn(ctx,
		func() error { return errors.Join(os.RemoveAll(work), os.MkdirAll(unpacked, 0o700)) },
		func() (err error) {
			verified, err = store.Fetch(ctx, entries[at].Name, filepath.Join(work, stagingFolder))
			return err
		},
		func() error { return verified.ExtractState(unpacked, identityFile) },
		func() error {
			s, err := state.Read(state.Dir(unpacked))
			if err != nil {
				return err
			}
			keys := s.Cluster.FixedKeysChanged(c)
			return problemIf(keys != nil, "the backup %s is of %s, which differs from the file in %s; name another, or correct the file", verified.Name, s.Cluster.DNSName(), strings.Join(keys, ", "))
		},
		// The system call, unlike os.Rename, replaces an empty folder.
		func() error { return syscall.Rename(unpacked, string(target)) })
}
