// Package master runs OpenShift's own tools for etcd on a master, over SSH, so that they work
// without the API. Each change holds a lock there, since that of a run which was killed may still be under way.
package master

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/routedlb/routedlb/cluster/internal/remote"
)

// Master is one machine.
type Master struct{ Machine remote.Machine }

const (
	lookLimit = 45 * time.Second
	// A backup holds every secret of the cluster, so these are private, and emptied after use.
	outgoing = "/var/tmp/lbcluster-backup"
	incoming = "/var/tmp/lbcluster-restore"
)

func (m Master) look(ctx context.Context, script string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, lookLimit)
	defer cancel()
	return m.Machine.Run(ctx, script, nil)
}

// change sends the output to a file, so that a connection which drops cannot end script half-way.
func (m Master) change(ctx context.Context, script string) error {
	_, err := m.Machine.Run(ctx, `exec 9>/run/lbcluster.lock; flock 9
trap '[ $? = 0 ] || tail -n 8 /var/log/lbcluster.log >&2' EXIT
(`+script+`) > /var/log/lbcluster.log 2>&1 9>&-`, nil)
	return err
}

// Version is a release of OpenShift, such as 4.19.3.
type Version string

var release = regexp.MustCompile(`^(\d+)\.(\d+)\.[\w.+-]+$`)

// Since reports whether v is that release or a later one.
func (v Version) Since(major, minor int) bool {
	parts := release.FindStringSubmatch(string(v))
	if parts == nil {
		return false
	}
	first, _ := strconv.Atoi(parts[1])
	second, _ := strconv.Atoi(parts[2])
	return first > major || first == major && second >= minor
}

// Version is that of the config which the machine runs.
func (m Master) Version(ctx context.Context) (Version, error) {
	const file = "/etc/machine-config-daemon/currentconfig"
	text, err := m.look(ctx, "cat "+file)
	if err != nil {
		return "", err
	}
	var config struct {
		Metadata struct{ Annotations map[string]string }
	}
	_ = json.Unmarshal(text, &config) // what is not there is reported below
	if found := config.Metadata.Annotations["machineconfiguration.openshift.io/release-image-version"]; release.MatchString(found) {
		return Version(found), nil
	}
	return "", errors.New(file + " names no release of OpenShift")
}

var backupFile = regexp.MustCompile(`(?m)^([0-9a-f]{64})  ((?:snapshot|static_kuberesources)_[\w.-]+)$`)

// BackUp puts a new snapshot and the static pods' resources into folder, and returns their SHA-256 on the master, by name.
func (m Master) BackUp(ctx context.Context, folder string) (sums map[string]string, err error) {
	defer func() { _, _ = m.look(ctx, "rm -rf "+outgoing) }() // else the next backup does it
	if err := m.change(ctx, fmt.Sprintf("rm -rf %[1]s; mkdir -m 700 %[1]s; /usr/local/bin/cluster-backup.sh %[1]s", outgoing)); err != nil {
		return nil, fmt.Errorf("cluster-backup.sh: %w", err)
	}
	listing, err := m.Machine.Run(ctx, "cd "+outgoing+"; sha256sum *", nil)
	sums = map[string]string{}
	for _, line := range backupFile.FindAllStringSubmatch(string(listing), -1) {
		if sums[line[2]] = line[1]; err == nil {
			err = m.download(ctx, outgoing+"/"+line[2], filepath.Join(folder, line[2]))
		}
	}
	return sums, err
}

func (m Master) download(ctx context.Context, from, to string) error {
	file, err := os.OpenFile(to, os.O_CREATE|os.O_TRUNC|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(m.Machine.Stream(ctx, "cat "+from, nil, file), file.Close())
}

// Receive takes the files of folder that sums names, for Restore, and checks them where they land.
func (m Master) Receive(ctx context.Context, folder string, sums map[string]string) error {
	if err := m.change(ctx, fmt.Sprintf("rm -rf %[1]s; mkdir -m 700 %[1]s", incoming)); err != nil {
		return err
	}
	for name, sum := range sums {
		file, err := os.Open(filepath.Join(folder, name))
		if err != nil {
			return err
		}
		var answer strings.Builder
		err = m.Machine.Stream(ctx, fmt.Sprintf("cd %s; cat > %s; sha256sum %[2]s", incoming, remote.Quote(name)), file, &answer)
		if file.Close(); err != nil {
			return err
		} else if !strings.HasPrefix(answer.String(), sum) {
			return fmt.Errorf("%s was changed on its way; try again", name)
		}
	}
	return nil
}

// DisableEtcd stops it. It is for 4.18 and later, whose members set their old data aside as they join again.
func (m Master) DisableEtcd(ctx context.Context) error {
	return m.change(ctx, "/usr/local/bin/disable-etcd.sh")
}

// StopControlPlane is for earlier releases, whose other static pods must stop too, and whose data must go.
func (m Master) StopControlPlane(ctx context.Context) error {
	return m.change(ctx, `aside=/var/lib/lbcluster-before-restore; mkdir -p -m 700 $aside
for pod in etcd kube-apiserver kube-controller-manager kube-scheduler; do
	[ ! -e /etc/kubernetes/manifests/$pod-pod.yaml ] || mv /etc/kubernetes/manifests/$pod-pod.yaml $aside
	tries=0
	while running=$(crictl ps -q --name "^$pod\$"); [ -n "$running" ]; do
		[ $((tries += 1)) -lt 600 ] || { echo "$pod does not stop"; exit 1; }
		sleep 1
	done
done
[ ! -e /var/lib/etcd/member ] || { rm -rf $aside/member; mv /var/lib/etcd/member $aside; }`)
}

// Restore starts etcd as a cluster of one, from what Receive took.
func (m Master) Restore(ctx context.Context) error {
	if err := m.change(ctx, "/usr/local/bin/cluster-restore.sh "+incoming+"; rm -rf "+incoming); err != nil {
		return fmt.Errorf("cluster-restore.sh: %w", err)
	}
	return nil
}
