package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/routedlb/routedlb/internal/cli"
)

func configCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "config",
		Short: "Print the file that is in force",
		Long: `Print the text of the file that is in force, passwords and all. It differs from
the one on disk if that was edited since, or refused.`,
		Example: `  lbctl config | diff - /etc/routedlb/config.yaml`,
		Args:    cobra.NoArgs,
		RunE: cli.Run(func(cmd *cobra.Command, _ []string) error {
			file, err := within(cmd.Context(), g.client().File)
			switch {
			case err != nil:
				return err
			case g.json():
				return cli.PrintJSON(file)
			}
			_, err = os.Stdout.Write(file.Text)
			return err
		}),
	}
}
