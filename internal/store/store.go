// Package store reads and writes a program's own files: JSON with a format
// version, private to its user, and replaced whole or not at all.
package store

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/renameio/v2"
)

// Header starts every stored struct.
type Header struct {
	Version int `json:"version"`
}

func (h *Header) header() *Header { return h }

type versioned interface{ header() *Header }

// Read fills into from path. The error for an absent file is fs.ErrNotExist.
func Read(path string, version int, into versioned) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var found Header
	if err = json.Unmarshal(data, &found); err == nil && found.Version != version {
		return fmt.Errorf("%s has format version %d, and this release reads %d; use the release that wrote it",
			path, found.Version, version)
	}
	if err == nil {
		err = json.Unmarshal(data, into)
	}
	if err != nil {
		return fmt.Errorf("%s is damaged: %w; restore or remove it", path, err)
	}
	return nil
}

// Write replaces the file at path.
func Write(path string, version int, from versioned) error {
	from.header().Version = version
	data, err := json.MarshalIndent(from, "", "  ")
	if err == nil {
		err = renameio.WriteFile(path, append(data, '\n'), 0o600, renameio.WithStaticPermissions(0o600))
	}
	// What root writes by hand must stay readable to the service whose folder it is.
	if folder, failure := os.Stat(filepath.Dir(path)); err == nil && failure == nil && os.Geteuid() == 0 {
		owner := folder.Sys().(*syscall.Stat_t)
		_ = os.Lchown(path, int(owner.Uid), int(owner.Gid)) // some file systems have no owners
	}
	if err != nil {
		return fmt.Errorf("write %s: %w; make its folder writable, with room", path, err)
	}
	return nil
}
