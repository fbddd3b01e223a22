package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/routedlb/routedlb/internal/lab/standin"
)

// This file plays the etcd operator and the kubelet's static pods, around the real etcd and etcdctl.

const (
	etcdManifest = "/etc/kubernetes/manifests/etcd-pod.yaml"
	apiManifest  = "/etc/kubernetes/manifests/kube-apiserver-pod.yaml"
	hasJoined    = "/var/lib/etcd/joined"
	etcdSecrets  = "/api/v1/namespaces/openshift-etcd/secrets"
)

type member struct {
	ID        uint64
	Name      string
	PeerURLs  []string
	IsLearner bool
}

func peerURL(address netip.Addr) string { return fmt.Sprintf("http://%s:2380", address) }

func etcdctl(at netip.Addr, args ...string) ([]byte, error) {
	cmd := exec.Command("etcdctl", append([]string{fmt.Sprintf("--endpoints=http://%s:2379", at), "--command-timeout=10s"}, args...)...)
	cmd.Stderr = os.Stderr
	return cmd.Output()
}

// members returns them, and a voter that has answered.
func (n *node) members() (all []member, voter netip.Addr, err error) {
	for _, at := range append([]netip.Addr{n.API.Addr()}, n.Members...) {
		var list struct{ Members []member }
		if at == n.address || !listens(netip.AddrPortFrom(at, 2379)) {
			continue
		}
		if text, _ := etcdctl(at, "member", "list", "-w", "json"); json.Unmarshal(text, &list) == nil {
			return list.Members, at, nil
		}
	}
	return nil, voter, errors.New("no member answers")
}

func (n *node) keepEtcd() {
	for ; !n.ending.Load(); time.Sleep(2 * time.Second) {
		if exists(etcdManifest) {
			n.runEtcd()
		} else if err := n.joinEtcd(); err != nil {
			log.Print("join etcd: ", err)
		}
	}
}

func (n *node) runEtcd() {
	n.etcdRuns.Lock()
	defer n.etcdRuns.Unlock()
	peers, _ := os.ReadFile(etcdManifest)
	clients := fmt.Sprintf("http://%s:2379", n.address)
	cmd := exec.Command("etcd", append([]string{
		"--name", n.name, "--data-dir", "/var/lib/etcd", "--logger", "zap", "--log-level", "error", "--pre-vote", "--listen-client-urls", clients, "--advertise-client-urls", clients,
		"--listen-peer-urls", peerURL(n.address), "--initial-advertise-peer-urls", peerURL(n.address), "--initial-cluster-state", "existing", "--initial-cluster", string(peers),
	}, standin.EtcdTimers...)...)
	cmd.Stderr = os.Stderr
	must(n, cmd.Start())
	ended := make(chan error)
	go func() { ended <- cmd.Wait() }()
	for asked := 0; ; {
		select {
		case <-ended:
			return
		case <-time.After(500 * time.Millisecond):
		}
		if !n.ending.Load() && exists(etcdManifest) && asked == 0 {
			continue
		}
		// As a kubelet does, it kills one that outlasts its grace.
		if asked++; asked == 1 || asked > 40 {
			_ = cmd.Process.Signal(map[bool]syscall.Signal{true: syscall.SIGTERM, false: syscall.SIGKILL}[asked == 1]) // it may have ended
		}
	}
}

// mayJoin holds lbcluster to the steps of OpenShift's procedures.
func (n *node) mayJoin(api standin.Client) error {
	if err := api.Call("GET", "/api/v1/namespaces/kube-system/configmaps/bootstrap", "", nil); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var operator struct {
		Spec struct {
			ForceRedeploymentReason    string
			UnsupportedConfigOverrides map[string]bool
		}
	}
	if err := api.Call("GET", "/apis/operator.openshift.io/v1/etcds/cluster", "", &operator); err != nil {
		return err
	}
	switch older := !strings.Contains(string(must(os.ReadFile(currentConfig))), standin.Version); {
	case !operator.Spec.UnsupportedConfigOverrides["useUnsupportedUnsafeNonHANonProductionUnstableEtcd"]:
		return errors.New("the quorum guard is on")
	case older && exists("/var/lib/etcd/member"):
		return errors.New("the old data is in the way")
	case !exists(hasJoined) && !errors.Is(api.Call("GET", etcdSecrets+"/etcd-peer-"+n.name, "", nil), fs.ErrNotExist):
		return errors.New("the old master's secrets are in the way")
	case older && exists(hasJoined) && operator.Spec.ForceRedeploymentReason == "":
		return errors.New("this release waits for a forced redeployment")
	}
	return nil
}

func (n *node) joinEtcd() error {
	api := n.api(n.AdminToken)
	if err := n.mayJoin(api); err != nil {
		return err
	}
	all, voter, err := n.members()
	at := slices.IndexFunc(all, func(m member) bool { return m.PeerURLs[0] == peerURL(n.address) })
	switch {
	case err != nil:
		return err
	case at < 0 && slices.ContainsFunc(all, func(m member) bool { return m.IsLearner }):
		return errors.New("another is joining")
	case at < 0:
		_, err := etcdctl(voter, "member", "add", n.name, "--learner", "--peer-urls", peerURL(n.address))
		return cmp.Or(err, errors.New("added as a learner"))
	case all[at].Name != "":
		return errors.New("the old member is in the way")
	}
	var peers []string
	for _, m := range all {
		peers = append(peers, cmp.Or(m.Name, n.name)+"="+m.PeerURLs[0])
	}
	for _, pod := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler"} {
		keep("/etc/kubernetes/manifests/"+pod+"-pod.yaml", nil)
	}
	must(n, os.RemoveAll("/var/lib/etcd/member"))
	keep(hasJoined, nil)
	keep(etcdManifest, []byte(strings.Join(peers, ",")))
	go func() {
		for _, kind := range []string{"peer", "serving", "serving-metrics"} {
			insist("make a secret", func() error {
				return api.Call("POST", etcdSecrets, fmt.Sprintf(`{"metadata": {"name": "etcd-%s-%s"}}`, kind, n.name), nil)
			})
		}
		insist("become a voter", func() error {
			now, voter, err := n.members()
			if err == nil && slices.ContainsFunc(now, func(m member) bool { return m.ID == all[at].ID && m.IsLearner }) {
				_, err = etcdctl(voter, "member", "promote", fmt.Sprintf("%x", all[at].ID))
			}
			return err
		})
	}()
	return nil
}

// leaveEtcd removes the member that runs beside the API server, once every master votes.
func (n *node) leaveEtcd() error {
	all, voter, err := n.members()
	voters := slices.DeleteFunc(slices.Clone(all), func(m member) bool { return m.IsLearner || m.Name == "bootstrap" })
	if err != nil || len(voters) < n.Masters {
		return fmt.Errorf("%d masters vote (%w)", len(voters), err)
	}
	if at := slices.IndexFunc(all, func(m member) bool { return m.Name == "bootstrap" }); at >= 0 {
		if voter == n.API.Addr() {
			_, _ = etcdctl(voter, "move-leader", fmt.Sprintf("%x", voters[0].ID)) // it may not lead
		}
		_, err = etcdctl(n.Members[0], "member", "remove", fmt.Sprintf("%x", all[at].ID))
	}
	return err
}
