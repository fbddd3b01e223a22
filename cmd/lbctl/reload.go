package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/routedlb/routedlb/internal/cli"
)

// changeTimeout outlasts every wait that a change can contain.
const changeTimeout = 5 * time.Minute

func reloadCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "reload",
		Short: "Put the agent's file in force",
		Long: `Have the agent read its file again. It returns when the file is in force, or
with the reasons why not; a refused file changes nothing.`,
		Example: `  lbctl validate /etc/routedlb/config.yaml && lbctl reload`,
		Args:    cobra.NoArgs,
		RunE: cli.Run(func(cmd *cobra.Command, _ []string) error {
			if _, err := g.status(cmd.Context()); err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), changeTimeout)
			defer cancel()
			result, err := g.client().Reload(ctx)
			if err != nil {
				return err
			}
			printProblems(result.Problems)
			switch {
			case g.json():
				return verdict(result.OK, printJSON(result))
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
}
