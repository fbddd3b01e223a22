package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/routedlb/routedlb/cluster"
	"github.com/routedlb/routedlb/internal/cli"
	"github.com/routedlb/routedlb/internal/report"
)

func doctorCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Check what the cluster needs, and say how to mend what is wrong",
		Long: `Check libvirt, KVM, memory, disk, forwarding, the firewall, the resolver, the
installer, the pull secret and the images. It changes nothing. It exits 1 for a
failure, and 0 if there are only warnings.`,
		Example: "  sudo lbcluster doctor",
		Args:    cobra.NoArgs,
		RunE: cli.Run(func(cmd *cobra.Command, _ []string) error {
			c, dir, err := g.load()
			if err != nil {
				return err
			}
			found, err := cluster.Doctor(cmd.Context(), c, dir)
			switch {
			case err != nil:
			case g.json():
				err = cli.PrintJSON(found)
			default:
				_, err = os.Stdout.WriteString(report.Doctor(found, report.StyleFor(os.Stdout)))
			}
			return cli.Verdict(found.Healthy, err)
		}),
	}
}

func planCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "plan",
		Short: "Say what apply would do",
		Long: `Say what apply would do. It changes nothing, and exits 1 if a name, bridge, subnet
or MAC clashes with something that exists.`,
		Example: "  sudo lbcluster plan",
		Args:    cobra.NoArgs,
		RunE: cli.Run(func(cmd *cobra.Command, _ []string) error {
			c, dir, err := g.load()
			if err != nil {
				return err
			}
			plan, err := cluster.MakePlan(cmd.Context(), c, dir)
			if err != nil {
				return err
			}
			if g.json() {
				err = cli.PrintJSON(plan)
			} else {
				summary := report.Count(len(plan.Changes), "change")
				if len(plan.Changes) == 0 {
					summary = "nothing to change"
				}
				if _, err = fmt.Print(summary, "\n", changeTable(plan.Changes)); len(plan.ForRoll) > 0 {
					fmt.Print("\nLeft for `lbcluster roll`:\n", changeTable(plan.ForRoll))
				}
			}
			for _, clash := range plan.Clashes {
				fmt.Fprintln(os.Stderr, cli.Printable(clash))
			}
			return cli.Verdict(len(plan.Clashes) == 0, err)
		}),
	}
}

func statusCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:     "status",
		Short:   "Say whether the cluster is well, and if not, why",
		Example: "  sudo lbcluster status -o json",
		Args:    cobra.NoArgs,
		RunE: cli.Run(func(cmd *cobra.Command, _ []string) error {
			var status *cluster.Status
			dir, err := g.stateDir()
			if err == nil {
				status, err = cluster.Look(cmd.Context(), dir)
			}
			switch {
			case err != nil && g.json():
				return errors.Join(err, cli.PrintJSON(cluster.Status{Problems: []string{err.Error()}, Nodes: []cluster.NodeStatus{}}))
			case err != nil:
				return err
			case g.json():
				err = cli.PrintJSON(status)
			default:
				_, err = os.Stdout.WriteString(describe(status, report.StyleFor(os.Stdout)))
			}
			return cli.Verdict(status.Healthy, err)
		}),
	}
}

func describe(s *cluster.Status, style report.Style) string {
	verdict := "healthy"
	if !s.Healthy {
		verdict = report.Count(len(s.Problems), "problem")
	}
	text := fmt.Sprintf("%s  %s  %s\n", s.Name, s.Stage, verdict)
	for _, problem := range s.Problems {
		text += "! " + cli.Printable(problem) + "\n"
	}
	var routes, nodes [][]string
	for _, route := range s.Routes {
		via := strings.Trim(fmt.Sprint(route.Via), "[]")
		if via == "" {
			via = "unreachable"
		}
		routes = append(routes, []string{route.VIP.String(), via})
	}
	for _, n := range s.Nodes {
		nodes = append(nodes, []string{n.Name, n.Domain, n.IP.String(), string(n.Power), n.Detail})
	}
	text += style.Table("VIP VIA", routes) + style.Table("NODE DOMAIN IP POWER STATE", nodes)
	if s.Stage == cluster.Installed {
		text += cli.Printable(fmt.Sprintf("\nConsole:     %s\nKubeconfig:  %s\n", s.ConsoleURL, s.Kubeconfig))
	}
	return text
}
