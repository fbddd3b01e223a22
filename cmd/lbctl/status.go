package main

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"time"

	promconfig "github.com/prometheus/common/config"
	"github.com/spf13/cobra"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/agent/config"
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

type statusOptions struct {
	backends, fleet, watch bool
	httpConfig             string
	transport              http.RoundTripper
}

func loadTransport(path string) (http.RoundTripper, error) {
	text, err := config.Read(path)
	if err != nil {
		return nil, err
	}
	var transport http.RoundTripper
	settings, err := promconfig.LoadHTTPConfig(string(text))
	if err == nil {
		settings.SetDirectory(filepath.Dir(path))
		transport, err = promconfig.NewRoundTripperFromConfig(*settings, "fleet", promconfig.WithKeepAlivesDisabled())
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w; write tls_config and basic_auth as in a Prometheus scrape config", path, err)
	}
	return transport, nil
}

func statusCommand(g *globals) *cobra.Command {
	var o statusOptions
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show whether this node is serving, and if not, why",
		Long: `Show whether this node is serving, and if not, why.

It exits 0 when the file is in force, HAProxy is serving, every BGP session is
established and every VIP is advertised; with --fleet, when that holds on all nodes.`,
		Example: `  lbctl status
  lbctl status --fleet --watch
  lbctl status -o json | jq '.vips[] | select(.advertised | not)'`,
		Args: cobra.NoArgs,
		RunE: cli.Run(func(cmd *cobra.Command, _ []string) (err error) {
			if o.httpConfig != "" {
				if o.transport, err = loadTransport(o.httpConfig); err != nil {
					return err
				}
			}
			for ; ; time.Sleep(time.Second) {
				healthy, err := g.showStatus(cmd.Context(), o)
				if !o.watch {
					return cli.Verdict(healthy, err)
				} else if err != nil {
					fmt.Fprintln(os.Stderr, cli.Printable(err.Error()))
				}
			}
		}),
	}
	cmd.Flags().BoolVar(&o.backends, "backends", false, "list every backend")
	cmd.Flags().BoolVar(&o.fleet, "fleet", false, "show all nodes of the file side by side")
	cmd.Flags().BoolVarP(&o.watch, "watch", "w", false, "show it again every second")
	cmd.Flags().StringVar(&o.httpConfig, "http-config", "", "for --fleet, a `file` with the tls_config and basic_auth that the nodes need")
	cmd.MarkFlagsMutuallyExclusive("backends", "fleet")
	return cmd
}

func (g *globals) showStatus(ctx context.Context, o statusOptions) (healthy bool, err error) {
	style := report.StyleFor(os.Stdout)
	status, err := g.status(ctx)
	var fleet *api.Fleet
	if err == nil && o.fleet {
		fleet = api.AskFleet(ctx, status, o.transport)
	}
	if o.watch && style.Width > 0 && !g.json() {
		fmt.Print("\x1b[H\x1b[2J")
	} else if o.watch && !g.json() {
		defer fmt.Println()
	}
	switch {
	case err != nil:
		return false, err
	case o.fleet && g.json():
		return fleet.Healthy, cli.PrintJSON(fleet)
	case o.fleet:
		_, err = os.Stdout.WriteString(report.Fleet(fleet, style))
		return fleet.Healthy, err
	case g.json():
		return status.Healthy, cli.PrintJSON(status)
	}
	_, err = os.Stdout.WriteString(report.Status(status, o.backends, style, time.Now()))
	return status.Healthy, err
}
