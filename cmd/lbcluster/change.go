package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/routedlb/routedlb/cluster"
	"github.com/routedlb/routedlb/cluster/spec"
	"github.com/routedlb/routedlb/internal/cli"
	"github.com/routedlb/routedlb/internal/report"
)

func applyCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "apply",
		Short: "Build the cluster, or what is missing of it",
		Long: `Make the networks, load balancers and nodes, and install OpenShift. After a
failure or an interruption, run it again: it resumes. Where all is in place it
changes nothing.`,
		Example: "  sudo lbcluster apply",
		Args:    cobra.NoArgs,
		RunE: cli.Run(func(cmd *cobra.Command, _ []string) error {
			c, dir, err := g.load()
			program, failure := os.Executable()
			if err = errors.Join(err, failure); err != nil {
				return err
			}
			// For what the installer writes, too.
			syscall.Umask(0o077)
			progress := g.progress()
			result, err := cluster.Apply(interruptible(cmd), c, dir, program, progress)
			if progress.Done(); g.json() {
				return errors.Join(cli.PrintJSON(result), err)
			}
			if err == nil {
				fmt.Print(cli.Printable(fmt.Sprintf("\nConsole:     %s\nUser:        kubeadmin, with the password in %s\nKubeconfig:  %s\n",
					result.ConsoleURL, result.PasswordFile, result.Kubeconfig)))
			}
			return err
		}),
	}
}

func destroyCommand(g *globals) *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:   "destroy",
		Short: "Remove the cluster, and all that it made",
		Long: `Remove the cluster's machines, disks, networks, routes and state. It asks first.
Downloaded images stay in the cache.`,
		Example: "  sudo lbcluster destroy --dir ocp.cluster --yes",
		Args:    cobra.NoArgs,
		RunE: cli.Run(func(cmd *cobra.Command, _ []string) error {
			dir, err := g.stateDir()
			if err != nil {
				return err
			}
			progress := g.progress()
			err = cluster.Destroy(cmd.Context(), dir, func(c *spec.Cluster) error {
				if yes {
					return nil
				}
				return confirm(c)
			}, progress)
			switch {
			case errors.Is(err, cluster.ErrNone):
				whole, _ := filepath.Abs(dir)
				progress.Say("nothing to destroy: there is no cluster in " + whole + "; if it has another folder, name that with --dir")
			case err != nil:
				return err
			default:
				progress.Say("destroyed")
			}
			if g.json() {
				return cli.PrintJSON(map[string]bool{"ok": true, "changed": err == nil})
			}
			return nil
		}),
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return cmd
}

func confirm(c *spec.Cluster) error {
	fmt.Fprintf(os.Stderr, "This removes %s for good: its machines in %s, their disks, and its keys.\nType %s or yes to go on: ",
		c.DNSName(), report.Count(len(c.Domains), "failure domain"), c.Name)
	answer, err := bufio.NewReader(os.Stdin).ReadString('\n')
	if answer = strings.TrimSpace(answer); answer == c.Name || strings.EqualFold(answer, "yes") {
		return nil
	} else if err != nil {
		fmt.Fprintln(os.Stderr)
	}
	return errors.New("not destroyed: nothing has changed; --yes does not ask")
}
