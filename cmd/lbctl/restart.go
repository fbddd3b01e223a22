package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/internal/cli"
)

// sessionPatience is how long a new agent that has its file in force gets to win back its sessions.
const sessionPatience = 30 * time.Second

type restartReport struct {
	api.ChangeResult
	Version string `json:"version,omitempty"`
	Error   string `json:"error,omitempty"`
}

func restartCommand(g *globals) *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "restart",
		Short: "Replace the agent with the binary on disk, without a route change",
		Long: `Replace the agent's process with the binary that is now on disk. HAProxy, its
connections and the routes stay. It returns when the new agent has its file in
force and its BGP sessions back. Routers keep the routes by graceful restart, so
a session without that needs --force.`,
		Example: `  install lbagent /usr/local/bin/ && lbctl restart`,
		Args:    cobra.NoArgs,
		RunE: cli.Run(func(cmd *cobra.Command, _ []string) error {
			r, err := g.restart(cmd.Context(), force)
			if r.OK = err == nil; g.json() {
				if err != nil {
					r.Error = err.Error()
				}
				return errors.Join(cli.PrintJSON(r), err)
			}
			if err == nil {
				fmt.Println(cli.Printable("restarted: now lbagent " + r.Version))
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&force, "force", false, "restart even if a router would drop the routes meanwhile")
	return cmd
}

func (g *globals) restart(ctx context.Context, force bool) (r restartReport, err error) {
	before, err := g.status(ctx)
	if err != nil {
		return r, err
	}
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	result, err := g.client().Restart(ctx, force)
	if err != nil {
		return r, err
	}
	r.ChangeResult = *result
	if printWarnings(result.Warnings); !result.OK {
		return r, errors.New("not restarted; add --force to do it anyway")
	}
	deadline := time.Now().Add(sessionPatience)
	for pending := "the old agent has not handed over"; ; time.Sleep(20 * time.Millisecond) {
		now, err := g.awaitReady(ctx)
		switch {
		case err == nil && now.Config.Applying:
			pending, deadline = "the file is not in force yet", time.Now().Add(sessionPatience)
			continue
		case ctx.Err() != nil || err == nil && time.Now().After(deadline):
			return r, errors.New("timed out: " + pending)
		case err != nil:
			return r, fmt.Errorf("the new agent did not come up, and its log says why: %w", err)
		case now.StartedAt.Equal(before.StartedAt):
			continue
		}
		if r.Version, pending = now.Version, stillMissing(before, now); pending != "" {
			continue
		}
		if now.Config.LastGood {
			printProblems(now.Config.Errors)
			return r, errors.New("restarted, but the file is not in force: the last good config is")
		}
		return r, nil
	}
}

// stillMissing names something that the old agent had and the new one lacks.
func stillMissing(before, now *api.Status) string {
	for _, old := range before.Neighbors {
		for _, n := range now.Neighbors {
			if n.Name == old.Name && old.State == "established" && n.State != old.State {
				return fmt.Sprintf("neighbor %s is not back: %s", n.Name, n.LastError)
			}
		}
	}
	return ""
}

// awaitReady returns the status of an agent that has a config, waiting out a restart.
func (g *globals) awaitReady(ctx context.Context) (*api.Status, error) {
	for deadline := time.Now().Add(15 * time.Second); ; time.Sleep(20 * time.Millisecond) {
		status, err := g.status(ctx)
		if err == nil && status.Config.LoadedAt.IsZero() {
			err = errors.New("the agent is still starting; see its log")
		}
		if err == nil || time.Now().After(deadline) || ctx.Err() != nil {
			return status, err
		}
	}
}
