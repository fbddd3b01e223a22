package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/routedlb/routedlb/cluster"
	"github.com/routedlb/routedlb/cluster/spec"
	"github.com/routedlb/routedlb/internal/cli"
	"github.com/routedlb/routedlb/internal/report"
)

func backupCommand(g *globals) *cobra.Command {
	var (
		list     bool
		calendar string
	)
	cmd := &cobra.Command{
		Use:   "backup",
		Short: "Back up etcd and the static pods' resources",
		Long: `Take a backup on a master, store it where the file's backup.to says, read it back,
and remove the oldest past backup.keep. With backup.encrypt_to it holds the state
folder too, encrypted.`,
		Example: `  sudo lbcluster backup
  sudo lbcluster backup --list
  sudo lbcluster backup --schedule daily`,
		Args: cobra.NoArgs,
	}
	o := g.operation(cmd)
	cmd.Flags().BoolVar(&list, "list", false, "list the backups, the newest first")
	cmd.Flags().StringVar(&calendar, "schedule", "", "have a systemd timer take them at that `time`, or no longer with off")
	cmd.MarkFlagsMutuallyExclusive("list", "schedule")
	cmd.RunE = cli.Run(func(cmd *cobra.Command, _ []string) error {
		switch {
		case list:
			return g.listBackups(cmd)
		case cmd.Flags().Changed("schedule"):
			return o.onExisting(cmd, func(ctx context.Context, c *spec.Cluster, options cluster.Options) (*cluster.Result, error) {
				return cluster.ScheduleBackups(ctx, c, options, calendar)
			}, "done; `systemctl list-timers 'lbcluster-*'` shows what is scheduled")
		}
		return o.onExisting(cmd, cluster.BackUp, "backed up")
	})
	return cmd
}

func (g *globals) listBackups(cmd *cobra.Command) error {
	c, dir, err := g.loadIfAny(cmd)
	if err != nil {
		return err
	}
	where, entries, err := cluster.ListBackups(cmd.Context(), c, dir)
	if err != nil {
		return err
	} else if g.json() {
		return cli.PrintJSON(map[string][]cluster.BackupEntry{"backups": entries})
	}
	var rows [][]string
	for _, e := range entries {
		rows = append(rows, []string{e.Name, e.TakenAt.Format("2006-01-02 15:04 MST"), fmt.Sprintf("%.1f MiB", float64(e.Bytes)/(1<<20)), map[bool]string{true: "yes", false: "no"}[e.HasState]})
	}
	_, err = fmt.Print(report.Count(len(rows), "backup"), " in ", cli.Printable(where), "\n", report.StyleFor(os.Stdout).Table("NAME TAKEN SIZE STATE", rows))
	return err
}

func restoreCommand(g *globals) *cobra.Command {
	var (
		lost     []string
		identity string
		cancel   bool
	)
	cmd := &cobra.Command{
		Use:   "restore [BACKUP]",
		Short: "Put the cluster back to a backup",
		Long: `Put etcd back to the named backup, or the latest. All that has changed since is
lost, so while etcd has a quorum, replace a failed master with roll instead. The
backup and its version are verified before anything is touched. Masters whose disk
is gone, and those named by --lost, are made anew; one must be left.`,
		Example: `  sudo lbcluster restore --dry-run
  sudo lbcluster restore --lost master-01,master-02
  sudo lbcluster restore --state-with backup.key`,
		Args: cobra.MaximumNArgs(1),
	}
	o := g.operation(cmd)
	cmd.Flags().StringSliceVar(&lost, "lost", nil, "`masters` to power off and make anew")
	cmd.Flags().StringVar(&identity, "state-with", "", "bring back only the state folder, with the age key in that `file`")
	cmd.Flags().BoolVar(&cancel, "cancel", false, "end a restore whose new masters do not come back, and leave them to roll")
	cmd.MarkFlagsMutuallyExclusive("state-with", "lost", "cancel")
	cmd.MarkFlagsMutuallyExclusive("state-with", "dry-run")
	cmd.RunE = cli.Run(func(cmd *cobra.Command, args []string) error {
		name := append(args, "")[0]
		if cmd.Flags().Changed("state-with") {
			return g.restoreState(cmd, name, identity)
		} else if cancel {
			return o.onExisting(cmd, cluster.CancelRestore, "cancelled; `lbcluster status` shows what is left")
		}
		return o.onExisting(cmd, func(ctx context.Context, c *spec.Cluster, options cluster.Options) (*cluster.Result, error) {
			return cluster.RestoreBackup(ctx, c, options, name, lost)
		}, "restored")
	})
	return cmd
}

func (g *globals) restoreState(cmd *cobra.Command, name, identity string) error {
	c, dir, err := g.load()
	if err == nil {
		name, err = cluster.RestoreState(interruptible(cmd), c, dir, name, identity)
	}
	if err != nil {
		return err
	} else if g.json() {
		return cli.PrintJSON(cluster.Result{OK: true, Backup: name, Changes: []cluster.Change{}, Phases: []cluster.Phase{}})
	}
	g.progress().Say(dir + " is back, from " + name + "; `lbcluster plan` shows what the cluster lacks")
	return nil
}
