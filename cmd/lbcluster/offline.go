package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/routedlb/routedlb/agent/config"
	"github.com/routedlb/routedlb/cluster"
	"github.com/routedlb/routedlb/cluster/spec"
	"github.com/routedlb/routedlb/internal/cli"
	"github.com/routedlb/routedlb/internal/report"
)

func initCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:     "init",
		Short:   "Write a commented cluster file",
		Example: "  lbcluster init -f lab.yaml",
		Args:    cobra.NoArgs,
		RunE: cli.Run(func(*cobra.Command, []string) error {
			file, err := os.OpenFile(g.file, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o644)
			if errors.Is(err, fs.ErrExist) {
				return fmt.Errorf("%s exists; name another file with -f", g.file)
			} else if err != nil {
				return err
			}
			if _, err = file.WriteString(spec.Example); errors.Join(err, file.Close()) != nil {
				return errors.Join(fmt.Errorf("cannot write %s; make room for it", g.file), os.Remove(g.file))
			}
			g.progress().Say("wrote " + g.file + "; edit it, and run `lbcluster doctor`")
			return nil
		}),
	}
}

func importCommand(*globals) *cobra.Command {
	return &cobra.Command{
		Use:   "import FILE",
		Short: "Print a cluster file made from Terraform variables",
		Long: `Print a cluster file made from the variables of the KVM UPI Terraform project.
What is not carried over is listed on standard error.`,
		Example: "  lbcluster import terraform.tfvars > cluster.yaml",
		Args:    exactlyOne("the terraform.tfvars"),
		RunE: cli.Run(func(_ *cobra.Command, args []string) error {
			data, err := config.Read(args[0])
			if err != nil {
				return err
			}
			text, notes, err := spec.ImportTerraform(args[0], data)
			if printProblems(notes); err == nil {
				_, err = os.Stdout.WriteString(text)
			}
			return err
		}),
	}
}

func exactlyOne(what string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) != 1 {
			return errors.New("name " + what)
		}
		return nil
	}
}

type validation struct {
	Valid    bool            `json:"valid"`
	Problems config.Problems `json:"problems"`
}

func validateCommand(g *globals) *cobra.Command {
	var strict bool
	cmd := &cobra.Command{
		Use:   "validate [FILE]",
		Short: "Check a cluster file, and report all that is wrong with it",
		Long: `Check a cluster file, and report all that is wrong with it. The files that it
names are for doctor to check.`,
		Example: "  lbcluster validate --strict",
		Args:    cobra.MaximumNArgs(1),
		RunE: cli.Run(func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				g.file = args[0]
			}
			c, problems, err := spec.Load(g.file)
			if err != nil && !errors.As(err, &problems) {
				return err
			}
			result := validation{c != nil && (!strict || len(problems) == 0), append(config.Problems{}, problems...)}
			if printProblems(problems); g.json() {
				return cli.Verdict(result.Valid, cli.PrintJSON(result))
			}
			if result.Valid {
				fmt.Printf("%s is valid: %s in %s\n", cli.Printable(g.file), report.Count(len(c.Inventory()), "machine"), report.Count(len(c.Domains), "failure domain"))
			}
			return cli.Verdict(result.Valid, nil)
		}),
	}
	cmd.Flags().BoolVar(&strict, "strict", false, "fail on warnings too")
	return cmd
}

func inventoryCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:     "inventory",
		Short:   "List the machines, with their addresses",
		Example: "  lbcluster inventory -o json",
		Args:    cobra.NoArgs,
		RunE: cli.Run(func(*cobra.Command, []string) error {
			c, _, err := g.load()
			if err != nil {
				return err
			}
			if g.json() {
				return cli.PrintJSON(map[string][]spec.Node{"nodes": c.Inventory()})
			}
			var rows [][]string
			for _, n := range c.Inventory() {
				rows = append(rows, []string{n.Name, string(n.Role), n.Domain, n.IP.String(), n.MAC})
			}
			_, err = os.Stdout.WriteString(report.StyleFor(os.Stdout).Table("NAME ROLE DOMAIN IP MAC", rows)[1:])
			return err
		}),
	}
}

func renderCommand(g *globals) *cobra.Command {
	var out string
	cmd := &cobra.Command{
		Use:   "render --out DIR",
		Short: "Write the install-config, the LB file and libvirt's XML",
		Long: `Write the install-config, the LB file, libvirt's XML, the manifests, and the DHCP
and DNS records. Keys and passwords are in them only once the cluster exists.`,
		Example: "  lbcluster render --out rendered",
		Args:    cobra.NoArgs,
		RunE: cli.Run(func(*cobra.Command, []string) error {
			if out == "" {
				return cli.UsageError("name a folder with --out")
			}
			c, dir, err := g.load()
			if err != nil {
				return err
			}
			warnings, err := cluster.Render(c, dir, out)
			for _, warning := range warnings {
				fmt.Fprintln(os.Stderr, "warning:", cli.Printable(warning))
			}
			if err == nil {
				g.progress().Say("wrote " + out)
			}
			return err
		}),
	}
	cmd.Flags().StringVar(&out, "out", "", "the `folder` to write to")
	return cmd
}
