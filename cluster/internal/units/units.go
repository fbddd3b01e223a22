// Package units installs and removes the systemd units of one cluster.
package units

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/google/renameio/v2"
)

func path(name string) string { return "/etc/systemd/system/" + name }

var quoting = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "%", "%%", "\n", `\n`)

// Quote makes text one word of a unit's line. In a command, that must start with a colon, which keeps variables unexpanded.
func Quote(text string) string { return `"` + quoting.Replace(text) + `"` }

// Systemctl runs that.
func Systemctl(ctx context.Context, args ...string) error {
	if out, err := exec.CommandContext(ctx, "systemctl", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("`systemctl %s`: %s", strings.Join(args, " "), strings.TrimSpace(string(out)))
	}
	return nil
}

// Write replaces a unit's file.
func Write(name, text string) error {
	return renameio.WriteFile(path(name), []byte(text), 0o644, renameio.IgnoreUmask())
}

// Enable has a unit that was written run now, and after a reboot.
func Enable(ctx context.Context, name string) error {
	return errors.Join(Systemctl(ctx, "daemon-reload"), Systemctl(ctx, "enable", "--now", name))
}

// Remove stops and removes a unit, if there is one.
func Remove(ctx context.Context, name string) error {
	if _, err := os.Stat(path(name)); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err := Systemctl(ctx, "disable", "--now", name); err != nil {
		return err
	}
	return errors.Join(os.Remove(path(name)), Systemctl(ctx, "daemon-reload"))
}
