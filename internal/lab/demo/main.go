// Demo shows routedlb at work in the lab. Run it with `make demo`.
package main

import (
	"flag"
	"fmt"
	"os"

	"github.com/routedlb/routedlb/internal/lab"
)

// interrupted is how the sandbox says that the user ended it.
const interrupted = 130

func main() {
	router := flag.String("router", "frr", "the router: frr or bird")
	keep := flag.Bool("keep", false, "leave the lab running until Ctrl-C")
	bin := flag.String("bin", "bin", "the folder that holds lbagent and lbctl")
	flag.Parse()
	kind := lab.RouterKind(*router)
	if kind != lab.FRR && kind != lab.BIRD {
		fmt.Fprintln(os.Stderr, "demo: the router must be frr or bird")
		os.Exit(2)
	}
	outermost := !lab.Inside()
	code := lab.Sandbox(func(pid int) {
		if *keep {
			writeEnterScript(pid)
		}
	}, func() int {
		lab.ExitOnInterrupt(interrupted)
		return lab.RunProgram(func(p *lab.Program) { show(p, kind, *bin, *keep) })
	})
	if outermost {
		if *keep {
			os.Remove(enterScript)
		}
		fmt.Println("\nThe lab is gone, with all its processes, interfaces and files.")
	}
	if code == interrupted && *keep {
		code = 0
	}
	os.Exit(code)
}

const enterScript = "bin/lab/enter"

func writeEnterScript(pid int) {
	script := fmt.Sprintf(`#!/bin/sh
# Runs a command, or a shell, on a host of the running demo.
host=${1:?name a host: client, router, lb1 to lb3, or nodes1 to nodes3}; shift
[ $# -gt 0 ] || set -- sh
exec nsenter --target %d --net --mount --pid --wd ip netns exec "$host" "$@"
`, pid)
	if err := os.WriteFile(enterScript, []byte(script), 0o755); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
	}
}
