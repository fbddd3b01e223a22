package backup

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"filippo.io/age"

	"github.com/routedlb/routedlb/agent/config"
	"github.com/routedlb/routedlb/internal/yamlin"
)

const stateFile = "state.tar.age"

// AddState puts the files of dir that keep accepts into staging, so that only the recipients can read them.
func AddState(staging, dir string, keep func(path string) bool, recipients []string) error {
	keys, err := age.ParseRecipients(strings.NewReader(strings.Join(recipients, "\n")))
	if err != nil {
		return err
	}
	file, err := os.OpenFile(filepath.Join(staging, stateFile), os.O_CREATE|os.O_TRUNC|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	secret, err := age.Encrypt(file, keys...)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(secret)
	err = fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() || !keep(path) {
			return err
		}
		content, err := os.ReadFile(filepath.Join(dir, path))
		if err == nil {
			err = archive.WriteHeader(&tar.Header{Name: path, Mode: 0o600, Size: int64(len(content))})
		}
		if err == nil {
			_, err = archive.Write(content)
		}
		return err
	})
	return errors.Join(err, archive.Close(), secret.Close(), file.Close())
}

// ExtractState writes the state folder's files into dir.
func (v *Verified) ExtractState(dir, identityFile string) error {
	if v.sums[stateFile] == "" {
		return fmt.Errorf("the backup %s does not hold the state folder, which takes backup.encrypt_to; name another", v.Name)
	}
	data, err := config.Read(identityFile)
	if err != nil {
		return err
	}
	text, _ := yamlin.ToUTF8(data)
	identities, err := age.ParseIdentities(bytes.NewReader(text))
	if err != nil {
		return fmt.Errorf("%s holds no private key of age; name the file that `age-keygen` wrote", identityFile)
	}
	return reading(filepath.Join(v.Folder, stateFile), func(file *os.File) error {
		plain, err := age.Decrypt(file, identities...)
		if err != nil {
			return fmt.Errorf("%s does not open the backup %s; name the key of one of its backup.encrypt_to", identityFile, v.Name)
		}
		return extract(tar.NewReader(plain), dir)
	})
}

func extract(archive *tar.Reader, dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		content, err := io.ReadAll(archive)
		if err = errors.Join(err, root.MkdirAll(filepath.Dir(header.Name), 0o700), root.WriteFile(header.Name, content, 0o600)); err != nil {
			return err
		}
	}
}
