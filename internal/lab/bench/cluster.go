package main

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/routedlb/routedlb/internal/lab"
)

// controller is a KVM host in a lab of its own.
type controller struct {
	*bench
	host      *lab.Hypervisor
	openShift *lab.OpenShift
	deb       string
}

func (b *bench) newController() *controller {
	bin, _ := filepath.Abs(b.bin + "/lab")
	debs, _ := filepath.Glob(bin + "/routedlb_*_amd64.deb")
	if len(debs) != 1 {
		b.T.Fatalf("%s has no deb of the agent; run `make bench-cluster`", bin)
	}
	l := lab.New(b.T)
	c := &controller{b, l.NewKVMHost(), l.NewOpenShift(bin), debs[0]}
	c.openShift.Equip(c.host)
	c.openShift.ServeNodeImage()
	c.host.ResolveBy(netip.MustParseAddr("192.168.11.1"))
	return c
}

// timed returns what a command used, together with the programs that it waited for.
func (c *controller) timed(command ...string) (out []byte, wall time.Duration, used *syscall.Rusage) {
	line := c.host.Command(command...)
	cmd, start := exec.Command(line[0], line[1:]...), time.Now()
	out, err := cmd.Output()
	if err != nil {
		c.T.Fatalf("%v: %v: %s", command, err, out)
	}
	return out, time.Since(start), cmd.ProcessState.SysUsage().(*syscall.Rusage)
}

func (c *controller) program() string { return filepath.Join(filepath.Dir(c.deb), "lbcluster") }

// plan is timed with every machine defined, beside virsh reading the same definitions.
func (b *bench) plan() {
	c := b.newController()
	c.openShift.WriteFile("fail-manifests", "")
	var medians []float64
	for _, nodes := range []int{10, 55, 100} {
		c.host.WriteFile("cluster.yaml", lab.ClusterFile(3, 3, nodes-3, 0, c.deb))
		// The apply only stores the state.
		c.host.Shell(fmt.Sprintf(`rm -rf out; ! %q apply; %[1]q render --out out; for file in out/domains/*; do echo define $file; done | virsh -q`, c.program()))
		reading := "dumpxml --inactive " + strings.Join(strings.Fields(c.host.Shell("virsh list --all --name")), "; dumpxml --inactive ")
		var ours, theirs samples
		for range 4 * b.rounds {
			_, wall, _ := c.timed(c.program(), "plan")
			ours.addTime(wall)
			_, wall, _ = c.timed("virsh", "-c", c.host.URI(), reading)
			theirs.addTime(wall)
		}
		b.table.add(fmt.Sprintf("plan, %d nodes (ms)", nodes), "lbcluster", ours)
		b.table.add(fmt.Sprintf("plan, %d nodes (ms)", nodes), "virsh dumpxml", theirs)
		medians = append(medians, ours.median())
		c.timed(c.program(), "destroy", "--yes")
	}
	first, second := (medians[1]-medians[0])/45, (medians[2]-medians[1])/45
	b.table.judge("plan grows linearly", second < 1.5*first, "%.2f ms a node from 10 to 55, and %.2f from 55 to 100", first, second)
}

func (b *bench) apply() {
	c := b.newController()
	c.openShift.StartKubernetes()
	c.host.WriteFile("cluster.yaml", lab.ClusterFile(3, 3, 2, 0, c.deb))
	out, wall, used := c.timed(c.program(), "apply", "-o", "json")
	var result struct {
		Phases []struct {
			Name    string
			Seconds float64
		}
	}
	if err := json.Unmarshal(out, &result); err != nil {
		b.T.Fatalf("%v", err)
	}
	var unaided float64
	for _, phase := range result.Phases {
		b.table.add("apply, "+phase.Name+" (s)", "lbcluster", samples{phase.Seconds})
		if slices.Contains([]string{"ignition", "images", "networks", "nodes"}, phase.Name) {
			unaided += phase.Seconds
		}
	}
	processor := time.Duration(used.Utime.Nano() + used.Stime.Nano()).Seconds()
	b.table.add("apply, in all (s)", "lbcluster", samples{wall.Seconds()})
	b.table.add("apply, phases that wait for no guest (% of it)", "lbcluster", samples{100 * unaided / wall.Seconds()})
	b.table.add("apply, processor time (s)", "lbcluster", samples{processor})
	b.table.add("apply, processor time (% of it)", "lbcluster", samples{100 * processor / wall.Seconds()})
	c.timed(c.program(), "destroy", "--yes")
}
