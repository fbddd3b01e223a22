package agent

import (
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

// notifySystemd does nothing outside systemd. If it fails, systemd's own timeouts say so.
func notifySystemd(state string) { _, _ = daemon.SdNotify(false, state) }

// watchdogTicks returns nil when systemd keeps no watchdog.
func watchdogTicks() <-chan time.Time {
	limit, _ := daemon.SdWatchdogEnabled(false)
	return time.Tick(limit / 3)
}
