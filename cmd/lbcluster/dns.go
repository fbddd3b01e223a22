package main

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/routedlb/routedlb/cluster"
	"github.com/routedlb/routedlb/cluster/spec"
	"github.com/routedlb/routedlb/internal/cli"
	"github.com/routedlb/routedlb/internal/report"
)

func dnsCommand(g *globals) *cobra.Command {
	var (
		publish, remove, check bool
		resolver               string
	)
	cmd := &cobra.Command{
		Use:   "dns",
		Short: "Print, publish or check the cluster's DNS records",
		Long: `Print the cluster's records as a zone file has them, publish them by RFC 2136 or
to Route 53 as the file's dns says, or check what a resolver answers. Only records
that this cluster made are changed or removed.`,
		Example: `  lbcluster dns > ocp.zone
  sudo lbcluster dns --publish
  lbcluster dns --check --resolver 192.168.11.1`,
		Args: cobra.NoArgs,
	}
	o := g.operation(cmd)
	cmd.Flags().BoolVar(&publish, "publish", false, "bring the provider's records up to date")
	cmd.Flags().BoolVar(&remove, "remove", false, "remove those that this cluster made")
	cmd.Flags().BoolVar(&check, "check", false, "exit 1 unless the resolver answers each rightly")
	cmd.Flags().StringVar(&resolver, "resolver", "", "the `address` for --check to ask (default: this machine's resolver)")
	cmd.MarkFlagsMutuallyExclusive("publish", "remove", "check")
	cmd.RunE = cli.Run(func(cmd *cobra.Command, _ []string) error {
		server, err := netip.ParseAddrPort(resolver)
		if ip, failure := netip.ParseAddr(resolver); failure == nil {
			server, err = netip.AddrPortFrom(ip, 53), nil
		}
		if resolver != "" && (err != nil || !check) {
			return cli.UsageError("--resolver goes with --check, and takes an address such as 192.168.11.1 or 127.0.0.1:5353")
		}
		if publish || remove {
			return o.onExisting(cmd, func(ctx context.Context, c *spec.Cluster, options cluster.Options) (*cluster.Result, error) {
				return cluster.PublishRecords(ctx, c, options, remove)
			}, map[bool]string{false: "published", true: "removed"}[remove])
		}
		c, dir, err := g.loadIfAny(cmd)
		if err != nil {
			return err
		}
		switch records, err := cluster.Records(c, dir); {
		case err != nil:
			return err
		case check:
			return g.checkRecords(cmd.Context(), records, server)
		case g.json():
			return cli.PrintJSON(map[string][]cluster.DNSRecord{"records": records})
		default:
			return printZone(records)
		}
	})
	return cmd
}

func printZone(records []cluster.DNSRecord) error {
	var text strings.Builder
	for i, r := range records {
		if i > 0 && r.Type != records[i-1].Type {
			text.WriteString("\n; These belong in the reverse zones.\n")
		}
		text.WriteString(r.String() + "\n")
	}
	_, err := os.Stdout.WriteString(text.String())
	return err
}

type dnsVerdict struct {
	OK      bool                `json:"ok"`
	Answers []cluster.DNSAnswer `json:"answers"`
}

func (g *globals) checkRecords(ctx context.Context, records []cluster.DNSRecord, resolver netip.AddrPort) error {
	answers, err := cluster.CheckRecords(ctx, records, resolver)
	if err != nil {
		return err
	}
	var wrong [][]string
	for _, a := range answers {
		if !a.OK {
			wrong = append(wrong, []string{a.Name, string(a.Type), a.Value, cmp.Or(a.Got, "nothing")})
		}
	}
	if g.json() {
		return cli.Verdict(wrong == nil, cli.PrintJSON(dnsVerdict{wrong == nil, answers}))
	}
	_, err = fmt.Printf("%d of %d records are answered rightly\n%s", len(answers)-len(wrong), len(answers), report.StyleFor(os.Stdout).Table("NAME TYPE WANT GOT", wrong))
	return cli.Verdict(wrong == nil, err)
}
