package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/routedlb/routedlb/cluster"
	"github.com/routedlb/routedlb/cluster/spec"
	"github.com/routedlb/routedlb/internal/cli"
)

func rollCommand(g *globals) *cobra.Command {
	var cancel bool
	cmd := &cobra.Command{
		Use:   "roll [NODE...]",
		Short: "Replace the nodes that differ from the file, or those named",
		Long: `Replace, one at a time, the nodes whose size, image or generation has changed, or
those named, and give the load balancers a new package in place. A master goes only
while the others hold etcd's quorum, and after a backup. A load balancer is drained
first, and stays while it is the last that advertises. The roll stops at a node
that does not come back; run it again to resume.`,
		Example: `  sudo lbcluster roll --dry-run
  sudo lbcluster roll master-01`,
		ValidArgsFunction: g.completeNode,
	}
	o := g.operation(cmd)
	cmd.Flags().BoolVar(&cancel, "cancel", false, "give up a roll that has stopped, and put what it drained back to work")
	cmd.RunE = cli.Run(func(cmd *cobra.Command, nodes []string) error {
		switch {
		case cancel && len(nodes) > 0:
			return cli.UsageError("--cancel takes no node")
		case cancel:
			return o.onExisting(cmd, cluster.CancelRoll, "cancelled")
		}
		return o.onExisting(cmd, func(ctx context.Context, c *spec.Cluster, options cluster.Options) (*cluster.Result, error) {
			return cluster.Roll(ctx, c, options, nodes)
		}, "rolled")
	})
	return cmd
}

func stopCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "stop",
		Short: "Shut the cluster down, in order",
		Long: `Take a backup, cordon the nodes, and shut down the workers, the masters and the
load balancers. They stay off, also over a reboot, until start. On a terminal it
asks first.`,
		Example: "  sudo lbcluster stop",
		Args:    cobra.NoArgs,
	}
	o := g.operation(cmd)
	o.disrupts = true
	cmd.RunE = cli.Run(func(cmd *cobra.Command, _ []string) error { return o.onExisting(cmd, cluster.StopCluster, "stopped") })
	return cmd
}

func startCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "start",
		Short: "Start the cluster, and wait until it answers",
		Long: `Start the load balancers, the masters and the workers, after a stop or a power
cut. Known nodes whose certificates have expired get new ones.`,
		Example: "  sudo lbcluster start",
		Args:    cobra.NoArgs,
	}
	o := g.operation(cmd)
	cmd.RunE = cli.Run(func(cmd *cobra.Command, _ []string) error { return o.onExisting(cmd, cluster.StartCluster, "started") })
	return cmd
}
