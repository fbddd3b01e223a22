package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/routedlb/routedlb/internal/lab"
)

const sitePassword = "007"

// site is two racks behind the lab's router, each with a libvirt that lbcluster reaches over SSH or TCP, and whose files it cannot see.
type site struct {
	*kvm
	hosts      []*lab.Hypervisor
	file       string
	footprints []string
}

func newSite(t *testing.T) *site {
	l := lab.New(t, 11, 12)
	s := &site{kvm: equip(t, l, l.Client.StartLibvirt())}
	s.host.StopLibvirt()
	s.host.WriteFile("bgp password", sitePassword+"\r\n")
	s.file = s.clusterFile(2, 3, 0, 0)
	for _, rack := range l.Racks {
		rack.Nodes.IP("link set eth0 down")
		rack.LB.IP("address flush dev eth0", "link add br0 up type bridge", "link set eth0 master br0",
			fmt.Sprintf("address add %s/24 dev br0", rack.IPv4(200)), fmt.Sprint("route add default via ", rack.IPv4(1)))
		host := rack.LB.StartLibvirt()
		s.hosts, s.footprints = append(s.hosts, host), append(s.footprints, host.Footprint())
		subnet := fmt.Sprint(rack.IPv4(0), "/24")
		s.file = edit(t, s.file, subnet, fmt.Sprintf(`%s, libvirt_uri: "qemu+tcp://%s/system", bridge: br0, router: {ip: %s, asn: 64999, password_file: bgp password}`,
			subnet, rack.IPv4(200), rack.IPv4(1)))
	}
	s.file = edit(t, s.file, "qemu+tcp://192.168.11.200", "qemu+ssh://root@first")
	s.host.Shell(`for key in login host; do ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/lab-$key; done; cp /etc/ssh/lab-* ` + l.Dir + `
		echo "192.168.11.200 $(cat /etc/ssh/lab-host.pub)" > /etc/ssh/ssh_known_hosts
		printf 'Host first\nHostName 192.168.11.200\nIdentityFile /etc/ssh/lab-login\nUserKnownHostsFile /dev/null\n' > /etc/ssh/ssh_config`)
	s.hosts[0].Shell(fmt.Sprintf(`mkdir -p /run/sshd; usermod -p '*' root
		$(command -v sshd) -f /dev/null -h %s/lab-host -o AuthorizedKeysFile=%[1]s/lab-login.pub -o StrictModes=no -o PidFile=none`, l.Dir))
	s.footprints[0] = s.hosts[0].Footprint()
	return s
}

func (s *site) destroy() {
	s.t.Helper()
	s.ok("destroy", "--yes")
	for i, host := range s.hosts {
		if after := host.Footprint(); after != s.footprints[i] {
			s.t.Errorf("%s has:\n%s\nand had:\n%s", host.Name, after, s.footprints[i])
		}
	}
}

// TestClusterOnTwoLibvirtHosts, of `make test-full`, goes on to install one.
func TestDomainsOnTheirOwnLibvirtHosts(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.host.WriteFile("cluster.yaml", edit(t, blank(t, s.file), "br0", "br9"))
	contains(t, s.fails("apply"), "qemu+ssh://root@first/system has no bridge br9", "nothing has changed")
	s.host.WriteFile("cluster.yaml", edit(t, blank(t, s.file), "@first", "@first:23"))
	contains(t, s.fails("plan"), "port 23: Connection refused")
	s.host.WriteFile("cluster.yaml", blank(t, s.file))
	contains(t, s.ok("plan"), "ocp-loadbalancer-01  qemu+tcp://192.168.12.200/system")
	s.kill(s.until("waiting for them to boot", "apply"))
	for i, host := range s.hosts {
		if got := host.Shell("virsh list --name; virsh net-list --all --name; ip -br link show master br0 | wc -l"); strings.Join(strings.Fields(got), " ") != fmt.Sprintf("ocp-loadbalancer-%02d 2", i) {
			t.Errorf("%s has %q", host.Name, got)
		}
	}
	if rules := s.Client.Run("nft", "list", "ruleset"); rules != "" || s.Client.PIDs("lbcluster") != nil {
		t.Errorf("this machine routes: %s", rules)
	}

	t.Log("a host may get another URI, and no machine moves to another host")
	s.host.WriteFile("cluster.yaml", edit(t, blank(t, s.file), "tcp://192.168.12.200", "tcp://192.168.11.200"))
	contains(t, s.fails("apply"), "does not have loadbalancer-01")
	s.host.WriteFile("cluster.yaml", edit(t, blank(t, s.file), "ssh://root@first", "tcp://192.168.11.200"))
	s.kill(s.until("[4/8]", "apply"))
	if got := s.hosts[0].Shell("virsh list --name; ls /var/lib/libvirt/images/*/*base* | wc -l"); strings.Join(strings.Fields(got), " ") != "ocp-loadbalancer-00 1" {
		t.Errorf("got %q", got)
	}

	t.Log("a host that is down is named, and nothing is forgotten")
	s.hosts[1].StopLibvirt()
	contains(t, s.fails("status"), "cannot reach libvirt at qemu+tcp://192.168.12.200/system")
	contains(t, s.fails("destroy", "--yes"), "cannot reach libvirt at qemu+tcp://192.168.12.200/system")
	s.hosts[1].RestartLibvirt()
	s.destroy()
}
