package main

import (
	"encoding"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/routedlb/routedlb/agent/config"
	"github.com/routedlb/routedlb/internal/cli"
	"github.com/routedlb/routedlb/internal/importer"
	"github.com/routedlb/routedlb/internal/routerconfig"
)

// listFlag takes values with commas between them, or by being repeated.
type listFlag[T any, P interface {
	*T
	encoding.TextUnmarshaler
}] struct{ values *[]T }

func (listFlag[T, P]) String() string { return "" }
func (listFlag[T, P]) Type() string   { return "list" }

func (f listFlag[T, P]) Set(text string) error {
	for part := range strings.SplitSeq(text, ",") {
		var value T
		if part = strings.TrimSpace(part); part == "" {
			return errors.New("a value is empty")
		}
		if err := P(&value).UnmarshalText([]byte(part)); err != nil {
			return err
		}
		*f.values = append(*f.values, value)
	}
	return nil
}

type addressesFlag = listFlag[netip.Addr, *netip.Addr]

func importCommand(g *globals) *cobra.Command {
	var options importer.Options
	cmd := &cobra.Command{
		Use:   "import haproxy.cfg|install-config.yaml",
		Short: "Print an LB file made from a haproxy.cfg or an install-config",
		Long: `Print an LB file made from a hand-written haproxy.cfg, or from OpenShift's
install-config.yaml. Whatever is not carried over is listed on standard error.`,
		Example: `  lbctl import /etc/haproxy/haproxy.cfg > lb.yaml
  lbctl import install-config.yaml --api-vip 192.168.100.240 \
    --ingress-vip 192.168.100.250 --backends 192.168.11.10-192.168.11.20`,
		Args: cobra.ExactArgs(1),
		RunE: cli.Run(func(_ *cobra.Command, args []string) error {
			data, err := config.Read(args[0])
			if err != nil {
				return err
			}
			result, err := importer.Import(args[0], data, options)
			if err != nil {
				return err
			}
			if printProblems(result.Notes); g.json() {
				return cli.PrintJSON(result)
			}
			_, err = os.Stdout.WriteString(result.Text)
			return err
		}),
	}
	cmd.Flags().Var(addressesFlag{&options.APIVIPs}, "api-vip", "the `addresses` for ports 6443 and 22623")
	cmd.Flags().Var(addressesFlag{&options.IngressVIPs}, "ingress-vip", "the `addresses` for ports 80 and 443")
	cmd.Flags().Var(listFlag[config.AddressRange, *config.AddressRange]{&options.Backends}, "backends", "the nodes' `addresses` or ranges, for an install-config")
	return cmd
}

type routerReport struct {
	Format string   `json:"format"`
	Config string   `json:"config"`
	Notes  []string `json:"notes,omitempty"`
}

func routerConfigCommand(g *globals) *cobra.Command {
	var (
		options routerconfig.Options
		node    string
		as      uint32
	)
	format := cli.Choice{Words: []string{"frr", "bird"}}
	cmd := &cobra.Command{
		Use:   "router-config FILE",
		Short: "Print the router's side of an LB file's sessions",
		Long: `Print the router's side of an LB file's sessions: filters that accept only the
VIPs, ECMP, BFD and graceful restart. The output holds the sessions' passwords.`,
		Example: `  lbctl router-config vars.yaml --format frr --as 64999
  lbctl router-config vars.yaml --format bird --router 192.168.11.1`,
		Args: oneFile,
		RunE: cli.Run(func(_ *cobra.Command, args []string) error {
			file, err := config.Load(args[0], config.Options{Node: node})
			if err != nil {
				return err
			}
			printProblems(file.Warnings)
			options.AS = config.ASN(as)
			router, err := routerconfig.New(file.Nodes, options)
			if err != nil {
				return fmt.Errorf("%s: %w", args[0], err)
			}
			write := router.FRR
			if format.String() == "bird" {
				write = router.BIRD
			}
			text, err := write()
			if err != nil {
				return fmt.Errorf("%s: %w", args[0], err)
			}
			if printWarnings(router.Notes); g.json() {
				return cli.PrintJSON(routerReport{format.String(), text, router.Notes})
			}
			_, err = os.Stdout.WriteString(text)
			return err
		}),
	}
	cmd.Flags().Var(&format, "format", "the router's daemon")
	cmd.Flags().Var(addressesFlag{&options.Addresses}, "router", "this router's `addresses` (default: every neighbor in the file)")
	cmd.Flags().Uint32Var(&as, "as", 0, "the router's AS `number`, where remote_as does not give it")
	cmd.Flags().StringVar(&node, "node", "", "write only the sessions of the node of this `name`")
	return cmd
}
