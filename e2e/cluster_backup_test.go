package e2e

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/routedlb/routedlb/cluster"
	"github.com/routedlb/routedlb/internal/lab"
)

// startSSHD serves on another host's address, with the KVM host's files.
func (k *kvm) startSSHD(on *lab.Host, address, hostKey, authorized string) {
	k.host.Shell("mkdir -p /run/sshd; usermod -p '*' root")
	sshd := on.Start(nil, slices.DeleteFunc(k.host.Command(k.host.Shell("command -v sshd"), "-De", "-f", "/dev/null", "-h", k.path(hostKey), "-o", "ListenAddress="+address,
		"-o", fmt.Sprintf("AuthorizedKeysFile=%q", k.path(authorized)), "-o", "StrictModes=no", "-o", "PidFile=none", "-o", "SetEnv=PATH=/usr/local/bin:/usr/bin:/bin"),
		func(word string) bool { return word == "--net" })...)
	k.Await("sshd", func() error { return expect(strings.Contains(sshd.Output(), "listening"), "%s", sshd.Output()) })
}

// startBastion makes the client one, and returns its lines for the cluster file. The KVM host then reaches port 22 nowhere else.
func (k *kvm) startBastion() string {
	address := lab.Internet.Next().String()
	k.host.Shell("for key in jump bastion; do ssh-keygen -q -t ed25519 -N '' -C '' -f $key; done")
	k.startSSHD(k.Client, address, "bastion", "jump.pub")
	k.host.Firewall("table ip closed { chain out { type filter hook output priority 0; ip daddr != " + address + " tcp dport 22 reject; }; }")
	return fmt.Sprintf("bastion: {host: %s, user: root, key_file: jump, host_key: %q}\n", address, k.host.Shell("cat bastion.pub"))
}

// newLoneMaster has the state of version 1, and its master without a guest: a real sshd and etcd, and the stand-ins of OpenShift's scripts.
func newLoneMaster(t *testing.T) (k *kvm, file string) {
	k = newKVM(t)
	project, _ := filepath.Abs("..")
	k.host.Shell(`project='` + project + `'; etcdctl=$(command -v etcdctl)
		mkdir -m 700 ocp.cluster ocp.cluster/keys; cp "$project/cluster/internal/state/testdata/v1/state.json" ocp.cluster
		for key in id_ed25519 host-master-00; do ssh-keygen -q -t ed25519 -N '' -f ocp.cluster/keys/$key; done
		echo "192.168.11.20 $(cat ocp.cluster/keys/host-master-00.pub)" > ocp.cluster/keys/known_hosts
		mkdir bin; cp "$project"/internal/lab/standin/node/scripts/* "$etcdctl" bin; rm bin/flock; mount --bind bin /usr/local/bin
		useradd --non-unique --uid 0 --no-log-init --password '*' --home-dir / core 2>/dev/null
		mkdir -p /etc/kubernetes/manifests /etc/machine-config-daemon; echo address=192.168.11.20 > /run/stand-in.env
		echo '{"metadata": {"annotations": {"machineconfiguration.openshift.io/release-image-version": "4.19.0"}}}' > /etc/machine-config-daemon/currentconfig`)
	k.host.IP("address add 192.168.11.20/32 dev lo")
	k.startSSHD(k.host.Host, "192.168.11.20", "ocp.cluster/keys/host-master-00", "ocp.cluster/keys/id_ed25519.pub")
	k.host.Start(nil, "etcd", "--data-dir", k.Dir+"/etcd", "--listen-client-urls", "http://192.168.11.20:2379", "--advertise-client-urls", "http://192.168.11.20:2379")
	k.Await("etcd", func() error {
		_, err := k.host.Try("", "etcdctl", "--endpoints", "192.168.11.20:2379", "put", "a", "b")
		return err
	})
	return k, fromJSON[struct{ File string }](t, readFile(t, k.path("ocp.cluster/state.json"))).File
}

func (k *kvm) backups() (names []string) {
	k.t.Helper()
	for _, entry := range fromJSON[struct{ Backups []cluster.BackupEntry }](k.t, k.ok("backup", "--list", "-o", "json")).Backups {
		names = append(names, entry.Name)
	}
	return names
}

func (k *kvm) backUp() string {
	k.t.Helper()
	return fromJSON[cluster.Result](k.t, k.ok("backup", "-o", "json")).Backup
}

func (k *kvm) newAgeKey(name string) (recipient string) {
	identity, _ := age.GenerateX25519Identity()
	k.host.WriteFile(name, identity.String()+"\r\n")
	return identity.Recipient().String()
}

