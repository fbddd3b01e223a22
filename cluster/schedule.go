package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/coreos/go-systemd/v22/util"

	"github.com/routedlb/routedlb/cluster/internal/state"
	"github.com/routedlb/routedlb/cluster/internal/units"
	"github.com/routedlb/routedlb/cluster/spec"
)

// ScheduleOff is the calendar that removes the timer.
const ScheduleOff = "off"

func backupUnit(s *state.State, kind string) string {
	return "lbcluster-" + s.Volume("backup") + "." + kind
}

const (
	backupService = `# Written by lbcluster backup --schedule, and removed by lbcluster destroy.
[Unit]
Description=Backup of the cluster %[1]s
Wants=network-online.target
After=network-online.target
RequiresMountsFor=%[3]s %[4]s
StartLimitIntervalSec=1h
StartLimitBurst=4

[Service]
Type=oneshot
User=root
WorkingDirectory=/
ExecStart=:%[2]s backup --file= --dir %[3]s
Restart=on-failure
RestartSec=10min
`
	backupTimer = `# Written by lbcluster backup --schedule, and removed by lbcluster destroy.
[Unit]
Description=Backups of the cluster %s

[Timer]
OnCalendar=%s
Persistent=true

[Install]
WantedBy=timers.target
`
)

// ScheduleBackups has systemd take them at the times of calendar, which is as OnCalendar takes it.
func ScheduleBackups(ctx context.Context, c *spec.Cluster, o Options, calendar string) (*Result, error) {
	return operate("backup --schedule", c, o, installed, func(r *run) error {
		timer := backupUnit(r.State, "timer")
		switch {
		case !util.IsRunningSystemd():
			return errors.New("this machine does not run systemd; have cron run `lbcluster backup` instead")
		case os.Geteuid() != 0:
			return errors.New("a timer takes root; use sudo")
		case calendar == ScheduleOff:
			return inTurn(ctx, func() error { return r.review([]Change{{Action: Remove, Kind: KindTimer, Name: timer}}, false) },
				func() error { return unschedule(ctx, r.State) })
		case strings.ContainsAny(calendar, "\r\n\\%") || exec.CommandContext(ctx, "systemd-analyze", "calendar", "--", calendar).Run() != nil:
			return fmt.Errorf("%.60q is no time that systemd knows; write one such as daily, or '*-*-* 03:00'", calendar)
		case r.Cluster.Backup.InS3() && r.Cluster.Backup.CredentialsFile == "", r.Cluster.Bastion != nil && r.Cluster.Bastion.KeyFile == "":
			return errors.New("a timer has neither your variables nor your SSH agent; set backup.credentials_file for a bucket, and bastion.key_file for a bastion")
		}
		return inTurn(ctx,
			func() error { _, _, err := r.ownBackups(ctx); return unchanged(err) },
			func() error {
				return r.review([]Change{{Action: Create, Kind: KindTimer, Name: timer, Why: calendar}}, false)
			},
			func() error {
				return units.Write(backupUnit(r.State, "service"), fmt.Sprintf(backupService, r.Cluster.DNSName(), units.Quote(o.Program), units.Quote(string(r.Dir)),
					map[bool]string{true: units.Quote(r.Cluster.Backup.To)}[filepath.IsAbs(r.Cluster.Backup.To)]))
			},
			func() error { return units.Write(timer, fmt.Sprintf(backupTimer, r.Cluster.DNSName(), calendar)) },
			func() error { return units.Enable(ctx, timer) })
	})
}

func unschedule(ctx context.Context, s *state.State) error {
	return inTurn(ctx, func() error { return units.Remove(ctx, backupUnit(s, "timer")) }, func() error { return units.Remove(ctx, backupUnit(s, "service")) })
}
