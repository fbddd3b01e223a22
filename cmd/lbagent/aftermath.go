package main

import (
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/routedlb/routedlb/agent"
	"github.com/routedlb/routedlb/internal/cli"
)

func aftermathCommands(options *agent.Options) []*cobra.Command {
	run := func(do func(agent.Options) error) func(*cobra.Command, []string) error {
		return cli.Run(func(*cobra.Command, []string) error {
			options.Log = slog.New(slog.NewTextHandler(os.Stderr, nil))
			return do(*options)
		})
	}
	return []*cobra.Command{{
		Use:   "clean",
		Short: "Undo what an agent that could not stop cleanly has left",
		Long: `Withdraw the routes, end HAProxy, and remove the addresses, rules and sysctls
that an agent made. A clean stop does all this itself. It refuses while an agent runs.`,
		Example: `  systemctl stop routedlb && lbagent clean`,
		Args:    cobra.NoArgs,
		RunE:    run(agent.Clean),
	}, {
		Use:   "after-exit",
		Short: "Withdraw the routes of an agent that does not come back (for systemd)",
		Long: `Have routers drop the routes if the last agent hung, or the one after it could
not start. It reads how that ended from $SERVICE_RESULT, and pauses after a failed start.`,
		Example: `  ExecStopPost=-/usr/bin/lbagent after-exit`,
		Args:    cobra.NoArgs,
		RunE:    run(func(o agent.Options) error { return agent.AfterExit(o, os.Getenv("SERVICE_RESULT")) }),
	}}
}
