package config

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/routedlb/routedlb/internal/yamlin"
)

// maxPasswordLength is the kernel's limit on a TCP MD5 key.
const maxPasswordLength = 80

func (m *member) neighbor(i int) scope {
	return scope{m, fmt.Sprintf("neighbor %d: ", i+1), &m.node.Neighbors[i]}
}

func (m *member) checkNeighbors() {
	n := m.node
	if n.Routed() && n.ASN == 0 && !m.Failed(&n.ASN) {
		m.top().fail(&n.Neighbors, `bgp_asn is missing, and bgp_neighbors needs it; add it, as in "bgp_asn: 64998"`)
	}
	seen, interfaces := map[netip.Addr]bool{}, map[string]bool{}
	for i := range n.Neighbors {
		nb, in := &n.Neighbors[i], m.neighbor(i)
		switch linkLocal := nb.IP.Is6() && nb.IP.IsLinkLocalUnicast(); {
		case !nb.IP.IsValid():
			m.checkUnnumbered(nb, in, interfaces)
		case nb.Interface != "":
			in.fail(&nb.Interface, "ip and interface are both given; keep ip, or for an unnumbered neighbor, interface")
		case linkLocal && nb.IP.Zone() == "":
			in.fail(&nb.IP, "ip: %[1]s is link-local; add its interface, as in %[1]s%%eth0", nb.IP)
		case !linkLocal && !routable(nb.IP) && !nb.IP.IsLoopback(), nb.IP == n.Address:
			in.fail(&nb.IP, "ip: %q cannot be a router; give the router's own address", nb.IP)
		case seen[nb.IP]:
			in.fail(&nb.IP, "ip: %q is listed twice; remove one", nb.IP)
		}
		seen[nb.IP] = true
		if nb.Password != "" && nb.PasswordFile != "" {
			in.fail(&nb.PasswordFile, "password and password_file are both given; keep one")
		} else if problem := passwordProblem(nb.Password); problem != "" {
			in.fail(&nb.Password, "password %s", problem)
		}
		if m.blank(&nb.Password, nb.Password == "") && nb.PasswordFile == "" {
			in.warn(&nb.Password, "password has no value, so the session is not signed; fill it in, or remove the key")
		}
		m.checkSession(nb, in)
		if hop := nb.NextHopIPv6; hop.IsValid() && (!hop.Is6() || !routable(hop)) {
			in.fail(&nb.NextHopIPv6, "next_hop_ipv6: %q is not a routable IPv6 address; give this node's", hop)
		}
	}
}

var interfaceName = regexp.MustCompile(`^[!-~]{1,15}$`)

func (m *member) checkUnnumbered(nb *Neighbor, in scope, seen map[string]bool) {
	switch {
	case m.Failed(nb):
	case nb.Interface == "":
		in.fail(nb, `ip is missing; add it, as in "ip: 192.168.11.1", or name the interface of an unnumbered neighbor`)
	case !interfaceName.MatchString(nb.Interface):
		in.fail(&nb.Interface, "interface: %s cannot name an interface; see `ip link`", yamlin.Quote(nb.Interface))
	case seen[nb.Interface]:
		in.fail(&nb.Interface, "interface: %s is listed twice; remove one", nb.Interface)
	case nb.Multihop > 1 || nb.Source.IsValid():
		in.fail(&nb.Interface, "an unnumbered neighbor is on the link; remove multihop and source_address")
	}
	seen[nb.Interface] = true
}

func (m *member) checkSession(nb *Neighbor, in scope) {
	if nb.Source.IsValid() && nb.IP.IsValid() && nb.Source.Is4() != nb.IP.Is4() {
		in.fail(&nb.Source, "source_address and ip are of different families; give an address of the router's")
	}
	if nb.Keepalive > nb.HoldTime/2 && !m.Failed(&nb.HoldTime) {
		in.fail(&nb.Keepalive, "keepalive_interval is over half of hold_time (%s), so one late message would end the session; lower it", nb.HoldTime)
	}
	if nb.Multihop > 1 {
		if nb.BFD.Enabled && m.given(&nb.BFD) {
			in.warn(&nb.BFD, "bfd works over one hop only, and is off with multihop; remove it")
		}
		nb.BFD.Enabled = false
	}
}

func passwordProblem(password Secret) string {
	switch {
	case len(password) > maxPasswordLength:
		return fmt.Sprintf("is longer than the %d bytes that TCP MD5 allows; shorten it, here and on the router", maxPasswordLength)
	case strings.ContainsAny(string(password), "\r\n\x00"):
		return "holds a line break or a NUL; write it on one line, as UTF-8"
	}
	return ""
}

// readPasswords fills in the passwords that stand in files, which are relative to the LB file.
func (m *member) readPasswords(configPath string, options Options) {
	read := options.ReadFile
	if read == nil {
		read = func(path string) ([]byte, error) { return readAtMost(path, 4096) }
	}
	for i := range m.node.Neighbors {
		nb, in := &m.node.Neighbors[i], m.neighbor(i)
		if nb.PasswordFile == "" || nb.Password != "" {
			continue
		}
		path := nb.PasswordFile
		if !filepath.IsAbs(path) {
			path = filepath.Join(filepath.Dir(configPath), path)
		}
		data, err := read(path)
		nb.Password = Secret(strings.TrimRight(strings.TrimPrefix(string(data), "\uFEFF"), "\r\n"))
		switch problem := passwordProblem(nb.Password); {
		case err != nil:
			// Away from the node, the file need not exist.
			in.note(&nb.PasswordFile, options.Machine == nil, "password_file: %q %s", path, describeReadError(err))
		case nb.Password == "":
			in.fail(&nb.PasswordFile, "password_file: %q is empty; put the password in it", path)
		case problem != "":
			in.fail(&nb.PasswordFile, "password_file: %q %s", path, problem)
		}
	}
}
