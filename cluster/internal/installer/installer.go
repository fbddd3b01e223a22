// Package installer runs openshift-install.
package installer

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/routedlb/routedlb/cluster/internal/images"
)

// Installer is the program, and the folder that it works in.
type Installer struct {
	Path, Dir string
	// Progress is told each line that it logs.
	Progress func(string)
}

var exitCauses = map[int]string{
	3: "it refuses the install-config", 4: "the infrastructure failed", 5: "the bootstrap failed",
	6: "the install failed", 7: "the cluster's operators did not become stable", 8: "it was interrupted",
}

func (i Installer) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, i.Path, args...)
	// One that outlived a killed run would share the folder with the next.
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}, time.Second
	return cmd
}

// Version also proves that the program runs.
func (i Installer) Version(ctx context.Context) (string, error) {
	out, err := i.command(ctx, "version").Output()
	if words := strings.Fields(string(out)); err == nil && len(words) >= 2 {
		return words[1], nil
	}
	return "", fmt.Errorf("`%s version` does not work (%w); set openshift_installer to the program's path", i.Path, cmp.Or(err, errors.New("it prints no version")))
}

// Image returns the nodes' image that fits this installer.
func (i Installer) Image(ctx context.Context) (images.Source, error) {
	out, err := i.command(ctx, "coreos", "print-stream-json").Output()
	if err != nil {
		return images.Source{}, fmt.Errorf("the installer cannot name its image (%w), as none before 4.8 can; set node_image", err)
	}
	return parseStream(out)
}

func parseStream(text []byte) (images.Source, error) {
	var stream struct {
		Architectures map[string]struct {
			Artifacts map[string]struct {
				Formats map[string]struct{ Disk images.Source }
			}
		}
	}
	_ = json.Unmarshal(text, &stream) // what is not there is reported below
	for _, format := range []string{"qcow2.gz", "qcow2.xz"} {
		if disk := stream.Architectures["x86_64"].Artifacts["qemu"].Formats[format].Disk; disk.URL != "" && disk.SHA256 != "" {
			return disk, nil
		}
	}
	return images.Source{}, errors.New("the installer's stream data has no QEMU image for x86_64; set node_image")
}

// Kubeconfig is the path of the administrator's.
func (i Installer) Kubeconfig() string { return filepath.Join(i.Dir, "auth", "kubeconfig") }

// PasswordFile holds kubeadmin's.
func (i Installer) PasswordFile() string { return filepath.Join(i.Dir, "auth", "kubeadmin-password") }

// Log is the installer's own.
func (i Installer) Log() string { return filepath.Join(i.Dir, ".openshift_install.log") }

var logLine = regexp.MustCompile(`^(?:level=(\w+) msg=|([A-Z]+) +)(?:"(.*)"|(.*))$`)

// Run runs a command in the folder.
func (i Installer) Run(ctx context.Context, args ...string) error {
	// The death signal follows the thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	cmd := i.command(ctx, append(args, "--dir", i.Dir)...)
	output, err := cmd.StderrPipe()
	if cmd.Stdout = cmd.Stderr; err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return fmt.Errorf("%w; set openshift_installer to the program's path", err)
	}
	var last []string
	lines := bufio.NewScanner(output)
	for lines.Buffer(nil, 16<<20); lines.Scan(); {
		line := logLine.ReplaceAllString(string(i.redact(lines.Bytes())), "$3$4")
		last = append(last[max(len(last)-2, 0):], fmt.Sprintf("%.500s", line))
		i.Progress(line)
	}
	err = cmd.Wait()
	if scrubbing := i.Scrub(); err == nil || ctx.Err() != nil {
		return errors.Join(ctx.Err(), scrubbing)
	}
	cause, known := exitCauses[cmd.ProcessState.ExitCode()]
	if !known {
		cause = err.Error()
	}
	return fmt.Errorf("`openshift-install %s`: %s. It ended with:\n  %s\nIts log is %s", strings.Join(args[:2], " "), cause, strings.Join(last, "\n  "), i.Log())
}

func (i Installer) redact(text []byte) []byte {
	if password, _ := os.ReadFile(i.PasswordFile()); len(bytes.TrimSpace(password)) > 0 {
		return bytes.ReplaceAll(text, bytes.TrimSpace(password), []byte("(hidden)"))
	}
	return text
}

// Scrub takes kubeadmin's password out of the installer's log, which people attach to reports.
func (i Installer) Scrub() error {
	text, _ := os.ReadFile(i.Log())
	if clean := i.redact(text); !bytes.Equal(clean, text) {
		return os.WriteFile(i.Log(), clean, 0o600)
	}
	return nil
}
