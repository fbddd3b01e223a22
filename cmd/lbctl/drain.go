package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/internal/cli"
	"github.com/routedlb/routedlb/internal/report"
)

// drainReport is the JSON of the commands that drain.
type drainReport struct {
	api.ChangeResult
	// Finished means that no connection is left to wait for.
	Finished    bool            `json:"finished"`
	Connections api.Connections `json:"connections"`
	Error       string          `json:"error,omitempty"`
}

func (g *globals) reportDrain(r drainReport, err error) error {
	if r.Finished = err == nil; g.json() {
		if err != nil {
			r.Error = err.Error()
		}
		return errors.Join(cli.PrintJSON(r), err)
	}
	return err
}

const defaultDrainTimeout = 5 * time.Minute

func drainCommand(g *globals) *cobra.Command {
	var notice, timeout time.Duration
	cmd := &cobra.Command{
		Use:   "drain",
		Short: "Take this node out of service",
		Long: `Take this node out of service until "lbctl undrain", also over restarts.

The routes first get the GRACEFUL_SHUTDOWN community, so that routers move to
other nodes, and are withdrawn after the notice. Connections to a VIP are cut
when the router moves them, and are not waited for. Those to the node's own
addresses are. If the wait ends early, the node stays drained.`,
		Example: `  lbctl drain && reboot
  lbctl drain --notice 10s --timeout 30m`,
		Args: cobra.NoArgs,
		RunE: cli.Run(func(cmd *cobra.Command, _ []string) error {
			ctx, progress := cmd.Context(), g.progress()
			before, err := within(ctx, g.client().Connections)
			if err != nil {
				return err
			}
			result, err := within(ctx, func(ctx context.Context) (*api.ChangeResult, error) { return g.client().Drain(ctx, notice) })
			if err != nil {
				return err
			}
			printWarnings(result.Warnings)
			progress.Say(fmt.Sprintf("Connections to a VIP are cut when the router moves them, and are not waited for; %d were open.", before.OnVIPs))
			r := drainReport{ChangeResult: *result, Connections: *before}
			err = g.awaitDrain(ctx, progress, notice+timeout, func(s *api.Status) (string, error) {
				switch {
				case s.Drain == nil:
					return "", errors.New("interrupted: the node was undrained")
				case slices.ContainsFunc(s.VIPs, func(v api.VIP) bool { return v.Advertised }):
					return "routes are marked GRACEFUL_SHUTDOWN, and will be withdrawn at " + s.Drain.WithdrawAt.Local().Format(time.TimeOnly), nil
				}
				now, err := within(ctx, g.client().Connections)
				if err != nil {
					return "", err
				}
				if r.Connections.OnNodeAddresses = now.OnNodeAddresses; now.OnNodeAddresses > 0 {
					return "routes are withdrawn; waiting for " + report.Count(now.OnNodeAddresses, "connection") + " to the node's own addresses", nil
				}
				return "", nil
			})
			if err == nil {
				progress.Say("drained; `lbctl undrain` puts the node back")
			}
			return g.reportDrain(r, err)
		}),
	}
	cmd.Flags().DurationVar(&notice, "notice", 2*time.Second, "how long routes carry GRACEFUL_SHUTDOWN before they are withdrawn")
	cmd.Flags().DurationVar(&timeout, "timeout", defaultDrainTimeout, "how long to wait for connections")
	return cmd
}

// awaitDrain shows what pending returns until that is nothing. It waits out an agent's restart.
func (g *globals) awaitDrain(ctx context.Context, progress *report.Progress, timeout time.Duration, pending func(*api.Status) (string, error)) error {
	defer progress.Done()
	for deadline := time.Now().Add(timeout); ; time.Sleep(100 * time.Millisecond) {
		status, err := g.awaitReady(ctx)
		if err != nil {
			return err
		}
		what, err := pending(status)
		if err != nil || what == "" {
			return err
		}
		if progress.Update(what); time.Now().After(deadline.Add(200 * time.Millisecond)) {
			return errors.New("timed out: " + what + "; the drain stays in force")
		}
	}
}

