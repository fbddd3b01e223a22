package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/routedlb/routedlb/internal/lab"
)

// bootStandIn boots Debian 12 in place of a CentOS cloud image: the same systemd, and a
// cloud-user with sudo. Of the services that could interfere, only those named are enabled.
func bootStandIn(t *testing.T, l *lab.Lab, h *lab.Host, services ...string) *lab.Machine {
	t.Helper()
	m := h.NewMachine(lab.Tools("machine"))
	for _, service := range []string{"firewalld", "NetworkManager", "NetworkManager-wait-online", "frr", "ssh", "systemd-resolved"} {
		if !slices.Contains(services, service) {
			h.Run("systemctl", "-q", "--root", m.Root, "disable", service)
		}
	}
	key := filepath.Join(l.Dir, "key")
	if _, err := os.Stat(key); err != nil {
		h.Run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
	}
	m.WriteFile("/etc/hosts", "127.0.0.1 localhost guest\n")
	m.WriteFile("/etc/hostname", "guest\n")
	m.WriteFile("/home/cloud-user/.ssh/authorized_keys", readFile(t, key+".pub"))
	m.Boot()
	m.Shell(`useradd -p '*' cloud-user; chown -R cloud-user /home/cloud-user
		echo 'cloud-user ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/cloud-user`)
	return m
}

// built returns the one package in the folder that fits pattern.
func built(t *testing.T, dir, pattern string) string {
	t.Helper()
	found, _ := filepath.Glob(filepath.Join(releaseBin, "..", dir, pattern))
	if len(found) != 1 {
		t.Fatalf("%s has %v for %s", dir, found, pattern)
	}
	return found[0]
}

const ownDeb = "routedlb_*_" + runtime.GOARCH + ".deb"

// runPlaybook has the client configure the racks' LBs over SSH, from vars and an inventory in the role's form.
func runPlaybook(t *testing.T, l *lab.Lab, vars string, args ...string) (string, error) {
	t.Helper()
	inventory := "all:\n  vars: {ansible_user: cloud-user, ansible_become: true}\n  hosts:\n"
	for _, rack := range l.Racks {
		inventory += fmt.Sprintf("    host-%s: {ansible_host: %s, config: %[1]s}\n", rack.LB.Name, rack.IPv4(lab.LBHost))
	}
	l.WriteFile("vars.yaml", vars)
	playbook, _ := filepath.Abs("../packaging/ansible/playbook.yaml")
	return l.Client.Try("", slices.Concat([]string{
		"env", "HOME=" + l.Dir, "ANSIBLE_HOME=" + l.Dir, "LC_ALL=C.UTF-8", "ANSIBLE_PIPELINING=1", "ANSIBLE_HOST_KEY_CHECKING=0", "ANSIBLE_NOCOLOR=1",
		"ANSIBLE_SSH_ARGS=-F none -o ControlMaster=auto -o ControlPersist=20s -o UserKnownHostsFile=/dev/null -o IdentitiesOnly=yes",
		"ansible-playbook", "-i", l.WriteFile("inventory.yaml", inventory), "--private-key", filepath.Join(l.Dir, "key"),
		"-e", "routedlb_package=" + filepath.Dir(built(t, "dist", ownDeb)), playbook,
	}, args)...)
}

func mustRunPlaybook(t *testing.T, l *lab.Lab, vars string, args ...string) string {
	t.Helper()
	out, err := runPlaybook(t, l, vars, args...)
	if err != nil {
		t.Fatal(err)
	}
	return out
}
