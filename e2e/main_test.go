// Package e2e tests the built programs from outside, against real routers,
// HAProxy and the kernel. It needs root, and runs inside the lab's sandbox.
package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/routedlb/routedlb/internal/lab"
)

// binVariable names a folder that holds release/ and race/ builds of the programs.
const binVariable = "ROUTEDLB_E2E_BIN"

// raceBin is what most tests run. releaseBin is the static build that users get.
var raceBin, releaseBin string

func TestMain(m *testing.M) { os.Exit(run(m)) }

func run(m *testing.M) int {
	if os.Getenv(binVariable) == "" {
		dir, err := os.MkdirTemp("", "routedlb-e2e-")
		if err == nil {
			defer os.RemoveAll(dir)
			err = build(dir)
		}
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			return 1
		}
	}
	return lab.Sandbox(nil, func() int {
		raceBin, releaseBin = filepath.Join(os.Getenv(binVariable), "race"), filepath.Join(os.Getenv(binVariable), "release")
		// The race detector otherwise adds a second to every exit.
		os.Setenv("GORACE", "atexit_sleep_ms=0")
		return m.Run()
	})
}

func build(dir string) error {
	if out, err := exec.Command("make", "-C", "..", "e2e-programs", "E2E_BIN="+dir).CombinedOutput(); err != nil {
		return fmt.Errorf("build the programs: %w\n%s", err, out)
	}
	return os.Setenv(binVariable, dir)
}
