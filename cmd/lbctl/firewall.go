package main

import (
	"fmt"
	"regexp"

	"github.com/spf13/cobra"

	"github.com/routedlb/routedlb/agent/config"
	"github.com/routedlb/routedlb/internal/cli"
	"github.com/routedlb/routedlb/internal/firewalld"
)

type firewallReport struct {
	Commands []firewalld.Command `json:"commands"`
	// Changed means that --open opened something.
	Changed bool `json:"changed"`
}

var zoneName = regexp.MustCompile(`^[\w/+-]*$`)

func firewallCommand(g *globals) *cobra.Command {
	var (
		node, zone string
		open       bool
	)
	cmd := &cobra.Command{
		Use:   "firewall [FILE]",
		Short: "Print or run the firewalld commands that open this node's ports",
		Long: `Print the firewalld commands that open BGP, BFD, the metrics port and the
services' ports, now and after a reboot. It never closes a port. FILE is the
agent's own by default.`,
		Example: `  lbctl firewall
  lbctl firewall --open --zone internal`,
		Args: cobra.MaximumNArgs(1),
		RunE: cli.Run(func(cmd *cobra.Command, args []string) error {
			if !zoneName.MatchString(zone) {
				return cli.UsageError("--zone needs a name from `firewall-cmd --get-zones`")
			}
			path := config.DefaultPath
			if status, err := g.status(cmd.Context()); err == nil {
				if path = status.Config.Path; node == "" {
					node = status.Node
				}
			}
			if len(args) > 0 {
				path = args[0]
			}
			file, err := config.Load(path, config.Options{Node: node, Machine: config.ThisMachine()})
			if err != nil {
				return err
			}
			r := firewallReport{Commands: firewalld.Commands(file.Nodes[0], zone)}
			for _, command := range r.Commands {
				if !g.json() {
					fmt.Println(command)
				}
				if open {
					changed, err := command.Run(cmd.Context())
					if r.Changed = r.Changed || changed; err != nil {
						return err
					}
				}
			}
			if g.json() {
				return cli.PrintJSON(r)
			}
			return nil
		}),
	}
	cmd.Flags().BoolVar(&open, "open", false, "run the commands")
	cmd.Flags().StringVar(&zone, "zone", "", "the `zone` of the interface that faces the routers (default: the default zone)")
	cmd.Flags().StringVar(&node, "node", "", "this node's `name` in a fleet file (default: the agent's)")
	return cmd
}
