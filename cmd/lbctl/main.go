// Lbctl looks at a running lbagent, steers it, and checks LB files.
package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/agent/config"
	"github.com/routedlb/routedlb/internal/cli"
	"github.com/routedlb/routedlb/internal/report"
)

// globals are the flags that every command takes.
type globals struct {
	runDir string
	output cli.Choice
}

func (g *globals) client() *api.Client { return api.NewClient(g.runDir) }
func (g *globals) json() bool          { return g.output.String() == "json" }

// progress keeps out of the way of JSON.
func (g *globals) progress() *report.Progress {
	if g.json() {
		return &report.Progress{Out: os.Stderr}
	}
	return &report.Progress{Out: os.Stdout, Style: report.StyleFor(os.Stdout)}
}

func main() {
	g := &globals{output: cli.Choice{Words: []string{"text", "json"}}}
	root := &cobra.Command{
		Use:   "lbctl",
		Short: "Look at a load balancer, steer it, and check LB files",
		Long: `lbctl looks at the lbagent on this machine, steers it, and checks LB files.

It exits 0 for success or healthy, 1 for failure or unhealthy, 2 for wrong usage.`,
		Example: `  lbctl status
  lbctl validate vars.yaml
  lbctl reload`,
		RunE: func(*cobra.Command, []string) error { return cli.UsageError("name a command, such as status") },
	}
	root.PersistentFlags().StringVar(&g.runDir, "run-dir", api.DefaultRunDir, "the agent's run `folder`")
	root.PersistentFlags().VarP(&g.output, "output", "o", "the form of the report")
	root.AddCommand(statusCommand(g), explainCommand(g), eventsCommand(g), doctorCommand(g), diffCommand(g), applyCommand(g),
		reloadCommand(g), restartCommand(g), drainCommand(g), undrainCommand(g), backendCommand(g),
		validateCommand(g), renderCommand(g), routerConfigCommand(g), importCommand(g), firewallCommand(g), configCommand(g))
	os.Exit(cli.Execute(root))
}

func printProblems(problems config.Problems) {
	for _, p := range problems {
		fmt.Fprintln(os.Stderr, cli.Printable(p.String()))
	}
}
