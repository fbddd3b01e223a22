// Package apply replaces a running agent's file, and takes that back if it does harm.
package apply

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"

	"github.com/routedlb/routedlb/agent/api"
)

// ErrRolledBack is wrapped by the error of a change that was taken back.
var ErrRolledBack = errors.New("rolled back: the earlier file and config are in place")

// Options say how careful to be.
type Options struct {
	// Watch is how long the VIPs must stay advertised.
	Watch time.Duration
	// Force neither waits for new backends' proof nor watches.
	Force bool
	// Interrupt, once closed, ends the watch with a rollback.
	Interrupt <-chan struct{}
}

// BackupSuffix is added to the name of the agent's file for its copy from before the last apply.
const BackupSuffix = ".previous"

// File stores text as the agent's file, and puts it in force.
func File(ctx context.Context, agent *api.Client, text []byte, options Options) error {
	before, err := agent.Status(ctx)
	if err != nil {
		return err
	}
	path := before.Config.Path
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	// The folder, since the file itself is replaced.
	lock := flock.New(filepath.Dir(path), flock.SetFlag(os.O_RDONLY))
	if locked, err := lock.TryLock(); err != nil {
		return fmt.Errorf("not applied: %w", err)
	} else if !locked {
		return errors.New("not applied: another `lbctl apply` is running; try again when it has ended")
	}
	defer lock.Close()
	old, err := os.ReadFile(path)
	restore := func() error { return replace(path, old) }
	switch {
	case errors.Is(err, fs.ErrNotExist):
		restore, err = func() error { return os.Remove(path) }, nil
	case err == nil && bytes.Equal(old, text):
		restore = func() error {
			return fmt.Errorf("%s held this text already, and still does; mend it before any reload", path)
		}
	case err == nil:
		err = replace(path+BackupSuffix, old)
	}
	if err == nil {
		err = replace(path, text)
	}
	if err != nil {
		return fmt.Errorf("not applied: %w; run this as a user who may replace %s", err, path)
	}
	result, err := agent.Reload(ctx, options.Force)
	switch {
	case err != nil:
		return errors.Join(err, restore(), errors.New("the earlier file is back; see `lbctl status` for what is in force"))
	case !result.OK:
		return rollBack(ctx, agent, result.Problems, restore, false)
	case options.Force:
		return nil
	}
	if harm := watch(ctx, agent, before, options); harm != nil {
		return rollBack(ctx, agent, harm, restore, result.Changed)
	}
	return nil
}

// replace keeps the owner and mode. A new file is private, as it may hold passwords.
func replace(path string, text []byte) error {
	pending, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithPermissions(0o600), renameio.WithExistingPermissions())
	if err != nil {
		return err
	}
	defer func() { _ = pending.Cleanup() }() // only a temporary file is at stake
	if info, err := os.Stat(path); err == nil {
		owner := info.Sys().(*syscall.Stat_t)
		if err := pending.Chown(int(owner.Uid), int(owner.Gid)); err != nil {
			return err
		}
	}
	if _, err := pending.Write(text); err != nil {
		return err
	}
	return pending.CloseAtomicallyReplace()
}

// sessionPatience is how long a session that was replaced may take to carry the routes again.
const sessionPatience = 4 * time.Second

// watch returns the first harm to a VIP that was advertised before.
func watch(ctx context.Context, agent *api.Client, before *api.Status, options Options) error {
	advertised := map[string]bool{}
	for _, vip := range before.VIPs {
		advertised[vip.Address.String()] = vip.Advertised
	}
	for start := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		select {
		case <-options.Interrupt:
			return errors.New("interrupted before the change had proven harmless")
		default:
		}
		now, err := agent.Status(ctx)
		if err != nil {
			return err
		}
		waiting := false
		for _, vip := range now.VIPs {
			switch {
			case vip.Advertised || !advertised[vip.Address.String()]:
			case vip.Cause == api.NoSession && time.Since(start) < sessionPatience:
				waiting = true
			default:
				return fmt.Errorf("%s did not stay advertised: %s\n%s", vip.Address, vip.Reason, strings.Join(now.Problems, "\n"))
			}
		}
		if !waiting && time.Since(start) >= options.Watch {
			return nil
		}
	}
}

// rollBack goes by what was in force, which the earlier file need not have been.
func rollBack(ctx context.Context, agent *api.Client, cause error, restore func() error, tookForce bool) error {
	unrestored := restore()
	result, err := agent.RollBack(ctx, tookForce)
	if err == nil && !result.OK {
		err = result.Problems
	}
	if err = errors.Join(unrestored, err); err != nil {
		return errors.Join(cause, fmt.Errorf("the rollback is not complete, so see `lbctl status`: %w", err))
	}
	return errors.Join(cause, ErrRolledBack)
}
