// Demo-cluster shows lbcluster at work on real libvirt and QEMU. Run it with `make demo-cluster`.
package main

import (
	"flag"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/routedlb/routedlb/internal/lab"
)

func main() {
	bin := flag.String("bin", "bin/lab", "the folder that holds lbcluster, the stand-ins, and the agent's deb")
	domains := flag.Int("domains", 3, "the number of failure domains: 1 or 3")
	shell := flag.Bool("shell", false, "build nothing, and run a shell on the lab's KVM host")
	flag.Parse()
	os.Exit(lab.Sandbox(nil, func() int {
		lab.ExitOnInterrupt(130)
		return lab.RunProgram(func(p *lab.Program) { show(p, *bin, *domains, *shell) })
	}))
}

func show(p *lab.Program, bin string, domains int, shell bool) {
	bin, _ = filepath.Abs(bin)
	debs, _ := filepath.Glob(bin + "/routedlb_*_amd64.deb")
	if len(debs) != 1 {
		p.Fatalf("%s has no deb of the agent; run `make demo-cluster`", bin)
	}
	fmt.Println("libvirt, QEMU, Ignition and Kubernetes are real here. The installer, the machine-config server and the images are stand-ins.")
	l := lab.New(p)
	host, openShift := l.NewKVMHost(), l.NewOpenShift(bin)
	openShift.Equip(host)
	if shell && domains == 1 {
		openShift.PlayOperators(netip.MustParseAddr("192.168.11.20"))
	} else if shell {
		// Three load balancers beside an emulated etcd are too much for two cores.
		openShift.PlayOperators()
	}
	openShift.ServeNodeImage()
	openShift.StartKubernetes()
	host.ResolveBy(netip.MustParseAddr("192.168.11.1"))
	host.WriteFile("cluster.yaml", lab.ClusterFile(domains, domains, 1, 0, debs[0]))
	before := host.Footprint()

	run := func(script string) {
		fmt.Printf("\n$ %s\n", script)
		line := host.Command("PATH="+bin+":"+os.Getenv("PATH"), "HOME="+host.Dir, "sh", "-ec", script)
		cmd := exec.Command(line[0], line[1:]...)
		if cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr; cmd.Run() != nil {
			p.Fatalf("that failed")
		}
	}
	if shell {
		run("bash --norc || true   # try lbcluster, virsh and kubectl; all of it goes when this shell ends")
		return
	}
	const nodes = "kubectl --kubeconfig ocp.cluster/install/auth/kubeconfig get nodes"
	for _, script := range []string{"lbcluster plan", "lbcluster apply", "lbcluster status", nodes} {
		run(script)
	}
	if domains > 1 {
		routes := host.WatchRoutes()
		run("virsh destroy ocp-loadbalancer-00   # pull its plug")
		routes.AwaitNextHops(netip.MustParseAddr("192.168.100.240"), netip.MustParseAddr("192.168.12.2"), netip.MustParseAddr("192.168.13.2"))
		run("lbcluster status || true")
		run(nodes)
	}
	run("lbcluster destroy --yes")
	if after := host.Footprint(); after != before {
		p.Fatalf("the host has:\n%s\nand had:\n%s", after, before)
	}
	fmt.Println("\nlibvirt, the routes and the firewall are as before.")
}