// checkDamageIsRefused spoils a backup in the folder backups in each way, and mends it again.
func (k *kvm) checkDamageIsRefused(name string) {
	const resum = "; sha256sum manifest.json s* > SHA256SUMS"
	for damage, want := range map[string]string{
		"truncate -s -4096 snapshot_*": "does not have its checksum",
		"printf x | dd conv=notrunc status=none bs=1 seek=5000 of=$(echo snapshot_*)" + resum: "etcd's own hash",
		"truncate -s -4 static_*" + resum:       "tar.gz is truncated or altered",
		"sed -i s/4.19.0/4.19.1/ manifest.json": "manifest.json does not have its checksum",
		"truncate -s -9 SHA256SUMS":             "SHA256SUMS is truncated",
		"rm snapshot_*" + resum:                 "holds 0 snapshots",
		"sed -i s/4.19.0/4.19.1/ m*" + resum:    "is of OpenShift 4.19.1, and master-00 runs 4.19.0",
		`sed -i 's/n": 1/n": 2/' m*` + resum:    "format version 2",
	} {
		k.host.Shell("cp -a backups/" + name + " whole; cd backups/" + name + "; " + damage)
		contains(k.t, k.fails("restore", "--yes"), want, "nothing has changed")
		k.host.Shell("rm -r backups/" + name + "; mv whole backups/" + name)
	}
}

// The steps build on each other.
func TestBackups(t *testing.T) {
	t.Parallel()
	k, file := newLoneMaster(t)
	original := readFile(t, k.path("ocp.cluster/state.json"))
	recipient := k.newAgeKey("backup.key")
	k.host.WriteFile("cluster.yaml", file+"backup: {to: backups, keep: 2, encrypt_to: "+recipient+"}\n")

	t.Log("retention takes the oldest and the unfinished, and nothing of another cluster")
	const foreign = "ocp-00000000-20200101T000000Z"
	k.host.Shell("mkdir -p backups/" + foreign + " backups/ocp-6f1d2c3b-20200101T000000Z; cd backups; touch notes " + foreign + "/SHA256SUMS ocp-6f1d2c3b-20200101T000000Z/snapshot_1.db")
	taken := []string{k.backUp(), k.backUp(), k.backUp()}
	if got := k.backups(); !slices.Equal(got, []string{taken[2], taken[1], foreign}) || k.host.Shell("ls backups | wc -l") != "4" {
		t.Errorf("got %v of %v", got, taken)
	}
	if open := k.host.Shell("cd backups/" + taken[2] + "; sha256sum --quiet -c SHA256SUMS; etcdctl snapshot status snapshot_* >&2 2>/dev/null; find . -perm /077; ! grep -rl 'PRIVATE KEY' .; find /var/tmp -name 'lbcluster*'"); strings.Contains(open, "/") {
		t.Errorf("exposed: %s", open)
	}

	t.Log("the older state was copied aside, and upgraded")
	if readFile(t, k.path("ocp.cluster/state.json.v1")) != original || !strings.Contains(readFile(t, k.path("ocp.cluster/state.json")), `"version": 2`) {
		t.Error(k.host.Shell("head ocp.cluster/state.json*"))
	}

	t.Log("a backup that fails costs none")
	k.host.Shell("touch /run/progressing")
	contains(t, k.fails("backup"), "the etcd operator is progressing")
	k.host.Shell("rm /run/progressing; test -e backups/" + taken[1])
	contains(t, k.fails("restore", foreign), "this cluster has no backup")
	k.host.Shell("truncate -s -1 backups/" + taken[2] + "/snapshot_*")
	contains(t, k.fails("restore", "--yes"), "truncated or altered", "nothing has changed")

	k.checkStateComesBack(taken[1])
	k.checkBucket(file, recipient)
	k.checkTimer(file)
	k.checkBastion(file)
}

func (k *kvm) checkStateComesBack(name ...string) {
	k.t.Log("the state folder comes back with the right key alone, and over nothing")
	k.newAgeKey("other.key")
	restore := func(key string) []string {
		return append([]string{"restore", "--dir", "again", "--state-with", key}, name...)
	}
	contains(k.t, k.fails(restore("other.key")...), "does not open the backup")
	k.host.WriteFile("other.yaml", edit(k.t, readFile(k.t, k.path("cluster.yaml")), "example.test", "staging.test"))
	contains(k.t, k.fails(append(restore("backup.key"), "-f", "other.yaml")...), "differs from the file in base_domain")
	k.ok(restore("backup.key")...)
	contains(k.t, k.fails(restore("backup.key")...), "is not empty")
	k.ok("ssh", "--dir", "again", "master-00", "true")
	k.host.Shell("diff -r again/keys ocp.cluster/keys; rm -r again")
}

