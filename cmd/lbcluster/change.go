package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/routedlb/routedlb/cluster"
	"github.com/routedlb/routedlb/cluster/spec"
	"github.com/routedlb/routedlb/internal/cli"
	"github.com/routedlb/routedlb/internal/report"
)

func applyCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply",
		Short: "Build the cluster, or bring it in line with the file",
		Long: `Make the networks, load balancers and nodes, and install OpenShift. Later, add
and remove nodes as the counts change, and apply the add-ons. It asks before it
removes a node. After a failure or an interruption, run it again: it resumes.
Where all is in place it changes nothing.`,
		Example: "  sudo lbcluster apply",
		Args:    cobra.NoArgs,
	}
	o := g.operation(cmd)
	cmd.RunE = cli.Run(func(cmd *cobra.Command, _ []string) error {
		c, dir, err := g.load()
		if err != nil {
			return err
		}
		return o.run(cmd, c, dir, cluster.Apply, func(result *cluster.Result) string {
			return fmt.Sprintf("\nConsole:     %s\nUser:        kubeadmin, with the password in %s\nKubeconfig:  %s\n", result.ConsoleURL, result.PasswordFile, result.Kubeconfig)
		})
	})
	return cmd
}

func destroyCommand(g *globals) *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:   "destroy",
		Short: "Remove the cluster, and all that it made",
		Long: `Remove the cluster's machines, disks, networks, routes, DNS records and state. It
asks first. Backups and downloaded images stay.`,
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
	if answer := readAnswer(); answer == c.Name || strings.EqualFold(answer, "yes") {
		return nil
	}
	return errors.New("not destroyed: nothing has changed; --yes does not ask")
}
