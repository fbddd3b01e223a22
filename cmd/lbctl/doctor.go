package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/routedlb/routedlb/internal/cli"
	"github.com/routedlb/routedlb/internal/doctor"
	"github.com/routedlb/routedlb/internal/report"
)

func doctorCommand(g *globals) *cobra.Command {
	var options doctor.Options
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check this machine, and say how to mend what is wrong",
		Long: `Check HAProxy, ports, sysctls, the firewall, SELinux, file limits, neighbors, BFD
and other programs that answer on a VIP. It changes nothing, and works without an
agent too. It exits 1 for a failure, and 0 if there are only warnings.`,
		Example: `  lbctl doctor
  lbctl doctor --config vars.yaml --node lb1`,
		Args: cobra.NoArgs,
		RunE: cli.Run(func(cmd *cobra.Command, _ []string) error {
			// A frozen agent must leave time for the other checks.
			status, noAgent := g.status(cmd.Context())
			ctx, cancel := context.WithTimeout(cmd.Context(), changeTimeout)
			defer cancel()
			found := doctor.Examine(ctx, status, noAgent, options)
			if g.json() {
				return cli.Verdict(found.Healthy, cli.PrintJSON(found))
			}
			_, err := os.Stdout.WriteString(report.Doctor(found, report.StyleFor(os.Stdout)))
			return cli.Verdict(found.Healthy, err)
		}),
	}
	cmd.Flags().StringVar(&options.ConfigPath, "config", "", "the LB `file` (default: the agent's, or /etc/routedlb/config.yaml)")
	cmd.Flags().StringVar(&options.Node, "node", "", "this node's `name` in a fleet file")
	cmd.Flags().StringVar(&options.HAProxyBinary, "haproxy-binary", "", "the `path` of HAProxy (default: from PATH)")
	return cmd
}
