package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/internal/cli"
	"github.com/routedlb/routedlb/internal/report"
)

func explainCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:               "explain VIP",
		Short:             "Show the chain from probe to route for one VIP",
		Long:              `Show the chain from probe to route for one VIP, with the failing links first.`,
		Example:           `  lbctl explain 192.168.100.240`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: g.completeFromStatus(vipWords),
		RunE: cli.Run(func(cmd *cobra.Command, args []string) error {
			vip, err := netip.ParseAddr(args[0])
			if err != nil {
				return cli.UsageError(fmt.Sprintf("%q is not an IP address; `lbctl status` lists the VIPs", args[0]))
			}
			status, err := g.status(cmd.Context())
			if err != nil {
				return err
			}
			e, err := report.Explain(status, vip)
			if err != nil {
				return err
			}
			if g.json() {
				return cli.Verdict(e.Advertised, cli.PrintJSON(e))
			}
			_, err = os.Stdout.WriteString(e.Text(report.StyleFor(os.Stdout)))
			return cli.Verdict(e.Advertised, err)
		}),
	}
}

func eventsCommand(g *globals) *cobra.Command {
	var follow bool
	cmd := &cobra.Command{
		Use:   "events",
		Short: "Show what has changed, oldest first",
		Long:  `Show the last 2,000 changes since the agent started. As JSON, each is one line.`,
		Example: `  lbctl events
  lbctl events -f -o json | jq .message`,
		Args: cobra.NoArgs,
		RunE: cli.Run(func(cmd *cobra.Command, _ []string) error {
			var seen api.Events
			for sequence := 0; ; time.Sleep(200 * time.Millisecond) {
				batch, err := within(cmd.Context(), func(ctx context.Context) (*api.Events, error) { return g.client().Events(ctx, sequence) })
				switch {
				case err != nil && seen.StartedAt.IsZero():
					return err
				case err != nil:
					continue // it may be restarting
				case !batch.StartedAt.Equal(seen.StartedAt) && sequence != 0:
					sequence = 0
					continue
				}
				seen = *batch
				for _, e := range batch.Events {
					if sequence = e.Sequence; g.json() {
						err = json.NewEncoder(os.Stdout).Encode(e)
					} else {
						_, err = fmt.Println(report.Event(e, report.StyleFor(os.Stdout)))
					}
				}
				if err != nil || !follow {
					return err
				}
			}
		}),
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on showing events as they come, also over restarts")
	return cmd
}
