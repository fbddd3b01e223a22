package state

import (
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
	"golang.org/x/crypto/ssh"
)

// Key is an SSH key pair.
type Key struct {
	Path    string
	Private []byte
	Signer  ssh.Signer
}

// Public is the key as authorized_keys has it.
func (k Key) Public() string {
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(k.Signer.PublicKey())))
}

// Paths in the folder.
const (
	keysFolder     = "keys"
	LoginKeyFile   = keysFolder + "/id_ed25519"
	KnownHostsFile = keysFolder + "/known_hosts"
)

// MakeKeys makes those that are missing, and pins the hosts' for ssh.
func (s *State) MakeKeys() error {
	_, err := s.makeKey(LoginKeyFile, s.Booted)
	var known []byte
	for _, n := range s.Nodes() {
		_, made := s.Machines[n.Name]
		key, failure := s.makeKey(hostKeyFile(n.Name), s.Booted && made)
		if failure != nil {
			return failure
		}
		known = fmt.Appendf(known, "%s %s\n", n.IP, key.Public())
	}
	return errors.Join(err, s.WriteFile(known, KnownHostsFile))
}

func hostKeyFile(node string) string { return keysFolder + "/host-" + node }

// LoginKey opens every machine of the cluster.
func (s *State) LoginKey() (Key, error) { return s.key(LoginKeyFile) }

// HostKey is given to the node before it boots, so that nothing is trusted on first use.
func (s *State) HostKey(node string) (Key, error) { return s.key(hostKeyFile(node)) }

// ForgetHostKey is for a node that is gone.
func (s *State) ForgetHostKey(node string) error {
	return errors.Join(os.RemoveAll(s.Dir.Path(hostKeyFile(node))), s.MakeKeys())
}

// makeKey does not replace one that is in use: a new key would open nothing.
func (s *State) makeKey(file string, inUse bool) (Key, error) {
	k, err := s.key(file)
	if !errors.Is(err, fs.ErrNotExist) || inUse {
		return k, err
	}
	_, private, _ := ed25519.GenerateKey(nil)
	block, _ := ssh.MarshalPrivateKey(private, "") // fails only for other kinds of key
	if err := s.WriteFile(pem.EncodeToMemory(block), file); err != nil {
		return k, err
	}
	return s.key(file)
}

func (s *State) key(file string) (k Key, err error) {
	k.Path = s.Dir.Path(file)
	if k.Private, err = os.ReadFile(k.Path); err == nil {
		k.Signer, err = ssh.ParsePrivateKey(k.Private)
	}
	if err != nil {
		return k, fmt.Errorf("the SSH key %s: %w; restore it from a copy of the folder", k.Path, err)
	}
	return k, nil
}

// WriteFile replaces a private file in the folder, unless it holds data already.
func (s *State) WriteFile(data []byte, parts ...string) error {
	if old, err := os.ReadFile(s.Dir.Path(parts...)); err == nil && string(old) == string(data) {
		return nil
	}
	dir := filepath.Dir(s.Dir.Path(parts...))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return renameio.WriteFile(s.Dir.Path(parts...), data, 0o600, renameio.WithTempDir(dir), renameio.WithStaticPermissions(0o600))
}
