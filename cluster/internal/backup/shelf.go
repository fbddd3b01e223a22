package backup

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
)

// shelf keeps files that are named BACKUP/FILE. A file is there whole or not at all.
type shelf interface {
	put(ctx context.Context, name string, content *os.File, size int64) error
	open(ctx context.Context, name string) (io.ReadCloser, error)
	// list returns the size of each file whose name starts with prefix.
	list(ctx context.Context, prefix string) (map[string]int64, error)
	remove(ctx context.Context, name string) error
}

type folder string

func (f folder) path(name string) string { return filepath.Join(string(f), name) }

func (f folder) put(_ context.Context, name string, content *os.File, _ int64) error {
	dir := filepath.Dir(f.path(name))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	file, err := renameio.NewPendingFile(f.path(name), renameio.WithTempDir(dir), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }() // what is left goes with the unfinished backup
	if _, err := io.Copy(file, content); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

func (f folder) open(_ context.Context, name string) (io.ReadCloser, error) {
	return os.Open(f.path(name))
}

func (f folder) list(_ context.Context, prefix string) (map[string]int64, error) {
	backups, err := os.ReadDir(string(f))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	sizes := map[string]int64{}
	for _, backup := range backups {
		if !strings.HasPrefix(backup.Name(), prefix) || !backup.IsDir() {
			continue
		}
		files, failure := os.ReadDir(f.path(backup.Name()))
		err = errors.Join(err, failure)
		for _, file := range files {
			if info, err := file.Info(); err == nil && !file.IsDir() {
				sizes[backup.Name()+"/"+file.Name()] = info.Size()
			}
		}
	}
	return sizes, err
}

func (f folder) remove(_ context.Context, name string) error {
	err := os.Remove(f.path(name))
	os.Remove(filepath.Dir(f.path(name))) // once it is empty
	return err
}
