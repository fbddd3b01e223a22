package lab

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Hypervisor is a host with a libvirt of its own. What runs through it sees
// that libvirt's sockets and folders, and a private /etc and /var.
type Hypervisor struct {
	*Host
	// Dir is where commands run.
	Dir string

	private  string
	mounts   *Process
	libvirtd *Process
}

// The addresses of a KVM host's surroundings.
var (
	// Internet is the lab's router, which has no route to any cluster.
	Internet = netip.AddrFrom4([4]byte{192, 168, clientRack, RouterHost})
	kvmHost  = netip.AddrFrom4([4]byte{192, 168, clientRack, 3})
)

// NewKVMHost adds a hypervisor beside the client, which sends it all of 192.168.0.0/16.
func (l *Lab) NewKVMHost() *Hypervisor {
	h := l.newEndHost("kvm", &Rack{Number: clientRack}, 3)
	// Strict, as RHEL has it.
	h.Sysctl("net.ipv4.conf.all.rp_filter", "1")
	h.Sysctl("net.ipv4.conf.default.rp_filter", "1")
	// As without br_netfilter, which would show the firewall the answers that cross a bridge.
	if _, err := os.Stat(netSysctl("net.bridge.bridge-nf-call-iptables")); err == nil {
		h.Sysctl("net.bridge.bridge-nf-call-iptables", "0")
	}
	l.Client.IP(fmt.Sprint("route add 192.168.0.0/16 via ", kvmHost))
	return h.StartLibvirt()
}

const hypervisorMounts = `private=$0
mount -t sysfs sysfs /sys
for top in etc var; do
	mkdir $private/$top $private/$top-work
	mount -t overlay overlay -o lowerdir=/$top,upperdir=$private/$top,workdir=$private/$top-work /$top
done
for dir in /etc/libvirt /run/libvirt /run/lock /run/systemd /var/lib/libvirt /var/log/libvirt /var/cache/libvirt; do
	mkdir -p $dir $private/libvirt$dir
	mount --bind $private/libvirt$dir $dir
done
# Where root alone may use KVM, libvirt probes QEMU anew at every call.
if [ -e /dev/kvm ]; then install -m 0 /dev/null $private/no-kvm; mount --bind $private/no-kvm /dev/kvm; fi
rm -f /etc/resolv.conf; touch /etc/resolv.conf
for user in libvirt-qemu qemu; do id $user >/dev/null 2>&1 || useradd --system --user-group --no-log-init $user; done
printf 'cgroup_controllers = []\nnamespaces = []\nsecurity_driver = "none"\n' > /etc/libvirt/qemu.conf
printf 'log_filters = "4:*"\nlog_outputs = "4:file:/var/log/libvirt/libvirtd.log"\nauth_unix_rw = "none"\nauth_tcp = "none"\nlisten_tcp = 1\nlisten_tls = 0\n' > /etc/libvirt/libvirtd.conf
exec virtlogd --pid-file /run/libvirt/virtlogd.pid`

// StartLibvirt returns once that answers. QEMU runs unprivileged, as it does by default.
func (h *Host) StartLibvirt() *Hypervisor {
	l := h.lab
	l.T.Helper()
	v := &Hypervisor{Host: h, Dir: filepath.Join(l.Dir, h.Name, "a folder"), private: filepath.Join(l.Dir, h.Name+"-private")}
	l.must(errors.Join(os.MkdirAll(v.Dir, 0o700), os.MkdirAll(v.private, 0o755)))
	v.mounts = h.Start(nil, "unshare", "--mount", "sh", "-ec", hypervisorMounts, v.private)
	l.Await("virtlogd", func() error { _, err := os.Stat(v.private + "/libvirt/run/libvirt/virtlogd-sock"); return err })
	v.RestartLibvirt()
	return v
}

// RestartLibvirt leaves the guests running.
func (v *Hypervisor) RestartLibvirt() {
	v.lab.T.Helper()
	v.StopLibvirt()
	v.libvirtd = v.Start(nil, v.Command("libvirtd", "--listen", "--pid-file", "/run/libvirt/libvirtd.pid")...)
	v.lab.AwaitUpTo(2*time.Minute, "libvirtd", func() error { _, err := v.Try("", v.Command("virsh", "-c", v.URI(), "version")...); return err })
}

// StopLibvirt kills it.
func (v *Hypervisor) StopLibvirt() {
	if v.libvirtd != nil {
		v.libvirtd.Kill()
	}
}

// Socket is libvirt's, as all of the lab sees it.
func (v *Hypervisor) Socket() string { return v.private + "/libvirt/run/libvirt/libvirt-sock" }

// URI reaches this libvirt from any host.
func (v *Hypervisor) URI() string { return "qemu+unix:///system?socket=" + v.Socket() }

// Command returns a command line that runs command as this host's.
func (v *Hypervisor) Command(command ...string) []string {
	return slices.Concat([]string{
		"nsenter", "--target", fmt.Sprint(v.mounts.PID()), "--mount", "--net", "env", "--chdir", v.Dir, "XDG_CACHE_HOME=" + v.private + "/cache", "LC_ALL=C.UTF-8",
	}, command)
}

// Shell runs a script that must succeed.
func (v *Hypervisor) Shell(script string) string {
	v.lab.T.Helper()
	return strings.TrimSpace(v.Run(v.Command("LIBVIRT_DEFAULT_URI="+v.URI(), "sh", "-ec", script)...))
}

// WriteFile writes a file in Dir.
func (v *Hypervisor) WriteFile(name, text string) {
	v.lab.T.Helper()
	v.lab.must(os.WriteFile(filepath.Join(v.Dir, name), []byte(text), 0o700))
}

// ResolveBy makes server this host's resolver.
func (v *Hypervisor) ResolveBy(server netip.Addr) {
	v.lab.T.Helper()
	v.Shell(fmt.Sprint("echo nameserver ", server, " > /etc/resolv.conf"))
}

// Footprint is all that a cluster could leave on the host.
func (v *Hypervisor) Footprint() string {
	v.lab.T.Helper()
	return v.Shell(`virsh list --all --name; virsh net-list --all --name; virsh pool-list --all --name; find /var/lib/libvirt/images -mindepth 1 2>/dev/null | sort
		ls /sys/class/net; ip -4 route show table all 2>/dev/null; nft -s list ruleset; ss -Hltun | awk '{print $1, $5}' | sort`)
}

// Attach adds a host to one of the hypervisor's bridges, in place of a guest. The gateway is the subnet's first address.
func (v *Hypervisor) Attach(name, bridge string, address netip.Addr) *Host {
	v.lab.T.Helper()
	h, gateway := v.lab.newHost(name), netip.PrefixFrom(address, 24).Masked().Addr().Next()
	h.Sysctl("net.ipv4.conf.all.rp_filter", "1")
	v.IP(fmt.Sprintf("link add to-%s master %s up type veth peer name eth0 netns %s", name, bridge, h.namespace))
	h.IP("link set eth0 up", fmt.Sprintf("address add %s/24 dev eth0", address), fmt.Sprint("route add default via ", gateway))
	return h
}
