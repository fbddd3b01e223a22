// Lbagent runs one load balancer: HAProxy from an LB file, and its VIPs over BGP.
package main

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/routedlb/routedlb/agent"
	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/agent/config"
	"github.com/routedlb/routedlb/internal/cli"
)

func main() {
	// At once, so that an early SIGHUP does not end the process.
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGTERM, syscall.SIGINT, syscall.SIGUSR2)
	// A log reader that leaves must not take the routes with it.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	var options agent.Options
	logFormat := cli.Choice{Words: []string{"text", "json"}}
	root := &cobra.Command{
		Use:   "lbagent",
		Short: "Run HAProxy from an LB file, and route its VIPs over BGP while they are healthy",
		Long: `lbagent runs HAProxy from an LB file, and announces each VIP over BGP for as
long as its backends are healthy. Look at it with lbctl.

Signals:
  SIGHUP           read the file again; a bad file changes nothing
  SIGTERM, SIGINT  withdraw the routes, let routers converge, and stop
  SIGUSR2          exit, leaving HAProxy and the routes for the next agent`,
		Example: `  lbagent
  lbagent --config vars.yaml --node lb1
  lbagent --metrics-listen 127.0.0.1:9179 --log-format json`,
		Args: cobra.NoArgs,
		RunE: cli.Run(func(*cobra.Command, []string) error {
			if _, _, err := net.SplitHostPort(options.MetricsListen); err != nil && options.MetricsListen != "" {
				return cli.UsageError("--metrics-listen needs an address and a port, such as :9179 or 127.0.0.1:9179")
			}
			var log *slog.Logger
			out := cli.NewLogBuffer(os.Stderr, func(lines int64) { log.Warn("the log was not being read", "lines_dropped", lines) })
			defer out.Flush()
			if log = slog.New(slog.NewTextHandler(out, nil)); logFormat.String() == "json" {
				log = slog.New(slog.NewJSONHandler(out, nil))
			}
			options.Log = log
			// Now, since after an upgrade it names the deleted file.
			options.Executable = executable()
			err := agent.Run(options, signals)
			if !errors.Is(err, agent.ErrRestart) {
				return err
			}
			out.Flush()
			// Ignoring outlasts exec, and covers the moment before the next handler is set.
			signal.Ignore(syscall.SIGHUP)
			return fmt.Errorf("run %s: %w", options.Executable, syscall.Exec(options.Executable, os.Args, os.Environ()))
		}),
	}
	flags := root.Flags()
	flags.StringVar(&options.ConfigPath, "config", config.DefaultPath, "the LB `file`")
	flags.StringVar(&options.Node, "node", "", "this node's `name` in a fleet file (default: by host name, then by address)")
	root.PersistentFlags().StringVar(&options.RunDir, "run-dir", api.DefaultRunDir, "the `folder` for sockets and haproxy.cfg")
	root.PersistentFlags().StringVar(&options.StateDir, "state-dir", "/var/lib/routedlb", "the `folder` for what must survive a reboot")
	flags.StringVar(&options.MetricsListen, "metrics-listen", ":9179", "the `address` of the read-only HTTP port, or \"\" for none")
	flags.StringVar(&options.WebConfig, "web-config", "", "a Prometheus web configuration `file`, for TLS and passwords on that port")
	flags.StringVar(&options.HAProxyBinary, "haproxy-binary", "", "the `path` of HAProxy (default: from PATH)")
	flags.StringVar(&options.HAProxyUnit, "haproxy-unit", "", "the systemd `unit` that runs HAProxy (default: the agent runs it)")
	flags.Var(&logFormat, "log-format", "the form of log lines")
	root.AddCommand(aftermathCommands(&options)...)
	root.CompletionOptions.DisableDefaultCmd = true
	os.Exit(cli.Execute(root))
}

// executable prefers the path that we were started by, which may be a link that an upgrade moves.
func executable() string {
	running, _ := os.Executable()
	named, _ := exec.LookPath(os.Args[0])
	named, _ = filepath.Abs(named)
	if target, _ := filepath.EvalSymlinks(named); target == running {
		return named
	}
	return running
}
