// Bench measures lbagent beside the best that can be put together from other
// programs, on one router and one HAProxy build. Run it with `make bench`.
package main

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/routedlb/routedlb/internal/lab"
)

// bench is a lab with a rack for each contender.
type bench struct {
	*lab.Lab
	router *lab.Router
	bin    string
	rounds int
	table  table
}

// The timers that all contenders get, where they have them.
const (
	bfdInterval  = 50 * time.Millisecond
	stallTimeout = 250 * time.Millisecond
)

func main() {
	bin := flag.String("bin", "bin", "the folder that holds lbagent and lbctl")
	rounds := flag.Int("rounds", 5, "how often each contender takes its turn")
	only := flag.String("only", "loader,reaction,scale,idle,death,traffic", "the parts to run")
	flag.Parse()
	os.Exit(lab.Sandbox(nil, func() int {
		lab.ExitOnInterrupt(130)
		return lab.RunProgram(func(p *lab.Program) {
			b := &bench{Lab: lab.New(p, 11, 12, 13, 14), bin: *bin, rounds: *rounds}
			b.router = b.StartRouter(lab.RouterOptions{Kind: lab.BIRD, BFD: bfdInterval})
			b.describeMachine()
			for _, part := range []struct {
				name string
				run  func()
			}{{"loader", b.loader}, {"reaction", b.reaction}, {"scale", b.scale}, {"idle", b.idle}, {"death", b.death}, {"traffic", b.traffic}, {"plan", b.plan}, {"apply", b.apply}} {
				if slices.Contains(strings.Split(*only, ","), part.name) {
					p.Logf("measuring %s", part.name)
					part.run()
				}
			}
			if !b.table.print() {
				fmt.Println("\nA target was missed.")
				os.Exit(1)
			}
		})
	}))
}

func (b *bench) describeMachine() {
	fmt.Printf("%d cores", runtime.NumCPU())
	for _, command := range [][]string{{"haproxy", "-v"}, {"bird", "--version"}, {"bgpd", "--version"}, {"exabgp", "--version"}} {
		out, _ := b.Router.Try("", command...) // not every part needs every peer
		words := strings.Fields(out)
		fmt.Print("; ", strings.Join(words[:min(3, len(words))], " "))
	}
	fmt.Println()
}

// awaitRouterReady waits out BIRD's delay after an error, which is not the next contender's doing.
func (b *bench) awaitRouterReady(rack *lab.Rack) {
	b.Await("BIRD to accept a session", func() error {
		out, err := b.router.Ask(fmt.Sprint("show protocols ", rack.LB.Name))
		if err == nil && !strings.Contains(out, "Active") && !strings.Contains(out, "Connect") {
			err = fmt.Errorf("%s", out)
		}
		return err
	})
}
