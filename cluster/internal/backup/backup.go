// Package backup keeps a cluster's backups in a folder or a bucket.
//
// Invariants:
//   - A backup exists once its SHA256SUMS does, which is written last and removed first.
//   - Nothing of one is used before all of it has been checked.
//   - Only this cluster's are ever removed, and only after a newer one has been read back.
package backup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/routedlb/routedlb/cluster/spec"
	"github.com/routedlb/routedlb/internal/store"
)

const (
	version      = 1
	manifestFile = "manifest.json"
	sumsFile     = "SHA256SUMS"
	stampLayout  = "20060102T150405Z"
)

// Manifest says what a backup is of.
type Manifest struct {
	store.Header
	Cluster   string    `json:"cluster"`
	ID        uuid.UUID `json:"id"`
	OpenShift string    `json:"openshift_version"`
	Master    string    `json:"master"`
	TakenAt   time.Time `json:"taken_at"`
	// SSHKeys are the further keys that the snapshot gives the nodes.
	SSHKeys []string `json:"ssh_keys,omitempty"`
}

// Entry is a backup as a listing shows it, unchecked.
type Entry struct {
	Name    string    `json:"name"`
	TakenAt time.Time `json:"taken_at"`
	Bytes   int64     `json:"bytes"`
	// HasState means that it holds the state folder too.
	HasState bool `json:"has_state"`

	mark     string
	finished bool
	files    []string
}

// Of reports whether it is of that cluster, and not of an earlier one of the same name.
func (e Entry) Of(id uuid.UUID) bool { return e.mark == id.String()[:8] }

// SameCluster is Of for a cluster whose ID is not known.
func (e Entry) SameCluster(other Entry) bool { return e.mark == other.mark }

// Store is where the backups of the clusters of one name are.
type Store struct {
	// Where is for messages.
	Where   string
	cluster string
	shelf   shelf
}

// Open sends nothing yet. Where to names no place, that is fallback.
func Open(cluster string, to spec.Backup, fallback string) (s *Store, err error) {
	if to.To == "" {
		to.To = fallback
	}
	if s = (&Store{to.To, cluster, folder(to.To)}); to.InS3() {
		s.shelf, err = openBucket(to)
	}
	return s, s.explain(err)
}

func (s *Store) explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the backups in %s: %w", s.Where, err)
}

func (s *Store) entries(ctx context.Context) (all []Entry, _ error) {
	sizes, err := s.shelf.list(ctx, s.cluster+"-")
	ours := regexp.MustCompile(`^(` + s.cluster + `-([0-9a-f]{8})-(\d{8}T\d{6}Z))/([^/]+)$`)
	for _, name := range slices.Sorted(maps.Keys(sizes)) {
		parts := ours.FindStringSubmatch(name)
		if parts == nil {
			continue
		}
		if len(all) == 0 || all[len(all)-1].Name != parts[1] {
			taken, _ := time.Parse(stampLayout, parts[3])
			all = append(all, Entry{Name: parts[1], mark: parts[2], TakenAt: taken})
		}
		e := &all[len(all)-1]
		e.Bytes, e.files = e.Bytes+sizes[name], append(e.files, parts[4])
		e.finished, e.HasState = e.finished || parts[4] == sumsFile, e.HasState || parts[4] == stateFile
	}
	slices.SortStableFunc(all, func(a, b Entry) int { return b.TakenAt.Compare(a.TakenAt) })
	return all, s.explain(err)
}

// List returns those that were finished, the newest first.
func (s *Store) List(ctx context.Context) ([]Entry, error) {
	all, err := s.entries(ctx)
	return slices.DeleteFunc(all, func(e Entry) bool { return !e.finished }), err
}

// Save stores the files in staging as a new backup, and reads it back. origin holds the SHA-256 that etcd's had on the master.
func (s *Store) Save(ctx context.Context, staging string, m Manifest, origin map[string]string) (name string, _ error) {
	name = fmt.Sprintf("%s-%.8s-%s", s.cluster, m.ID, m.TakenAt.UTC().Format(stampLayout))
	if err := store.Write(filepath.Join(staging, manifestFile), version, &m); err != nil {
		return "", err
	}
	sums, err := sumFolder(staging)
	if err != nil {
		return "", err
	}
	for file, sum := range origin {
		if sums[file] != sum {
			return "", fmt.Errorf("%s was changed on its way from %s; try again", file, m.Master)
		}
	}
	if err := checkContent(staging, sums); err != nil {
		return "", fmt.Errorf("what %s made is no backup: %w", m.Master, err)
	}
	var listing strings.Builder
	files := slices.Sorted(maps.Keys(sums))
	for _, file := range files {
		fmt.Fprintf(&listing, "%s  %s\n", sums[file], file)
	}
	err = os.WriteFile(filepath.Join(staging, sumsFile), []byte(listing.String()), 0o600)
	for _, file := range append(files, sumsFile) {
		if err == nil {
			err = s.explain(s.upload(ctx, filepath.Join(staging, file), name+"/"+file))
		}
	}
	if err == nil {
		if _, err = s.Fetch(ctx, name, staging); err != nil {
			err = errors.Join(err, s.shelf.remove(ctx, name+"/"+sumsFile))
		}
	}
	return name, err
}

func (s *Store) upload(ctx context.Context, path, name string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return s.shelf.put(ctx, name, file, info.Size())
}

// Prune leaves the cluster keep backups: newest, whatever the clock has done, and the latest others. It clears away unfinished ones too.
func (s *Store) Prune(ctx context.Context, id uuid.UUID, newest string, keep int) (removed []string, _ error) {
	all, err := s.entries(ctx)
	if err != nil {
		return nil, err
	}
	for _, e := range all {
		if !e.Of(id) || e.Name == newest {
			continue
		}
		if e.finished && keep > 1 {
			keep--
			continue
		}
		// SHA256SUMS sorts before the files that we write.
		for _, file := range e.files {
			if err := s.shelf.remove(ctx, e.Name+"/"+file); err != nil {
				return removed, s.explain(err)
			}
		}
		removed = append(removed, e.Name)
	}
	return removed, nil
}
