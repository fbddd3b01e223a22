package main

import (
	"context"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/internal/cli"
	"github.com/routedlb/routedlb/internal/report"
)

// answerTimeout is for questions that the agent answers from memory.
const answerTimeout = 5 * time.Second

func within[T any](ctx context.Context, ask func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	return ask(ctx)
}

func (g *globals) status(ctx context.Context) (*api.Status, error) {
	return within(ctx, g.client().Status)
}

func statusCommand(g *globals) *cobra.Command {
	var backends bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show whether this node is serving, and if not, why",
		Long: `Show whether this node is serving, and if not, why.

It exits 0 when the file is in force, HAProxy is serving, every BGP session is
established and every VIP is advertised.`,
		Example: `  lbctl status
  lbctl status --backends
  lbctl status -o json | jq '.vips[] | select(.advertised | not)'`,
		Args: cobra.NoArgs,
		RunE: cli.Run(func(cmd *cobra.Command, _ []string) error {
			status, err := g.status(cmd.Context())
			if err != nil {
				return err
			}
			if g.json() {
				return verdict(status.Healthy, printJSON(status))
			}
			_, err = os.Stdout.WriteString(report.Status(status, backends, report.StyleFor(os.Stdout), time.Now()))
			return verdict(status.Healthy, err)
		}),
	}
	cmd.Flags().BoolVar(&backends, "backends", false, "list every backend")
	return cmd
}
