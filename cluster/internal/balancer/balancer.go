// Package balancer sets up one load balancer over SSH. Each change holds a lock
// there, since that of a run which was killed may still be under way.
package balancer

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/cluster/internal/remote"
	"github.com/routedlb/routedlb/cluster/spec"
)

// Balancer is a machine, and its node in the LB file.
type Balancer struct {
	Name    string
	Machine remote.Machine
}

const (
	installedMark = "/var/lib/lbcluster-installed"
	incoming      = "/etc/routedlb/incoming.yaml"

	lookLimit   = time.Minute
	changeLimit = 20 * time.Minute
)

func (b Balancer) look(ctx context.Context, script string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, lookLimit)
	defer cancel()
	return b.Machine.Run(ctx, script, nil)
}

// change stores content at path, and runs script unless that was cut short. Its output goes
// to a file, so that a connection which drops cannot end a package manager half-way.
func (b Balancer) change(ctx context.Context, path string, content []byte, script string) error {
	ctx, cancel := context.WithTimeout(ctx, changeLimit)
	defer cancel()
	_, err := b.Machine.Run(ctx, fmt.Sprintf(`exec 9>/run/lbcluster.lock; flock 9
(umask 077; cat > %[1]s)
[ "$(wc -c < %[1]s)" = %[2]d ]
trap '[ $? = 0 ] || tail -n 15 /var/log/lbcluster.log >&2' EXIT
(%[3]s) > /var/log/lbcluster.log 2>&1 9>&-`, path, len(content), script), bytes.NewReader(content))
	return err
}

// Installed reports whether Install has run to its end.
func (b Balancer) Installed(ctx context.Context) (bool, error) {
	out, err := b.look(ctx, "if [ -e "+installedMark+" ]; then echo yes; fi")
	return len(out) > 0, err
}

var installers = map[string]string{
	".rpm": `command -v dnf || { echo "the image has no dnf; give loadbalancer.package a deb"; exit 1; }
		dnf install -y -q "$package"`,
	".deb": `command -v dpkg || { echo "the image has no dpkg; give loadbalancer.package an RPM"; exit 1; }
		export DEBIAN_FRONTEND=noninteractive
		dpkg -i "$package" || { apt-get update -qq; apt-get -o DPkg::Lock::Timeout=300 install -y -qq --fix-broken "$package"; }`,
}

// Install installs the RPM or deb at path. What that needs comes from the image's repositories, through proxy.
func (b Balancer) Install(ctx context.Context, path string, proxy spec.Proxy) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	const proxyFile = "/run/lbcluster-proxy"
	var environment string
	if proxy.HTTP+proxy.HTTPS != "" {
		environment = "{ read -r http_proxy; read -r https_proxy; read -r no_proxy; } < " + proxyFile + "; export http_proxy https_proxy no_proxy\n"
		if err := b.change(ctx, proxyFile, fmt.Appendf(nil, "%s\n%s\n%s\n", proxy.HTTP, proxy.HTTPS, strings.Join(proxy.NoProxy, ",")), ":"); err != nil {
			return err
		}
	}
	target := fmt.Sprintf("/var/tmp/routedlb-%.4x%s", sha256.Sum256(content), filepath.Ext(path))
	return b.change(ctx, target, content, fmt.Sprintf("%spackage=%s\n%s\nrm $package; sync; touch %s", environment, target, installers[filepath.Ext(path)], installedMark))
}

// Start gives file to an agent that does not run, and has that run from now on. On a busy host that can take more than one try.
func (b Balancer) Start(ctx context.Context, file []byte) error {
	return b.change(ctx, incoming, file, fmt.Sprintf(`if ! systemctl -q is-active routedlb; then
			install -m 640 -g routedlb %s /etc/routedlb/config.yaml
			sed -i 's/^#* *NODE=.*/NODE=%s/' /etc/routedlb/lbagent.env
			if firewall-cmd -q --state 2>/dev/null; then lbctl firewall --open --node %[2]s; fi
			systemctl -q enable routedlb
			sync
			systemctl restart routedlb || systemctl start routedlb || systemctl start routedlb || { journalctl -n 10 -o cat -u routedlb; exit 1; }
		fi
		rm %[1]s`, incoming, b.Name))
}

// Apply puts file in force, or leaves all as it was.
func (b Balancer) Apply(ctx context.Context, file []byte) error {
	return b.change(ctx, incoming, file, "lbctl apply --watch 2s "+incoming+"; rm "+incoming)
}

// Drain withdraws the VIPs, and gives the connections that it can wait for some time to end.
func (b Balancer) Drain(ctx context.Context) error {
	// It also fails when only the wait has run out, so the status decides.
	_, err := b.look(ctx, "lbctl drain --timeout 30s >&2")
	if status, failure := b.Status(ctx); failure != nil || len(Advertised(status)) > 0 {
		return errors.Join(errors.New("it has not withdrawn its VIPs"), err, failure)
	}
	return nil
}

// Undrain ends a drain, if there is one.
func (b Balancer) Undrain(ctx context.Context) error {
	_, err := b.look(ctx, "lbctl undrain")
	return err
}

// Advertised returns the VIPs that a router is being given.
func Advertised(status *api.Status) (vips []netip.Addr) {
	for _, vip := range status.VIPs {
		if vip.Advertised {
			vips = append(vips, vip.Address)
		}
	}
	return vips
}

// ConnectionsTo counts those that the proxy has open to a node, also in its older workers.
func (b Balancer) ConnectionsTo(ctx context.Context, node netip.Addr) (int, error) {
	out, err := b.look(ctx, fmt.Sprintf("ss -Htn state established dst %s and not dport = :22", node))
	return bytes.Count(out, []byte("\n")), err
}

// Authorize makes keys the only ones that log in as we do.
func (b Balancer) Authorize(ctx context.Context, keys []string) error {
	return b.change(ctx, "/run/lbcluster-keys", []byte(strings.Join(keys, "\n")+"\n"), fmt.Sprintf(
		`cd ~%[1]s/.ssh; install -m 600 -o %[1]s /run/lbcluster-keys new; sync new; mv new authorized_keys`, b.Machine.User))
}

// File returns the one that is both in force and on disk, or nothing.
func (b Balancer) File(ctx context.Context) ([]byte, error) {
	return b.look(ctx, `text=$(lbctl config); [ "$text" = "$(cat /etc/routedlb/config.yaml)" ]; cat /etc/routedlb/config.yaml`)
}

// Status is the agent's.
func (b Balancer) Status(ctx context.Context) (*api.Status, error) {
	// It exits 1 for a node that is not healthy.
	out, err := b.look(ctx, "lbctl status -o json")
	var status api.Status
	if json.Unmarshal(out, &status) == nil && status.Version != "" {
		return &status, nil
	}
	if errors.Is(err, remote.ErrUnreachable) {
		return nil, err
	}
	return nil, fmt.Errorf("the agent does not answer; `lbcluster ssh %s -- sudo journalctl -u routedlb` says why", b.Name)
}

// Down reports whether there is no session with n.
func Down(n api.Neighbor) bool { return n.State != "established" }

// Logs are for a report of a failure.
func (b Balancer) Logs(ctx context.Context) ([]byte, error) {
	return b.look(ctx, `exec 2>&1; set +e; cat /var/log/lbcluster.log; lbctl status --backends; journalctl -n 500 --no-pager -u 'routedlb*'; true`)
}
