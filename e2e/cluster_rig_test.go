package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/routedlb/routedlb/internal/lab"
)

// emulated bounds every wait for guests, which run without KVM.
const emulated = 15 * time.Minute

var gateway = netip.MustParseAddr("192.168.11.1")

// kvm is a host that lbcluster runs on, with the stand-in installer.
type kvm struct {
	*lab.Lab
	t         *testing.T
	host      *lab.Hypervisor
	openShift *lab.OpenShift
	bin       string
	// said is all that lbcluster has printed.
	said string
}

func newKVM(t *testing.T) *kvm {
	l := lab.New(t)
	return equip(t, l, l.NewKVMHost())
}

func equip(t *testing.T, l *lab.Lab, host *lab.Hypervisor) *kvm {
	k := &kvm{Lab: l, t: t, host: host, bin: raceBin, openShift: l.NewOpenShift(releaseBin)}
	k.openShift.Equip(k.host)
	k.host.Shell("qemu-img create -q -f qcow2 blank.qcow2 1M")
	t.Cleanup(func() {
		if log, _ := os.ReadFile(k.path("ocp.cluster/router.log")); t.Failed() && log != nil || bytes.Contains(log, []byte("DATA RACE")) {
			t.Errorf("the router said:\n%s", log[max(len(log)-4000, 0):])
		}
	})
	return k
}

func (k *kvm) path(name string) string { return filepath.Join(k.host.Dir, name) }

func (k *kvm) clusterFile(domains, masters, workers, infra int) string {
	return lab.ClusterFile(domains, masters, workers, infra, built(k.t, "dist", "routedlb_*_amd64.deb"))
}

// blank makes a file's guests boot nothing, for tests of what comes before.
func blank(t *testing.T, file string) string {
	return edit(t, file, lab.Tools("guests/loadbalancer.qcow2"), "blank.qcow2") + "node_image: blank.qcow2\n"
}

func (k *kvm) command(args ...string) []string {
	return k.host.Command(append([]string{filepath.Join(k.bin, "lbcluster")}, args...)...)
}

func (k *kvm) try(stdin string, args ...string) lab.Result {
	k.t.Helper()
	ctx, cancel := context.WithTimeout(k.t.Context(), emulated)
	defer cancel()
	line := k.command(args...)
	cmd := exec.CommandContext(ctx, line[0], line[1:]...)
	var stdout, stderr strings.Builder
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) || strings.Contains(stderr.String(), "DATA RACE") {
		k.t.Fatalf("lbcluster %v: %v: %s", args, err, &stderr)
	}
	k.said += stdout.String() + stderr.String()
	return lab.Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}
}

// ok returns the standard output of an lbcluster that must succeed.
func (k *kvm) ok(args ...string) string {
	k.t.Helper()
	result := k.try("", args...)
	if result.Code != 0 {
		k.t.Fatalf("lbcluster %v: %+v", args, result)
	}
	return result.Stdout
}

// fails returns all that an lbcluster printed which must exit 1.
func (k *kvm) fails(args ...string) string {
	k.t.Helper()
	result := k.try("", args...)
	if result.Code != 1 {
		k.t.Fatalf("lbcluster %v: %+v", args, result)
	}
	return result.Stdout + result.Stderr
}

// until returns an lbcluster that has printed text.
func (k *kvm) until(text string, args ...string) *lab.Process {
	k.t.Helper()
	p := k.host.Start(nil, k.command(args...)...)
	k.AwaitUpTo(emulated, fmt.Sprintf("lbcluster to say %q", text), func() error {
		exited := p.Exited()
		if strings.Contains(p.Output(), text) {
			return nil
		} else if exited {
			k.t.Fatalf("lbcluster %v ended without %q:\n%s", args, text, p.Output())
		}
		return errors.New("it has not")
	})
	return p
}

func (k *kvm) kill(p *lab.Process) {
	p.Kill()
	k.said += p.Output()
}

// makeNetworks applies a blank file as far as that goes, and powers its load balancers off.
func (k *kvm) makeNetworks(name string, args ...string) {
	k.t.Helper()
	k.kill(k.until("waiting for them to boot", append([]string{"apply"}, args...)...))
	k.host.Shell("for guest in $(virsh list --name | grep ^" + name + "-); do virsh destroy $guest; done")
}

func (k *kvm) tellInstaller(flag string) (undo func()) {
	path := k.openShift.WriteFile(flag, "")
	return func() { os.Remove(path) }
}

func (k *kvm) kubectl(args ...string) string {
	k.t.Helper()
	out, err := k.openShift.Kubectl("", args...)
	if err != nil {
		k.t.Fatal(err)
	}
	return out
}

func (k *kvm) leftNothing(before string) {
	k.t.Helper()
	if after := k.host.Footprint(); after != before {
		k.t.Errorf("the host has:\n%s\nand had:\n%s", after, before)
	}
	if _, err := os.Stat(k.path("ocp.cluster")); err == nil {
		k.t.Errorf("the state folder is left: %s", k.host.Shell("find ocp.cluster"))
	}
	for _, name := range []string{"lbcluster", "qemu-system-x86", "installer"} {
		k.Await(name+" to end", func() error { return expect(k.host.PIDs(name) == nil, "it runs") })
	}
}

// cannotReach requires that a connection is not made, while one to open is: the host drops it without a word.
func cannotReach(t *testing.T, from *lab.Host, open string, closed ...string) {
	t.Helper()
	for i, address := range slices.Concat([]string{open}, closed) {
		ctx, cancel := context.WithTimeout(t.Context(), map[bool]time.Duration{true: time.Minute, false: 1500 * time.Millisecond}[i == 0])
		conn, err := from.Dial(ctx, "tcp", address)
		if cancel(); err == nil {
			conn.Close()
		}
		if i == 0 && err != nil || i > 0 && !os.IsTimeout(err) {
			t.Errorf("%s to %s: %v", from.Name, address, err)
		}
	}
}

func fromJSON[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v: %s", err, text)
	}
	return value
}
