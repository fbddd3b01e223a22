package render

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/kdomanski/iso9660"

	"github.com/routedlb/routedlb/cluster/internal/state"
	"github.com/routedlb/routedlb/cluster/spec"
)

// LBUser is whom we log in as on a load balancer.
const LBUser = "lbcluster"

type ignitionFile struct {
	Path      string            `json:"path"`
	Mode      int               `json:"mode"`
	Overwrite bool              `json:"overwrite"`
	Contents  map[string]string `json:"contents"`
}

// Ignition adds a node's name and host key to the installer's file for its role.
// Wrapping that file would make it a third longer, and fw_cfg is slow to read.
func Ignition(base []byte, n spec.Node, hostKey state.Key) ([]byte, error) {
	var (
		whole, storage map[string]json.RawMessage
		files          []json.RawMessage
	)
	err := json.Unmarshal(base, &whole)
	if raw := whole["storage"]; err == nil && raw != nil {
		err = json.Unmarshal(raw, &storage)
	}
	if raw := storage["files"]; err == nil && raw != nil {
		err = json.Unmarshal(raw, &files)
	}
	if err != nil || whole["ignition"] == nil {
		return nil, fmt.Errorf("the installer's Ignition file for %s is not one; check openshift_installer", n.Name)
	}
	add := func(path string, mode int, content []byte) {
		raw, _ := json.Marshal(ignitionFile{path, mode, true, map[string]string{"source": "data:;base64," + base64.StdEncoding.EncodeToString(content)}})
		files = append(files, raw)
	}
	add("/etc/hostname", 0o644, []byte(n.Name+"\n"))
	add("/etc/ssh/ssh_host_ed25519_key", 0o600, hostKey.Private)
	add("/etc/ssh/ssh_host_ed25519_key.pub", 0o644, []byte(hostKey.Public()+"\n"))
	if storage == nil {
		storage = map[string]json.RawMessage{}
	}
	storage["files"], _ = json.Marshal(files) // all three hold only what was valid JSON
	whole["storage"], _ = json.Marshal(storage)
	return json.Marshal(whole)
}

type (
	userData struct {
		Hostname       string            `yaml:"hostname"`
		ManageHosts    string            `yaml:"manage_etc_hosts"`
		Users          []cloudUser       `yaml:"users"`
		PasswordLogins bool              `yaml:"ssh_pwauth"`
		HostKeys       map[string]string `yaml:"ssh_keys"`
	}
	cloudUser struct {
		Name  string   `yaml:"name"`
		Shell string   `yaml:"shell"`
		Sudo  string   `yaml:"sudo"`
		Keys  []string `yaml:"ssh_authorized_keys"`
	}
)

// Seed is a load balancer's cloud-init disk. It only opens the way for SSH, where a failure can be told and tried again.
func Seed(s *state.State, n spec.Node, login, hostKey state.Key) ([]byte, error) {
	user, err := marshal(userData{
		Hostname: n.Name, ManageHosts: "localhost",
		Users:    []cloudUser{{LBUser, "/bin/bash", "ALL=(ALL) NOPASSWD:ALL", append([]string{login.Public()}, s.Cluster.SSHKeys...)}},
		HostKeys: map[string]string{"ed25519_private": string(hostKey.Private), "ed25519_public": hostKey.Public()},
	})
	if err != nil {
		return nil, err
	}
	// The writer stages its files in a private temporary folder.
	writer, err := iso9660.NewWriter()
	if err != nil {
		return nil, err
	}
	var image bytes.Buffer
	err = errors.Join(
		writer.AddFile(bytes.NewReader(append([]byte("#cloud-config\n"), user...)), "user-data"),
		writer.AddFile(bytes.NewReader(fmt.Appendf(nil, "instance-id: %s\nlocal-hostname: %s\n", s.MachineMark(n.Name), n.Name)), "meta-data"),
		writer.WriteTo(&image, "cidata"), writer.Cleanup(),
	)
	return image.Bytes(), err
}

// All writes what can be known without the installer or libvirt into the folder out.
func All(s *state.State, out, pullSecret, sshKey string) error {
	c := s.Cluster
	files := map[string][]byte{"manifests/" + strings.Replace(SchedulerManifest, ".yml", ".yaml", 1): Scheduler(c), "site-records.conf": []byte(SiteRecords(c)), "resolver.txt": []byte(Resolver(c))}
	var errs []error
	keep := func(name string) func([]byte, error) {
		return func(data []byte, err error) { files[name], errs = data, append(errs, err) }
	}
	keepXML := func(name string, definition interface{ Marshal() (string, error) }) {
		text, err := definition.Marshal()
		keep(name)([]byte(text+"\n"), err)
	}
	keep("install-config.yaml")(InstallConfig(c, pullSecret, sshKey))
	keep("routedlb.yaml")(LBFile(s))
	for _, d := range c.HostRouted() {
		keepXML("networks/"+d.Name+".xml", Network(s, &d))
	}
	for _, n := range c.Inventory() {
		in := func(volume string) string { return filepath.Join(Pool(s).Target.Path, s.Volume(volume)) }
		keepXML("domains/"+n.Name+".xml", Domain(s, n, in(DiskVolume(n)), in(BootVolume(n))))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	for name, data := range files {
		path := filepath.Join(out, name)
		// Two of them hold secrets, and a file that exists would keep its mode.
		os.Remove(path)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, data, 0o600)); err != nil {
			return fmt.Errorf("%w; give --out a folder that this user can write", err)
		}
	}
	return nil
}

// DiskVolume is the name of a node's disk, less the cluster's mark.
func DiskVolume(n spec.Node) string { return n.Name + ".qcow2" }

// BootVolume is the same for what it reads at its first boot.
func BootVolume(n spec.Node) string {
	if n.Role == spec.RoleLoadBalancer {
		return n.Name + ".iso"
	}
	return n.Name + ".ign"
}
