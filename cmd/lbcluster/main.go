// Lbcluster builds an OpenShift cluster and its routed load balancers on KVM.
//
// TCP MD5, which BGP passwords use, does not work on a Multipath TCP listener.
//
//go:debug multipathtcp=0
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/routedlb/routedlb/agent/config"
	"github.com/routedlb/routedlb/cluster/spec"
	"github.com/routedlb/routedlb/internal/cli"
	"github.com/routedlb/routedlb/internal/report"
)

// globals are the flags that every command takes.
type globals struct {
	file, dir string
	output    cli.Choice
}

func (g *globals) json() bool { return g.output.String() == "json" }

// progress keeps out of the way of JSON.
func (g *globals) progress() *report.Progress {
	if g.json() {
		return &report.Progress{Out: os.Stderr}
	}
	return &report.Progress{Out: os.Stdout, Style: report.StyleFor(os.Stdout)}
}

// load prints the file's warnings, and returns the state folder too.
func (g *globals) load() (c *spec.Cluster, dir string, err error) {
	c, warnings, err := spec.Load(g.file)
	if err != nil {
		return nil, "", err
	}
	printProblems(warnings)
	return c, g.dirOf(c), nil
}

// loadIfAny returns no cluster where --dir is given and there is no file, so that the stored one serves.
func (g *globals) loadIfAny(cmd *cobra.Command) (c *spec.Cluster, dir string, err error) {
	if g.dir != "" && (g.file == "" || !cmd.Flags().Changed("file") && !exists(g.file)) {
		return nil, g.dir, nil
	}
	return g.load()
}

func (g *globals) dirOf(c *spec.Cluster) string {
	if g.dir != "" {
		return g.dir
	}
	// One that exists beside the file is found from any folder.
	here := c.Name + ".cluster"
	if beside := filepath.Join(filepath.Dir(g.file), here); !exists(here) && exists(beside) {
		return beside
	}
	return here
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// stateDir is for commands that work from the state alone, whatever has become of the file.
func (g *globals) stateDir() (string, error) {
	if g.dir != "" {
		return g.dir, nil
	}
	c, _, err := spec.Load(g.file)
	if err != nil {
		return "", errors.Join(err, errors.New("with --dir, this command needs no file"))
	}
	return g.dirOf(c), nil
}

// interruptible ends at the first signal, and lets a second one end the process.
func interruptible(cmd *cobra.Command) context.Context {
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx
}

func main() {
	g := &globals{output: cli.Choice{Words: []string{"text", "json"}}}
	root := &cobra.Command{
		Use:   "lbcluster",
		Short: "Build an OpenShift cluster and its load balancers on KVM",
		Long: `lbcluster builds an OpenShift cluster on libvirt, with a routed load balancer in
each failure domain, and scales, rolls, backs up and restores it.

It exits 0 for success or healthy, 1 for failure or unhealthy, 2 for wrong usage.`,
		Example: `  lbcluster init
  lbcluster doctor
  lbcluster apply`,
		RunE: func(*cobra.Command, []string) error { return cli.UsageError("name a command, such as init") },
	}
	root.PersistentFlags().StringVarP(&g.file, "file", "f", "cluster.yaml", "the cluster `file`")
	root.PersistentFlags().StringVar(&g.dir, "dir", "", "the state `folder` (default ./NAME.cluster)")
	root.PersistentFlags().VarP(&g.output, "output", "o", "the form of the report")
	root.AddCommand(initCommand(g), importCommand(g), validateCommand(g), inventoryCommand(g), renderCommand(g),
		doctorCommand(g), planCommand(g), applyCommand(g), statusCommand(g), destroyCommand(g),
		rollCommand(g), stopCommand(g), startCommand(g), backupCommand(g), restoreCommand(g), dnsCommand(g),
		sshCommand(g), tunnelCommand(g), consoleCommand(g), routerCommand(g), approveCommand(g))
	os.Exit(cli.Execute(root))
}

func printProblems(problems config.Problems) {
	for _, p := range problems {
		fmt.Fprintln(os.Stderr, cli.Printable(p.String()))
	}
}
