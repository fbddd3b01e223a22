package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/agent/config"
	"github.com/routedlb/routedlb/internal/apply"
	"github.com/routedlb/routedlb/internal/cli"
	"github.com/routedlb/routedlb/internal/report"
)

// diff prints the file's problems, and returns its text too.
func (g *globals) diff(ctx context.Context, path string) ([]byte, *api.Diff, error) {
	text, err := config.Read(path)
	if err == nil {
		_, err = g.status(ctx)
	}
	if err != nil {
		return nil, nil, err
	}
	diff, err := g.client().Diff(ctx, path, text)
	if err == nil {
		printProblems(diff.Problems)
	}
	return text, diff, err
}

func diffCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "diff FILE",
		Short: "Say what a file would change, and what that puts at risk",
		Long: `Say what a file would change on this node, and whether any route or connection
is at risk. It changes nothing, and exits 1 only if the agent would refuse the file.`,
		Example: `  lbctl diff new.yaml`,
		Args:    oneFile,
		RunE: cli.Run(func(cmd *cobra.Command, args []string) error {
			_, diff, err := g.diff(cmd.Context(), args[0])
			switch {
			case err != nil:
				return err
			case g.json():
				err = cli.PrintJSON(diff)
			case diff.Valid:
				_, err = os.Stdout.WriteString(report.Diff(diff, report.StyleFor(os.Stdout)))
			}
			return cli.Verdict(diff.Valid, err)
		}),
	}
}

type applyReport struct {
	OK         bool      `json:"ok"`
	RolledBack bool      `json:"rolled_back"`
	Diff       *api.Diff `json:"diff"`
	Error      string    `json:"error,omitempty"`
}

func applyCommand(g *globals) *cobra.Command {
	var (
		watch time.Duration
		force bool
	)
	cmd := &cobra.Command{
		Use:   "apply FILE",
		Short: "Put a file in force and store it, or roll back",
		Long: `Replace the agent's file with FILE, keeping its owner and mode, and put it in
force. If that fails, or a VIP that it keeps does not stay advertised, both the
file and the running config are put back.`,
		Example: `  lbctl apply new.yaml
  lbctl apply new.yaml --watch 30s`,
		Args: oneFile,
		RunE: cli.Run(func(cmd *cobra.Command, args []string) error {
			ctx, cancel := context.WithTimeout(cmd.Context(), 2*changeTimeout+watch)
			defer cancel()
			text, diff, err := g.diff(ctx, args[0])
			if err != nil {
				return err
			}
			if !g.json() && diff.Valid {
				fmt.Print(report.Diff(diff, report.StyleFor(os.Stdout)))
			}
			switch {
			case !diff.Valid:
				err = errors.New("not applied: nothing has changed")
			case diff.Withdraws != nil && !force:
				err = errors.New("not applied: a VIP that it keeps would be withdrawn; add --force to do it anyway")
			default:
				if len(diff.Changes) == 0 {
					watch = 0
				}
				// A dropped connection must not leave a change that nobody watches.
				interrupted, release := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
				defer release()
				if s, err := g.status(ctx); err == nil && s.Config.Edited {
					printWarnings([]string{s.Config.Path + " has edits that are not in force; if they differ from this file, they are kept in its " + apply.BackupSuffix + " copy"})
				}
				stop := g.showProving(ctx)
				err = apply.File(ctx, g.client(), text, apply.Options{Watch: watch, Force: force, Interrupt: interrupted.Done()})
				stop()
			}
			r := applyReport{OK: err == nil, RolledBack: errors.Is(err, apply.ErrRolledBack), Diff: diff}
			if err != nil {
				r.Error = err.Error()
			}
			if g.json() {
				return errors.Join(cli.PrintJSON(r), err)
			}
			if err == nil {
				fmt.Println("applied")
			}
			return err
		}),
	}
	cmd.Flags().DurationVar(&watch, "watch", 5*time.Second, "how long the VIPs must stay advertised")
	cmd.Flags().BoolVar(&force, "force", false, "keep the file even if that costs a VIP")
	return cmd
}