// change runs a command that returns at once.
func (g *globals) change(ctx context.Context, done string, call func(context.Context) (*api.ChangeResult, error)) error {
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	if _, err := g.status(ctx); err != nil {
		return err
	}
	result, err := call(ctx)
	if err != nil {
		return err
	}
	if printWarnings(result.Warnings); g.json() {
		return cli.PrintJSON(result)
	}
	_, err = fmt.Println(cli.Printable(done))
	return err
}

func printWarnings(warnings []string) {
	for _, w := range warnings {
		fmt.Fprintln(os.Stderr, "warning: "+cli.Printable(w))
	}
}

func undrainCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:     "undrain",
		Short:   "Put this node back in service",
		Long:    `Put this node back in service. A drain that is still waiting is interrupted.`,
		Example: `  lbctl undrain`,
		Args:    cobra.NoArgs,
		RunE: cli.Run(func(cmd *cobra.Command, _ []string) error {
			return g.change(cmd.Context(), "undrained: healthy VIPs are advertised again", g.client().Undrain)
		}),
	}
}

func oneBackend(_ *cobra.Command, args []string) error {
	if len(args) != 1 || strings.Count(args[0], "/") != 1 {
		return errors.New("name one backend as SERVICE/NAME, such as api/master-0")
	}
	return nil
}

func backendCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backend",
		Short: "Take one backend out of service, or put it back",
		Example: `  lbctl backend drain api/master-0
  lbctl backend enable api/master-0`,
		RunE: func(*cobra.Command, []string) error { return cli.UsageError("say drain or enable") },
	}
	cmd.AddCommand(backendDrainCommand(g), &cobra.Command{
		Use:               "enable SERVICE/NAME",
		Short:             "Give a drained backend new connections again",
		Example:           `  lbctl backend enable api/master-0`,
		Args:              oneBackend,
		ValidArgsFunction: g.completeFromStatus(backendWords),
		RunE: cli.Run(func(cmd *cobra.Command, args []string) error {
			return g.change(cmd.Context(), args[0]+" is enabled", func(ctx context.Context) (*api.ChangeResult, error) {
				return g.client().EnableBackend(ctx, args[0])
			})
		}),
	})
	return cmd
}

func backendDrainCommand(g *globals) *cobra.Command {
	var (
		timeout time.Duration
		force   bool
	)
	cmd := &cobra.Command{
		Use:   "drain SERVICE/NAME",
		Short: "Give a backend no new connections, and wait for its open ones",
		Long: `Give a backend no new connections from this node, and wait for its open ones.
It stays drained until "lbctl backend enable", also over reloads and restarts.
A drain that would take its service below min_backends needs --force.`,
		Example:           `  lbctl backend drain api/master-0 --timeout 1m`,
		Args:              oneBackend,
		ValidArgsFunction: g.completeFromStatus(backendWords),
		RunE: cli.Run(func(cmd *cobra.Command, args []string) error {
			ctx, path, progress := cmd.Context(), args[0], g.progress()
			if _, err := g.status(ctx); err != nil {
				return err
			}
			result, err := g.client().DrainBackend(ctx, path, force)
			if err != nil {
				return err
			}
			r := drainReport{ChangeResult: *result}
			if printWarnings(result.Warnings); !result.OK {
				return g.reportDrain(r, errors.New("not drained; add --force to do it anyway"))
			}
			err = g.awaitDrain(ctx, progress, timeout, func(s *api.Status) (string, error) {
				if !slices.Contains(s.DrainedBackends, path) {
					return "", errors.New("interrupted: the backend was enabled or removed")
				}
				now, err := within(ctx, func(ctx context.Context) (*api.Connections, error) { return g.client().BackendConnections(ctx, path) })
				if err != nil {
					return "", err
				}
				if r.Connections = *now; now.ToBackend > 0 {
					return "waiting for " + report.Count(now.ToBackend, "connection") + " to " + path, nil
				}
				return "", nil
			})
			if err == nil {
				progress.Say(path + " is drained; `lbctl backend enable " + path + "` puts it back")
			}
			return g.reportDrain(r, err)
		}),
	}
	cmd.Flags().DurationVar(&timeout, "timeout", defaultDrainTimeout, "how long to wait for connections")
	cmd.Flags().BoolVar(&force, "force", false, "drain even if the service falls below min_backends")
	return cmd
}
