package config

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
)

func TestWhichNodesBecomeBackends(t *testing.T) {
	file := load(t, "kubeconfig: k\naddress: 192.168.11.2\n"+single+"    backend_nodes: {selector: 'role in (a, b)', networks: 192.168.0.0/16}\n", Options{})
	var cluster []KubernetesNode
	for _, line := range []string{
		"plain a 192.168.11.20", "other-role c 192.168.11.21", "second-address b 10.0.0.1 fd00::1 192.168.11.22", "outside a 10.0.0.2", "no-address a",
		"listed a 192.168.11.10", "m0 a 192.168.11.23", "vip a 192.168.100.240", "ourselves a 192.168.11.2", strings.Repeat("x", 200) + " a 192.168.11.24",
	} {
		words := strings.Fields(line)
		node := KubernetesNode{Name: words[0], Labels: map[string]string{"role": words[1]}}
		for _, address := range words[2:] {
			node.Addresses = append(node.Addresses, netip.MustParseAddr(address))
		}
		cluster = append(cluster, node)
	}
	joined, used := file.WithNodes(file.Nodes[0], cluster)
	var got []string
	for _, b := range joined.Services[0].Backends {
		got = append(got, fmt.Sprint(b.Name, "=", b.Address.Addr()))
	}
	const want = "m0=192.168.11.10 plain=192.168.11.20 second-address=192.168.11.22 m0-192.168.11.23=192.168.11.23 node-192.168.11.24=192.168.11.24"
	if strings.Join(got, " ") != want || len(used) != 5 || len(file.Nodes[0].Services[0].Backends) != 1 {
		t.Errorf("got %v from %d Nodes", got, len(used))
	}
}
