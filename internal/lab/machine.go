package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/routedlb/routedlb/agent/api"
)

// Machine is a whole system, with systemd as its first process, on a host's
// network. It writes to a layer in memory over a root that it never changes.
type Machine struct {
	*Host
	// Root is the machine's disk as it is seen from outside.
	Root string

	cgroup    string
	container *Process
	init      int
}

// NewMachine lays a machine over the root folder base, and does not boot it.
func (h *Host) NewMachine(base string) *Machine {
	l := h.lab
	l.T.Helper()
	dir := filepath.Join(l.Dir, h.Name+"-machine")
	m := &Machine{Host: h, Root: filepath.Join(dir, "root"), cgroup: l.NewCgroup()}
	for _, name := range []string{"root", "upper", "work"} {
		l.must(os.MkdirAll(filepath.Join(dir, name), 0o755))
	}
	if err := syscall.Mount("overlay", m.Root, "overlay", 0, fmt.Sprintf("lowerdir=%s,upperdir=%s/upper,workdir=%[2]s/work", base, dir)); err != nil {
		l.T.Fatalf("lay a machine over %s: %v; `make tools` builds that root", base, err)
	}
	l.T.Cleanup(func() { _ = syscall.Unmount(m.Root, syscall.MNT_DETACH) }) // else it goes with the sandbox
	return m
}

// NewCgroup returns a cgroup that is emptied and removed when the lab ends.
func (l *Lab) NewCgroup() string {
	l.T.Helper()
	mount, err := os.MkdirTemp(l.Dir, "cgroup-")
	l.must(errors.Join(err, syscall.Mount("none", mount, "cgroup2", 0, "")))
	l.T.Cleanup(func() { _ = syscall.Unmount(mount, syscall.MNT_DETACH) }) // else it goes with the sandbox
	group, err := os.MkdirTemp(mount, "routedlb-lab-")
	l.must(err)
	l.T.Cleanup(func() { l.Await("the cgroup to empty", func() error { return removeCgroups(group) }) })
	return group
}

func removeCgroups(top string) error {
	var dirs []string
	err := filepath.WalkDir(top, func(path string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return nil
	})
	for _, dir := range slices.Backward(dirs) {
		pids, _ := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
		for word := range strings.FieldsSeq(string(pids)) {
			if pid, _ := strconv.Atoi(word); pid > 1 {
				_ = syscall.Kill(pid, syscall.SIGKILL) // it may have ended
			}
		}
		err = os.Remove(dir)
	}
	return err
}

// Boot returns once systemd has finished starting.
func (m *Machine) Boot() {
	l := m.lab
	l.T.Helper()
	group, err := os.MkdirTemp(m.cgroup, "boot-")
	l.must(err)
	m.container = m.Start([]string{"SYSTEMD_NSPAWN_LOCK=0", "SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1"}, "sh", "-c",
		`echo $$ > "$0/cgroup.procs" && exec unshare -C -m -p -f --kill-child --mount-proc sh -c 'mount -t cgroup2 none /sys/fs/cgroup && exec "$@"' sh "$@"`, group,
		"systemd-nspawn", "--boot", "--quiet", "--directory", m.Root, "--machine", m.Name, "--register=no", "--keep-unit",
		"--console=passive", "--link-journal=no", "--resolv-conf=off", "--timezone=off", "--capability=CAP_NET_ADMIN",
		"--network-namespace-path", "/run/netns/"+m.namespace, "systemd.show_status=0")
	l.Await(m.Name+" to boot", func() error {
		if m.container.Exited() {
			l.T.Fatalf("%s did not boot", m.Name)
		}
		m.init = onlyChild(onlyChild(m.container.PID()))
		if name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", m.init)); string(name) != "systemd\n" {
			return errors.New("systemd does not run yet")
		}
		if state, _ := m.TryShell("systemctl is-system-running"); state != "running" && state != "degraded" {
			return errors.New(state)
		}
		return nil
	})
	// As on a real machine. These are the host's own namespace's.
	m.Shell("mount --bind /proc/sys/net /proc/sys/net; mount -o remount,bind,rw /proc/sys/net")
	l.T.Cleanup(func() {
		if l.T.Failed() && !m.container.Exited() {
			journal, _ := m.TryShell("journalctl -n 40 --no-hostname -o short-precise -u 'routedlb*'")
			l.T.Logf("the journal of %s:\n%s", m.Name, journal)
			m.container.Kill()
		}
	})
}

func onlyChild(pid int) int {
	children, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", pid))
	child, _ := strconv.Atoi(strings.TrimSpace(string(children)))
	return child
}

// PowerOff shuts the machine down in order.
func (m *Machine) PowerOff() {
	m.lab.T.Helper()
	const powerOff = syscall.Signal(34 + 4) // SIGRTMIN+4
	m.lab.must(syscall.Kill(m.init, powerOff))
	m.container.Wait()
}

// TryShell runs a script as root inside the machine, and returns all that it printed.
func (m *Machine) TryShell(script string) (string, error) {
	cmd := exec.Command("nsenter", "--target", fmt.Sprint(m.init), "--all", "--root", "--wd", "sh", "-ec", script)
	cmd.Env = []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin", "LANG=C.UTF-8", "DEBIAN_FRONTEND=noninteractive"}
	out, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s on %s: %w: %s", script, m.Name, err, out)
	}
	return strings.TrimSpace(string(out)), err
}

// Shell is TryShell for a script that must succeed.
func (m *Machine) Shell(script string) string {
	m.lab.T.Helper()
	out, err := m.TryShell(script)
	m.lab.must(err)
	return out
}

// WriteFile keeps the owner and mode of a file that exists.
func (m *Machine) WriteFile(path, text string) {
	m.lab.T.Helper()
	path = filepath.Join(m.Root, path)
	m.lab.must(errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o755)))
}

// Agent is the one that the machine's package runs, until the next boot.
func (m *Machine) Agent() *Agent {
	return &Agent{Host: m.Host, RunDir: fmt.Sprintf("/proc/%d/root%s", m.init, api.DefaultRunDir)}
}
