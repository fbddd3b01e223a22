package main

import (
	"cmp"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/routedlb/routedlb/cluster"
	"github.com/routedlb/routedlb/internal/cli"
)

func routerCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "router",
		Short: "Route the VIPs to the load balancers, until stopped",
		Long: `Take BGP and BFD from the cluster's load balancers, and route its VIPs to them.
apply starts this. Its routes and rules stay when it stops, until destroy.`,
		Example: "  sudo lbcluster router --dir ocp.cluster",
		Args:    cobra.NoArgs,
		RunE: cli.Run(func(cmd *cobra.Command, _ []string) error {
			dir, err := g.stateDir()
			if err != nil {
				return err
			}
			return cluster.Route(interruptible(cmd), dir, slog.New(slog.NewTextHandler(os.Stderr, nil)))
		}),
	}
}

func approveCommand(g *globals) *cobra.Command {
	var (
		kubeconfig string
		once       bool
	)
	cmd := &cobra.Command{
		Use:   "approve-csrs",
		Short: "Let the inventory's nodes join, until stopped",
		Long: `Approve the client and serving CSRs of the inventory's nodes, label the infra
nodes, and say once why any other is left pending. Only with --once may a Node
that exists and is not Ready get a new client certificate, as after a long stop.`,
		Example: "  sudo lbcluster approve-csrs --once",
		Args:    cobra.NoArgs,
		RunE: cli.Run(func(cmd *cobra.Command, _ []string) error {
			c, dir, err := g.load()
			if err != nil {
				return err
			}
			return cluster.ApproveCSRs(interruptible(cmd), c, cmp.Or(kubeconfig, cluster.Kubeconfig(dir)), once, g.progress().Say)
		}),
	}
	cmd.Flags().StringVar(&kubeconfig, "kubeconfig", "", "the administrator's `file` (default: the state folder's)")
	cmd.Flags().BoolVar(&once, "once", false, "judge what is pending now, and exit")
	return cmd
}
