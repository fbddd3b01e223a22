package lab

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"github.com/vishvananda/netns"
)

// Host is one network namespace.
type Host struct {
	Name string

	lab       *Lab
	namespace string
	handle    netns.NsHandle
	number    int // of a router's addresses
}

func (l *Lab) newHost(name string) *Host {
	l.T.Helper()
	h := &Host{Name: name, lab: l, namespace: l.prefix + name}
	if out, err := exec.Command("ip", "netns", "add", h.namespace).CombinedOutput(); err != nil {
		l.T.Fatalf("ip netns add: %v: %s; `make tools` installs what the lab needs", err, out)
	}
	var err error
	h.handle, err = netns.GetFromName(h.namespace)
	l.must(err)
	l.T.Cleanup(h.remove)
	// A new namespace inherits some of the machine's settings.
	for _, setting := range []string{"rp_filter", "arp_ignore", "arp_announce"} {
		h.Sysctl("net.ipv4.conf.all."+setting, "0")
		h.Sysctl("net.ipv4.conf.default."+setting, "0")
	}
	h.Sysctl("net.ipv6.conf.default.accept_dad", "0")
	h.IP("link set lo up")
	return h
}

// remove also ends the daemons that our processes left in the namespace.
func (h *Host) remove() {
	for _, pid := range h.PIDs("") {
		_ = syscall.Kill(pid, syscall.SIGKILL) // it may have ended
	}
	_ = netns.DeleteNamed(h.namespace) // else it goes with the sandbox
	h.handle.Close()
}

// PIDs returns the host's live processes with the given name, or all for "".
func (h *Host) PIDs(name string) []int {
	var ours, theirs syscall.Stat_t
	h.lab.must(syscall.Fstat(int(h.handle), &ours))
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	var pids []int
	for _, dir := range dirs {
		pid, _ := strconv.Atoi(filepath.Base(dir))
		if pid == os.Getpid() || syscall.Stat(dir+"/ns/net", &theirs) != nil || theirs.Ino != ours.Ino {
			continue
		}
		if comm, _ := os.ReadFile(dir + "/comm"); name == "" || strings.TrimSpace(string(comm)) == name {
			pids = append(pids, pid)
		}
	}
	return pids
}

// Do calls f in the host's namespace. Sockets and processes that f makes stay there.
func (h *Host) Do(f func() error) error {
	runtime.LockOSThread()
	home, err := netns.Get()
	if err == nil {
		defer home.Close()
		err = netns.Set(h.handle)
	}
	if err != nil {
		runtime.UnlockOSThread()
		return fmt.Errorf("enter %s: %w", h.Name, err)
	}
	defer func() {
		// A thread that cannot go home stays locked, and ends with its goroutine.
		if netns.Set(home) == nil {
			runtime.UnlockOSThread()
		}
	}()
	return f()
}

// Dial connects from the host. address must hold an IP address.
func (h *Host) Dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = h.Do(func() error {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Listen opens a TCP port on the host until the lab ends.
func (h *Host) Listen(address string) (listener net.Listener) {
	h.lab.T.Helper()
	h.lab.must(h.Do(func() (err error) {
		listener, err = net.Listen("tcp", address)
		return err
	}))
	h.lab.T.Cleanup(func() { listener.Close() })
	return listener
}

// Try runs a command on the host, and returns all that it printed.
func (h *Host) Try(stdin string, command ...string) (string, error) {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stdin = strings.NewReader(stdin)
	var out []byte
	err := h.Do(func() (err error) {
		out, err = cmd.CombinedOutput()
		return err
	})
	if err != nil {
		err = fmt.Errorf("%s on %s: %w: %s", strings.Join(command, " "), h.Name, err, out)
	}
	return string(out), err
}

// Run is Try for a command that must succeed.
func (h *Host) Run(command ...string) string {
	h.lab.T.Helper()
	out, err := h.Try("", command...)
	h.lab.must(err)
	return out
}

// IP runs ip(8) commands.
func (h *Host) IP(commands ...string) {
	h.lab.T.Helper()
	_, err := h.Try(strings.Join(commands, "\n")+"\n", "ip", "-batch", "-")
	h.lab.must(err)
}

// Firewall adds nftables rules.
func (h *Host) Firewall(rules string) {
	h.lab.T.Helper()
	_, err := h.Try(rules+"\n", "nft", "-f", "-")
	h.lab.must(err)
}

// Counted returns the packets of the firewall's first counter.
func (h *Host) Counted() (packets int) {
	h.lab.T.Helper()
	_, rest, _ := strings.Cut(h.Run("nft", "list", "ruleset"), "counter packets ")
	_, err := fmt.Sscan(rest, &packets)
	h.lab.must(err)
	return packets
}

// Sysctl sets one of the namespace's own settings, whose names start with "net.".
func (h *Host) Sysctl(name, value string) {
	h.lab.T.Helper()
	h.lab.must(h.Do(func() error { return os.WriteFile(netSysctl(name), []byte(value), 0o644) }))
}

// ReadSysctl returns one of the namespace's own settings.
func (h *Host) ReadSysctl(name string) string {
	h.lab.T.Helper()
	var value []byte
	h.lab.must(h.Do(func() (err error) {
		value, err = os.ReadFile(netSysctl(name))
		return err
	}))
	return strings.TrimSpace(string(value))
}

func netSysctl(name string) string {
	return "/proc/sys/net/" + strings.ReplaceAll(strings.TrimPrefix(name, "net."), ".", "/")
}
