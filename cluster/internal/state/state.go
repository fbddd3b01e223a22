// Package state keeps what is known of one cluster, in a private folder. Each
// resource in libvirt is marked by the cluster's ID, which is stored before any is made.
package state

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/uuid"
	"gopkg.in/yaml.v3"

	"github.com/routedlb/routedlb/cluster/spec"
	"github.com/routedlb/routedlb/internal/store"
)

const (
	version   = 2
	stateFile = "state.json"
)

// Dir is a state folder's absolute path.
type Dir string

// Path names a file in it.
func (d Dir) Path(parts ...string) string {
	return filepath.Join(append([]string{string(d)}, parts...)...)
}

// State is state.json.
type State struct {
	store.Header
	ID uuid.UUID `json:"id"`
	// File is the cluster file with its defaults filled in, which every later loader reads.
	File string `json:"file"`
	// Passwords holds each failure domain's BGP password.
	Passwords map[string]string `json:"bgp_passwords"`
	// Whole holds the volumes that were made to the end, as "URI POOL NAME".
	Whole map[string]bool `json:"whole_volumes"`
	// BalancersOf is a hash that stands for the image and the package of the load balancers.
	BalancersOf string `json:"balancers_of"`
	// IgnitionOf is a hash of what the Ignition files were made from, and empty while they are not whole.
	IgnitionOf string `json:"ignition_of"`
	// IgnitionAt is when the installer made the certificates, which last a day.
	IgnitionAt time.Time `json:"ignition_at,omitzero"`

	// Machines holds each that has been begun, by its node's name, until it is gone.
	Machines map[string]Machine `json:"machines"`
	// Digests holds the SHA-256 of images and packages, by a hash of their path, size and time.
	Digests map[string]string `json:"digests"`
	// Compact means that the masters were installed to run pods and ingress, which later workers do not change.
	Compact bool `json:"compact"`
	// SSHKeys are the further keys that the machines have been given.
	SSHKeys []string `json:"ssh_keys,omitempty"`
	// Rolling names the nodes of the roll that is under way, also those that are done.
	Rolling []string `json:"rolling,omitempty"`
	// Restore is nil unless one is under way.
	Restore *Restore `json:"restore,omitempty"`
	// Published holds the DNS records that have been seen to, each from before it is made.
	Published []Published `json:"published,omitempty"`

	// Each of these is set before the step that it names begins.
	Routed     bool `json:"routed"`
	Booted     bool `json:"booted"`
	Destroying bool `json:"destroying"`
	Stopped    bool `json:"stopped"`
	// And these after it has ended.
	Bootstrapped bool `json:"bootstrapped"`
	Installed    bool `json:"installed"`

	// Renamed holds the new URIs of hosts that have volumes of the cluster, until it is stored.
	Renamed []string `json:"-"`

	Cluster *spec.Cluster `json:"-"`
	Dir     Dir           `json:"-"`
}

// ErrNone is wrapped by Read when the folder holds no cluster.
var ErrNone = errors.New("there is no cluster")

// Read needs no lock, since the file is only ever replaced whole.
func Read(dir Dir) (*State, error) {
	s, found := &State{Dir: dir}, storedVersion(dir)
	err := store.Read(dir.Path(stateFile), found, s)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w in %s; run `lbcluster apply`, or name its folder with --dir", ErrNone, dir)
	} else if err != nil {
		return nil, err
	}
	if s.Cluster, _, err = spec.Parse(dir.Path(stateFile), []byte(s.File)); err != nil {
		return nil, err
	}
	for _, upgrade := range upgrades[found-1:] {
		upgrade(s)
	}
	return s, nil
}

// New returns the state of a cluster of which nothing exists, and does not store it.
func New(dir Dir, c *spec.Cluster) *State {
	s := &State{
		ID: uuid.New(), Passwords: map[string]string{}, Whole: map[string]bool{},
		Machines: map[string]Machine{}, Digests: map[string]string{}, Compact: c.Compact(), SSHKeys: c.SSHKeys, Cluster: c, Dir: dir,
	}
	for _, d := range c.Domains {
		s.Passwords[d.Name] = rand.Text()
	}
	return s
}

