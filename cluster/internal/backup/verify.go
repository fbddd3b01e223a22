package backup

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/routedlb/routedlb/internal/store"
)

// Verified is a backup whose files are all in a local folder, and whole.
type Verified struct {
	Manifest
	Name, Folder string
	sums         map[string]string
}

func isSnapshot(file string) bool  { return strings.HasPrefix(file, "snapshot_") }
func isResources(file string) bool { return strings.HasPrefix(file, "static_kuberesources_") }

// ForEtcd returns the SHA-256 of the two files that a restore takes, by name.
func (v *Verified) ForEtcd() map[string]string {
	sums := maps.Clone(v.sums)
	maps.DeleteFunc(sums, func(file, _ string) bool { return !isSnapshot(file) && !isResources(file) })
	return sums
}

var sumLine = regexp.MustCompile(`(?m)^([0-9a-f]{64}) [ *](\w[\w.-]*)\r?$`)

// Fetch copies a backup into staging, which it empties first, and checks all of it.
func (s *Store) Fetch(ctx context.Context, name, staging string) (*Verified, error) {
	if err := errors.Join(os.RemoveAll(staging), os.MkdirAll(staging, 0o700)); err != nil {
		return nil, err
	}
	v := &Verified{Name: name, Folder: staging, sums: map[string]string{}}
	if err := s.fetch(ctx, v); err != nil {
		return nil, fmt.Errorf("the backup %s in %s cannot be used: %w", name, s.Where, err)
	}
	return v, nil
}

func (s *Store) fetch(ctx context.Context, v *Verified) error {
	if _, err := s.download(ctx, v, sumsFile); err != nil {
		return err
	}
	listing, err := os.ReadFile(filepath.Join(v.Folder, sumsFile))
	if err != nil {
		return err
	}
	lines := sumLine.FindAllSubmatch(listing, -1)
	if len(lines) != bytes.Count(listing, []byte("\n")) || !bytes.HasSuffix(listing, []byte("\n")) {
		return errors.New(sumsFile + " is truncated or altered")
	}
	for _, line := range lines {
		file := string(line[2])
		if v.sums[file], err = s.download(ctx, v, file); err != nil {
			return err
		} else if v.sums[file] != string(line[1]) {
			return fmt.Errorf("%s does not have its checksum, so it is truncated or altered", file)
		}
	}
	if v.sums[manifestFile] == "" {
		return errors.New("it lacks " + manifestFile)
	}
	if err := store.Read(filepath.Join(v.Folder, manifestFile), version, &v.Manifest); err != nil {
		return err
	}
	return checkContent(v.Folder, v.sums)
}

func (s *Store) download(ctx context.Context, v *Verified, file string) (sum string, _ error) {
	in, err := s.shelf.open(ctx, v.Name+"/"+file)
	if err != nil {
		return "", err
	}
	defer in.Close()
	out, err := os.OpenFile(filepath.Join(v.Folder, file), os.O_CREATE|os.O_TRUNC|os.O_WRONLY, 0o600)
	if err != nil {
		return "", err
	}
	sum, err = Sum(io.TeeReader(in, out))
	if err = errors.Join(err, out.Close()); err != nil {
		return "", fmt.Errorf("%s: %w", file, err)
	}
	return sum, nil
}

// Sum returns the SHA-256 of content, in hexadecimal.
func Sum(content io.Reader) (string, error) {
	digest := sha256.New()
	_, err := io.Copy(digest, content)
	return fmt.Sprintf("%x", digest.Sum(nil)), err
}

func sumFolder(folder string) (map[string]string, error) {
	entries, err := os.ReadDir(folder)
	sums := map[string]string{}
	for _, entry := range entries {
		err = errors.Join(err, reading(filepath.Join(folder, entry.Name()), func(file *os.File) (err error) {
			sums[entry.Name()], err = Sum(file)
			return err
		}))
	}
	return sums, err
}

func reading(path string, read func(*os.File) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return read(file)
}

// checkContent finds what was damaged before the checksums were taken, or along with them.
func checkContent(folder string, sums map[string]string) error {
	var snapshots, archives int
	for file := range sums {
		var err error
		if isSnapshot(file) {
			snapshots, err = snapshots+1, reading(filepath.Join(folder, file), checkSnapshot)
		} else if isResources(file) {
			archives, err = archives+1, reading(filepath.Join(folder, file), checkArchive)
		}
		if err != nil {
			return fmt.Errorf("%s is truncated or altered: %w", file, err)
		}
	}
	if snapshots != 1 || archives != 1 {
		return fmt.Errorf("it holds %d snapshots and %d archives of the static pods, and needs one of each", snapshots, archives)
	}
	return nil
}

// checkSnapshot goes by the SHA-256 that etcd appends to the database.
func checkSnapshot(file *os.File) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	sum, err := Sum(io.LimitReader(file, info.Size()-sha256.Size))
	trailer, failure := io.ReadAll(file)
	if err = errors.Join(err, failure); err == nil && (info.Size() <= sha256.Size || sum != fmt.Sprintf("%x", trailer)) {
		err = errors.New("etcd's own hash of it does not match")
	}
	return err
}

func checkArchive(file *os.File) error {
	plain, err := gzip.NewReader(file)
	if err != nil {
		return err
	}
	for archive := tar.NewReader(plain); err == nil; {
		_, err = archive.Next()
	}
	if errors.Is(err, io.EOF) {
		// gzip's checksum comes after the archive's end.
		_, err = io.Copy(io.Discard, plain)
	}
	return err
}
