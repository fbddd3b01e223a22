package virt

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/digitalocean/go-libvirt"
)

// answerLimit leaves time to type an SSH passphrase.
const answerLimit = 90 * time.Second

// Connect takes the URIs that virsh does, and returns what the host has.
func Connect(uri string) (*Host, *Survey, error) {
	var (
		h      = &Host{URI: uri}
		survey *Survey
		done   = make(chan error, 1)
		err    error
	)
	// The library's calls have no deadline.
	go func() {
		var err error
		if h.api, err = dial(uri); err == nil {
			if survey, err = h.survey(); err != nil {
				h.Close()
			}
		}
		done <- err
	}()
	select {
	case err = <-done:
	case <-time.After(answerLimit):
		err = fmt.Errorf("no answer in %s", answerLimit)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("cannot reach libvirt at %s: %w; start it, and try `virsh -c %[1]s version` as this user", uri, err)
	}
	return h, survey, nil
}

func dial(uri string) (*libvirt.Libvirt, error) {
	u, err := url.Parse(uri)
	if err != nil {
		return nil, err
	}
	if u.Scheme == "qemu+ssh" {
		tunnel := &sshTunnel{url: u, ended: make(chan struct{})}
		api := libvirt.NewWithDialer(tunnel)
		if err := api.ConnectToURI(libvirt.RemoteURI(u)); err != nil {
			return nil, cmp.Or(tunnel.complaint(), err)
		}
		return api, nil
	}
	// EL9 has a daemon for each driver, and may lack the common socket.
	const common, modular = "/var/run/libvirt/libvirt-sock", "/var/run/libvirt/virtqemud-sock"
	if query := u.Query(); u.Host == "" && !query.Has("socket") && !exists(common) && exists(modular) {
		query.Set("socket", modular)
		u.RawQuery = query.Encode()
	}
	return libvirt.ConnectToURI(u)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// sshTunnel runs ssh as virsh does, so that the user's SSH configuration holds, and the other end finds its own socket.
type sshTunnel struct {
	url   *url.URL
	said  strings.Builder
	ended chan struct{}
}

func (t *sshTunnel) Dial() (net.Conn, error) {
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "ssh"), os.NewFile(uintptr(pair[1]), "ssh")
	defer ours.Close()
	defer theirs.Close()
	args := []string{"-T", "-e", "none", "-o", "ConnectTimeout=20", "-o", "ServerAliveInterval=15"}
	for flag, value := range map[string]string{"-l": t.url.User.Username(), "-p": t.url.Port(), "-i": t.url.Query().Get("keyfile")} {
		if value != "" {
			args = append(args, flag, value)
		}
	}
	cmd := exec.Command("ssh", append(args, "--", t.url.Hostname(), "virt-ssh-helper", "qemu:///system")...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = theirs, theirs, &t.said
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = cmd.Wait() // it ends with the connection, and what it said tells why
		close(t.ended)
	}()
	return net.FileConn(ours)
}

func (t *sshTunnel) complaint() error {
	select {
	case <-t.ended:
		if text := strings.Join(strings.Fields(t.said.String()), " "); text != "" {
			return errors.New(text)
		}
	case <-time.After(time.Second):
	}
	return nil
}