// Follow takes c, whose fixed keys are those of the stored cluster, in place of that.
func (s *State) Follow(c *spec.Cluster) {
	whole := map[string]bool{}
	for i, d := range c.Domains {
		before := s.Cluster.Domains[i].URI
		for volume := range s.Whole {
			if rest, there := strings.CutPrefix(volume, before+" "); there {
				if whole[d.URI+" "+rest] = true; d.URI != before && !slices.Contains(s.Renamed, d.URI) {
					s.Renamed = append(s.Renamed, d.URI)
				}
			}
		}
	}
	if s.Cluster, s.Whole = c, whole; !s.Booted {
		s.Compact = c.Compact()
	}
}

// Save replaces the file, if that would change it.
func (s *State) Save() error {
	text, err := yaml.Marshal(s.Cluster)
	if err != nil {
		return err
	}
	s.File = string(text)
	if found := storedVersion(s.Dir); found < version {
		if err := s.copyAside(found); err != nil {
			return err
		}
	} else if stored, err := Read(s.Dir); err == nil && reflect.DeepEqual(stored, s) {
		return nil
	}
	return store.Write(s.Dir.Path(stateFile), version, s)
}

// mark is a UUID that no other cluster's resource has.
func (s *State) mark(name string) string { return uuid.NewSHA1(s.ID, []byte(name)).String() }

// MachineMark is the UUID of a node's machine.
func (s *State) MachineMark(node string) string { return s.mark("machine " + node) }

// NetworkMark is the UUID of a failure domain's network.
func (s *State) NetworkMark(domain string) string { return s.mark("network " + domain) }

// PoolMark is the UUID of the cluster's own pool.
func (s *State) PoolMark() string { return s.mark("pool") }

// Resource is the name in libvirt of a node or of a failure domain's network.
func (s *State) Resource(name string) string { return s.Cluster.Name + "-" + name }

// Volume names a volume. Volumes have no UUID, so the name carries the mark.
func (s *State) Volume(name string) string {
	return fmt.Sprintf("%s-%.8s-%s", s.Cluster.Name, s.ID, name)
}

// Lock makes the folder, and keeps every other run that changes something out of it.
func Lock(dir Dir) (release func(), err error) {
	if err := os.MkdirAll(string(dir), 0o700); err != nil {
		return nil, fmt.Errorf("%w; give --dir a folder that this user can write", err)
	}
	// The folder itself, so that destroy can remove every file in it.
	lock := flock.New(string(dir), flock.SetFlag(os.O_RDONLY))
	if locked, err := lock.TryLock(); err != nil {
		return nil, err
	} else if !locked {
		return nil, fmt.Errorf("another lbcluster is changing the cluster in %s; wait for it to end", dir)
	}
	return func() { _ = lock.Close() }, nil
}

// Adopt makes an empty folder private. One with other things in it is refused, as destroy would have to tell them from ours.
func (d Dir) Adopt() error {
	entries, err := os.ReadDir(string(d))
	for _, entry := range entries {
		// A run that was killed as it first stored the state leaves a temporary file.
		if !strings.HasPrefix(entry.Name(), "."+stateFile) && entry.Name() != "lost+found" {
			return fmt.Errorf("%s holds %q and no %s; give --dir a new or empty folder", d, entry.Name(), stateFile)
		}
	}
	return errors.Join(err, os.Chmod(string(d), 0o700))
}

// Remove removes the keys and the named parts, then the state, and the folder if nothing else is in it.
func (d Dir) Remove(parts ...string) error {
	entries, _ := os.ReadDir(string(d))
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), "."+stateFile) || strings.HasPrefix(entry.Name(), stateFile+".v") {
			parts = append(parts, entry.Name())
		}
	}
	for _, part := range append(parts, keysFolder, stateFile) {
		if err := os.RemoveAll(d.Path(part)); err != nil {
			return err
		}
	}
	os.Remove(string(d))
	return nil
}
