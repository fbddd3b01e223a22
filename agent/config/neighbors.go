package config

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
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
	seen := map[netip.Addr]bool{}
	for i := range n.Neighbors {
		nb, in := &n.Neighbors[i], m.neighbor(i)
		switch linkLocal := nb.IP.Is6() && nb.IP.IsLinkLocalUnicast(); {
		case !nb.IP.IsValid():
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
		if hop := nb.NextHopIPv6; hop.IsValid() && (!hop.Is6() || !routable(hop)) {
			in.fail(&nb.NextHopIPv6, "next_hop_ipv6: %q is not a routable IPv6 address; give this node's", hop)
		}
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