func (k *kvm) checkBucket(file, recipient string) {
	t := k.t
	t.Log("the same holds in S3")
	k.host.WriteFile("s3.json", `{"identities": [{"name": "test", "credentials": [{"accessKey": "TESTKEY", "secretKey": "TESTSECRET"}], "actions": ["Admin", "Read", "Write", "List"]}]}`)
	k.host.Shell("mkdir s3")
	server := k.host.Start(nil, k.host.Command(lab.Tools("cloud/bin/weed"), "server", "-ip", "127.0.0.1", "-dir", "s3", "-master.volumeSizeLimitMB", "16", "-volume.max", "32", "-s3", "-s3.config", "s3.json")...)
	defer server.Kill()
	s3 := func(method, path string) error {
		_, err := k.host.Try("", "curl", "-sSf", "-X", method, "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "--data", "", "--aws-sigv4", "aws:amz:us-east-1:s3",
			"--user", "TESTKEY:TESTSECRET", "http://127.0.0.1:8333/vault"+path)
		return err
	}
	k.AwaitUpTo(emulated, "a bucket", func() error { return s3("PUT", "") })
	k.host.WriteFile("cluster.yaml", file+"backup: {to: s3://vault/a/b, keep: 2, endpoint: 'http://127.0.0.1:8333', credentials_file: aws, encrypt_to: ["+recipient+"]}\n")
	k.host.WriteFile("aws", edit(t, accessKey, "TESTSECRET", "WRONG"))
	contains(t, k.fails("backup"), "the backups in s3://vault/a/b: ", "signature")
	k.host.WriteFile("aws", accessKey)
	taken := []string{k.backUp(), k.backUp(), k.backUp()}
	if got := k.backups(); !slices.Equal(got, []string{taken[2], taken[1]}) || s3("GET", "/a/b/"+taken[0]+"/manifest.json") == nil {
		t.Errorf("got %v of %v", got, taken)
	}
	k.checkStateComesBack()
	if err := s3("PUT", "/a/b/"+taken[2]+"/manifest.json"); err != nil {
		t.Fatal(err)
	}
	contains(t, k.fails("restore", "--yes"), "truncated or altered", "nothing has changed")
	if strings.Contains(k.said, "TESTSECRET") {
		t.Error("the key was shown")
	}
}

func (k *kvm) checkTimer(file string) {
	t := k.t
	t.Log("a timer takes them, until it is removed")
	k.host.WriteFile("cluster.yaml", file)
	contains(t, k.fails("backup", "--schedule", "daily"), "does not run systemd")
	m := bootStandIn(t, k.Lab, k.host.Host)
	defer m.PowerOff()
	m.WriteFile("/lbcluster", readFile(t, releaseBin+"/lbcluster"))
	for _, name := range []string{"cluster.yaml", "ocp.cluster/state.json", "ocp.cluster/keys/id_ed25519", "ocp.cluster/keys/host-master-00"} {
		m.WriteFile("/100% $mine/"+name, readFile(t, k.path(name)))
	}
	const schedule = "chmod +x /lbcluster; cd /100*; /lbcluster backup --schedule "
	contains(t, m.Shell(schedule+"sometimes 2>&1 || true"), "no time that systemd knows")
	m.Shell(schedule + "'*:*:0/3'; rm cluster.yaml")
	k.AwaitUpTo(emulated, "a backup", func() error { _, err := m.TryShell("ls /100*/ocp.backups/*/SHA256SUMS"); return err })
	// It is refused while a backup runs.
	k.Await("the timer's removal", func() error { _, err := m.TryShell(schedule + "off --dir ocp.cluster"); return err })
	if left := m.Shell("find /etc/systemd -name 'lbcluster*'; systemctl list-timers --no-legend 'lbcluster*'"); left != "" {
		t.Errorf("left: %s", left)
	}
}

func (k *kvm) checkBastion(file string) {
	t := k.t
	t.Log("SSH goes through the bastion, and trusts only its pinned key")
	address := lab.Internet.Next().String()
	bastion := k.startBastion()
	k.host.WriteFile("cluster.yaml", file)
	contains(t, k.fails("backup"), "no answer over SSH")
	k.host.WriteFile("cluster.yaml", file+edit(t, bastion, k.host.Shell("cat bastion.pub"), k.host.Shell("cat jump.pub")))
	contains(t, k.fails("backup"), "does not have the pinned key")
	k.host.WriteFile("cluster.yaml", file+edit(t, bastion, "key_file: jump", "key_file: bastion"))
	contains(t, k.fails("backup"), "refuses the key")
	k.host.WriteFile("cluster.yaml", file+edit(t, bastion, "key_file: jump, ", ""))
	k.host.Shell("ssh-agent sh -ec 'ssh-add -q jump; " + k.bin + "/lbcluster backup'")
	k.host.WriteFile("cluster.yaml", file+bastion)
	k.backUp()
	contains(t, k.ok("ssh", "master-00", "echo $SSH_CLIENT"), address+" ")
}
