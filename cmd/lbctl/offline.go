package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/routedlb/routedlb/agent/config"
	"github.com/routedlb/routedlb/haproxy"
	"github.com/routedlb/routedlb/internal/cli"
	"github.com/routedlb/routedlb/internal/report"
)

func oneFile(_ *cobra.Command, args []string) error {
	if len(args) != 1 {
		return errors.New("name one LB file")
	}
	return nil
}

type validation struct {
	Valid bool     `json:"valid"`
	Nodes []string `json:"nodes"`
	// HAProxy is the version that checked the file too, if one did.
	HAProxy  string          `json:"haproxy,omitempty"`
	Problems config.Problems `json:"problems"`
}

func validateCommand(g *globals) *cobra.Command {
	var (
		node, binaryPath    string
		strict, skipHAProxy bool
	)
	cmd := &cobra.Command{
		Use:   "validate FILE",
		Short: "Check an LB file, and report all that is wrong with it",
		Long: `Check an LB file, and report all that is wrong with it. It needs no agent.
Where HAProxy is installed, that checks the rendered configuration too. It also warns
of settings that do not suit OpenShift, and of nodes that disagree.`,
		Example: `  lbctl validate vars.yaml
  lbctl validate vars.yaml --node lb1 --strict -o json`,
		Args: oneFile,
		RunE: cli.Run(func(cmd *cobra.Command, args []string) error {
			result := validation{Nodes: []string{}, Problems: config.Problems{}}
			file, err := config.Load(args[0], config.Options{Node: node})
			if err != nil && !errors.As(err, &result.Problems) {
				return err
			}
			if file != nil {
				result.Valid, result.Nodes = true, nodeNames(file)
				result.Problems = append(append(result.Problems, file.Warnings...), file.Lints...)
			}
			if file != nil && !skipHAProxy {
				switch binary, err := haproxy.FindBinary(cmd.Context(), binaryPath); {
				case err == nil:
					refusals := file.CheckWith(cmd.Context(), binary)
					result.Valid, result.HAProxy, result.Problems = refusals == nil, binary.Version, append(result.Problems, refusals...)
				case binaryPath != "":
					return err
				}
			}
			result.Valid = result.Valid && (!strict || len(result.Problems) == 0)
			printProblems(result.Problems)
			if g.json() {
				return cli.Verdict(result.Valid, cli.PrintJSON(result))
			}
			if result.Valid {
				fmt.Println(cli.Printable(args[0]) + " is valid: " + describeValid(file, result.HAProxy))
			}
			return cli.Verdict(result.Valid, nil)
		}),
	}
	cmd.Flags().StringVar(&node, "node", "", "check only the node of this `name`")
	cmd.Flags().BoolVar(&strict, "strict", false, "fail on warnings too")
	cmd.Flags().BoolVar(&skipHAProxy, "skip-haproxy", false, "do not have this machine's HAProxy check the file")
	cmd.Flags().StringVar(&binaryPath, "haproxy-binary", "", "the `path` of HAProxy (default: from PATH)")
	return cmd
}

func nodeNames(file *config.File) []string {
	names := []string{}
	for _, n := range file.Nodes {
		if n.Name != "" {
			names = append(names, n.Name)
		}
	}
	return names
}

func describeValid(file *config.File, checkedBy string) string {
	var parts []string
	for _, n := range file.Nodes {
		parts = append(parts, fmt.Sprintf("%s with %s and %s",
			cmp.Or(n.Name, "one node"), report.Count(len(n.Services), "service"), report.Count(len(n.VIPs()), "VIP")))
	}
	if checkedBy == "" {
		return strings.Join(parts, ", ") + " (not checked by HAProxy)"
	}
	return strings.Join(parts, ", ") + " (checked by HAProxy " + checkedBy + ")"
}

type rendering struct {
	Node   string `json:"node"`
	Config string `json:"haproxy_cfg"`
}

func renderCommand(g *globals) *cobra.Command {
	var node string
	cmd := &cobra.Command{
		Use:   "render FILE",
		Short: "Print the haproxy.cfg for an LB file",
		Long: `Print the haproxy.cfg for an LB file. It needs no agent. On a node, the agent
also fits the user, the connection limit and IPv6 to the machine.`,
		Example: `  lbctl render vars.yaml --node lb1`,
		Args:    oneFile,
		RunE: cli.Run(func(_ *cobra.Command, args []string) error {
			file, err := config.Load(args[0], config.Options{Node: node})
			if err != nil {
				return err
			}
			printProblems(file.Warnings)
			var text string
			for i, n := range file.Nodes {
				rendered, err := haproxy.Render(n.HAProxy(), haproxy.Host{RunDir: g.runDir})
				if err != nil {
					return err
				}
				if i > 0 && rendered != text {
					return cli.UsageError("the nodes " + strings.Join(nodeNames(file), ", ") + " differ; choose one with --node")
				}
				text = rendered
			}
			if g.json() {
				return cli.PrintJSON(rendering{file.Nodes[0].Name, text})
			}
			_, err = os.Stdout.WriteString(text)
			return err
		}),
	}
	cmd.Flags().StringVar(&node, "node", "", "the `name` of the node, where the nodes of a fleet differ")
	return cmd
}
