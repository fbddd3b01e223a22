package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"
)

// maxRunDirLength leaves room in a socket's address for HAProxy's longest name.
const maxRunDirLength = 72

// claimRunDir makes the run folder, and keeps every other agent out of it.
func claimRunDir(dir string) (release func(), err error) {
	if len(dir) > maxRunDirLength {
		return nil, fmt.Errorf("the run folder %s is too long for a socket's path; give --run-dir one of at most %d bytes", dir, maxRunDirLength)
	}
	for _, r := range dir {
		if r == ',' || r == '$' || r < ' ' {
			return nil, fmt.Errorf("the run folder %q holds %q, which HAProxy would misread; give --run-dir another", dir, r)
		}
	}
	path := filepath.Join(dir, "lbagent.lock")
	lock, locked := flock.New(path), false
	if err = os.MkdirAll(dir, 0o750); err == nil {
		locked, err = lock.TryLock()
	}
	switch {
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("no permission to write the run folder %s; run as root, or give --run-dir one that this user owns", dir)
	case err != nil:
		return nil, fmt.Errorf("cannot use the run folder: %w; give --run-dir another", err)
	case !locked:
		pid, _ := os.ReadFile(path)
		return nil, fmt.Errorf("another lbagent (pid %s) is already running in %s; stop it, or give this one its own --run-dir", pid, dir)
	}
	// The pid only helps the message above.
	_ = os.WriteFile(path, []byte(strconv.Itoa(os.Getpid())), 0o600)
	return func() { _ = lock.Unlock() }, nil
}

func checkPrivileges(p *plan) error {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	if err == nil && len(p.vips) > 0 && sets[0].Effective&(1<<unix.CAP_NET_ADMIN) == 0 {
		return errors.New("missing privileges: putting VIPs on lo needs CAP_NET_ADMIN; run as root, or grant that capability")
	}
	return nil
}
