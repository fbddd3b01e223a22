package haproxy

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Binary is an installed HAProxy of a version that is new enough.
type Binary struct {
	Path    string
	Version string
}

// ErrNotInstalled is wrapped by FindBinary when there is no HAProxy.
var ErrNotInstalled = errors.New("HAProxy is not installed")

const installMend = "install HAProxy 2.4 or later (`dnf install haproxy` or `apt install haproxy`)"

var versionPattern = regexp.MustCompile(`version ((\d+)\.(\d+)(?:\.\d+)?)`)

// FindBinary checks the HAProxy at path. Without a path it looks in PATH, then
// in the sbin folders, which an ordinary user's PATH lacks.
func FindBinary(ctx context.Context, path string) (Binary, error) {
	candidates := []string{path}
	if path == "" {
		candidates = []string{"haproxy", "/usr/local/sbin/haproxy", "/usr/sbin/haproxy"}
	}
	for _, candidate := range candidates {
		if found, err := exec.LookPath(candidate); err == nil {
			return inspectBinary(ctx, found)
		}
	}
	return Binary{}, fmt.Errorf("%w: found no %s; %s, or name it with --haproxy-binary",
		ErrNotInstalled, strings.Join(candidates, " or "), installMend)
}

func inspectBinary(ctx context.Context, path string) (Binary, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	out, err := Binary{Path: path}.command(ctx, "-v").CombinedOutput()
	match := versionPattern.FindStringSubmatch(string(out))
	if match == nil {
		return Binary{}, fmt.Errorf("`%s -v` names no version (%q, %w); %s", path, firstLine(string(out)),
			errors.Join(err, errors.ErrUnsupported), installMend)
	}
	major, _ := strconv.Atoi(match[2])
	minor, _ := strconv.Atoi(match[3])
	if major < 2 || major == 2 && minor < 4 {
		return Binary{}, fmt.Errorf("%s is HAProxy %s, which is too old; %s", path, match[1], installMend)
	}
	return Binary{Path: path, Version: match[1]}, nil
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	return line
}

func (b Binary) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, b.Path, args...)
	// HAProxy must not speak to systemd in the agent's name.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "NOTIFY_SOCKET=") || strings.HasPrefix(v, "WATCHDOG_")
	})
	cmd.WaitDelay = time.Second
	return cmd
}
