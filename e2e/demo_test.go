package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/routedlb/routedlb/internal/lab"
)

// The demo makes a sandbox of its own, inside the tests'.
func demoCommand() []string {
	return []string{"env", "-C", "..", "-u", "ROUTEDLB_LAB_STAGE", filepath.Join(releaseBin, "demo"), "-bin", releaseBin}
}

func TestDemo(t *testing.T) {
	t.Parallel()
	result := lab.Execute(t, demoCommand()...)
	contains(t, result.Stdout, "nexthop via 192.168.13.2", "of which 0 failed", "through lb2   0", "connection refused on :1936", "The lab is gone")
	if result.Code != 0 {
		t.Errorf("%+v", result)
	}
}

func TestDemoCleansUpAtCtrlC(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	demo := l.Client.Start(nil, append(demoCommand(), "-router", "bird")...)
	l.Await("the agents", func() error { return expect(strings.Contains(demo.Output(), "Traffic spreads"), "not yet") })
	// Everything that the demo started descends from the first process of its PID namespace.
	first := strings.TrimSpace(lab.Execute(t, "pgrep", "-P", fmt.Sprint(demo.PID())).Stdout)
	namespace, err := os.Readlink("/proc/" + first + "/ns/pid")
	if err != nil {
		t.Fatal(err)
	}
	members := func() int {
		return strings.Count(lab.Execute(t, "sh", "-c", "readlink /proc/[0-9]*/ns/pid").Stdout, namespace)
	}
	if n := members(); n < 10 {
		t.Fatalf("the demo has only %d processes", n)
	}
	demo.Signal(syscall.SIGINT)
	if code := demo.Wait(); code != 130 || members() != 0 {
		t.Errorf("exit code %d, and %d processes remain", code, members())
	}
}
