package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/routedlb/routedlb/internal/cli"
	"github.com/routedlb/routedlb/internal/report"
)

// changeTimeout outlasts every wait that a change can contain.
const changeTimeout = 5 * time.Minute

func reloadCommand(g *globals) *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "reload",
		Short: "Put the agent's file in force",
		Long: `Have the agent read its file again. It returns when the file is in force, or
with the reasons why not; a refused file changes nothing.

Where an edit leaves a healthy service with too few proven backends, the new
ones are checked while the old ones serve, and the file is refused if they fail.`,
		Example: `  lbctl validate /etc/routedlb/config.yaml && lbctl reload`,
		Args:    cobra.NoArgs,
		RunE: cli.Run(func(cmd *cobra.Command, _ []string) error {
			if _, err := g.status(cmd.Context()); err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), changeTimeout)
			defer cancel()
			stop := g.showProving(ctx)
			result, err := g.client().Reload(ctx, force)
			stop()
			if err != nil {
				return err
			}
			printProblems(result.Problems)
			if result.WorkersStopped > 0 {
				printWarnings([]string{"stopped " + report.Count(result.WorkersStopped, "old HAProxy worker") +
					" past max_old_workers, and cut the connections that were left there"})
			}
			switch {
			case g.json():
				return cli.Verdict(result.OK, cli.PrintJSON(result))
			case !result.OK:
				return errors.New("not reloaded: the last good config stays in force")
			case result.Changed:
				fmt.Println("reloaded")
			default:
				fmt.Println("reloaded: nothing changed")
			}
			return nil
		}),
	}
	cmd.Flags().BoolVar(&force, "force", false, "switch to new backends without waiting for their checks")
	return cmd
}

// showProving says what a reload is waiting for, until stop is called.
func (g *globals) showProving(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		progress := g.progress()
		defer progress.Done()
		for tick := time.Tick(time.Second); ; {
			select {
			case <-ctx.Done():
				return
			case <-tick:
			}
			if s, err := g.status(ctx); err == nil && s.Config.Proving != nil {
				progress.Update("waiting for the new backends of " + strings.Join(s.Config.Proving, ", ") + " to pass their checks")
			}
		}
	})
	return func() { cancel(); watcher.Wait() }
}
