package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/routedlb/routedlb/cluster"
	"github.com/routedlb/routedlb/cluster/spec"
	"github.com/routedlb/routedlb/internal/cli"
)

func (g *globals) completeNode(cmd *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	if c, _, err := spec.Load(g.file); err == nil && (len(args) == 0 || cmd.Name() == "roll") {
		for _, n := range c.Inventory() {
			names = append(names, n.Name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func sshCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "ssh NODE [-- COMMAND]",
		Short: "Log in to a machine, or run a command there",
		Long: `Log in to a machine with the cluster's key, trusting only the host key that it
was given, and through the bastion if there is one. The exit code is ssh's.`,
		Example: `  sudo lbcluster ssh master-00
  sudo lbcluster ssh loadbalancer-00 -- sudo lbctl status --backends`,
		ValidArgsFunction: g.completeNode,
		Args: func(cmd *cobra.Command, args []string) error {
			return exactlyOne("one node")(cmd, args[:min(1, len(args))])
		},
		RunE: cli.Run(func(_ *cobra.Command, args []string) error {
			dir, err := g.stateDir()
			program, failure := os.Executable()
			if err = errors.Join(err, failure); err != nil {
				return err
			}
			ssh, err := cluster.SSH(dir, program, args[0], args[1:])
			if err == nil {
				err = os.Chdir(ssh.Dir)
			}
			if err != nil {
				return err
			}
			return syscall.Exec(ssh.Path, ssh.Args, ssh.Environ())
		}),
	}
}

// tunnelCommand is the ProxyCommand of ssh.
func tunnelCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use: "tunnel NODE", Hidden: true, Args: exactlyOne("one node"),
		RunE: cli.Run(func(cmd *cobra.Command, args []string) error {
			return cluster.Tunnel(cmd.Context(), g.dir, args[0], os.Stdin, os.Stdout)
		}),
	}
}

// keyboard ends at Ctrl-].
type keyboard struct{ left chan<- error }

func (k keyboard) Read(buffer []byte) (int, error) {
	n, err := os.Stdin.Read(buffer)
	if err != nil || bytes.IndexByte(buffer[:n], 0x1d) >= 0 {
		k.left <- nil
		return 0, io.EOF
	}
	return n, nil
}

func consoleCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:               "console NODE",
		Short:             "Attach to a machine's serial port, until Ctrl-]",
		Example:           "  sudo lbcluster console bootstrap",
		ValidArgsFunction: g.completeNode,
		Args:              exactlyOne("one node"),
		RunE: cli.Run(func(_ *cobra.Command, args []string) error {
			dir, err := g.stateDir()
			if err != nil {
				return err
			}
			if before, err := term.MakeRaw(int(os.Stdin.Fd())); err == nil {
				fmt.Fprint(os.Stderr, "Ctrl-] leaves.\r\n")
				defer func() { _ = term.Restore(int(os.Stdin.Fd()), before) }() // the terminal may be gone
			}
			ended := make(chan error, 2)
			go func() { ended <- cluster.Console(dir, args[0], keyboard{ended}, os.Stdout) }()
			if err := <-ended; !errors.Is(err, io.EOF) {
				return err
			}
			return nil
		}),
	}
}
