package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"time"

	"github.com/routedlb/routedlb/cluster/internal/csr"
	"github.com/routedlb/routedlb/cluster/internal/render"
	"github.com/routedlb/routedlb/cluster/internal/state"
	"github.com/routedlb/routedlb/cluster/internal/virt"
	"github.com/routedlb/routedlb/cluster/spec"
)

func findNode(dir, name string) (*state.State, spec.Node, error) {
	s, err := state.Read(stateDir(dir))
	if err != nil {
		return nil, spec.Node{}, err
	}
	for _, n := range s.Cluster.Inventory() {
		if name == n.Name || name == s.Resource(n.Name) || name == n.Name+"."+s.Cluster.DNSName() {
			if retired(s, n) {
				err = errors.New("the bootstrap node has done its job, and is gone; name another node")
			}
			return s, n, err
		}
	}
	return nil, spec.Node{}, fmt.Errorf("the cluster has no node %.80q; `lbcluster inventory` lists them", name)
}

// SSH returns the ssh that logs in to a node with the cluster's key, and trusts only that node's pinned one.
func SSH(dir, node string, command []string) (*exec.Cmd, error) {
	s, n, err := findNode(dir, node)
	if err != nil {
		return nil, err
	}
	user := "core"
	if isBalancer(n) {
		user = render.LBUser
	}
	cmd := exec.Command("ssh", append([]string{
		"-i", state.LoginKeyFile, "-o", "IdentitiesOnly=yes", "-o", "UserKnownHostsFile=" + state.KnownHostsFile, "-o", "GlobalKnownHostsFile=/dev/null",
		"-o", "StrictHostKeyChecking=yes", "-o", "UpdateHostKeys=no", "-l", user, "--", n.IP.String(),
	}, command...)...)
	// ssh would expand spaces and % in a whole path.
	cmd.Dir = string(s.Dir)
	return cmd, cmd.Err
}

// Console joins in and out to a node's serial port, until one of them ends.
func Console(dir, node string, in io.Reader, out io.Writer) error {
	s, n, err := findNode(dir, node)
	if err != nil {
		return err
	}
	host, survey, err := virt.Connect(s.Cluster.DomainOf(n).URI)
	if err != nil {
		return err
	}
	defer host.Close()
	if !survey.Domains[s.Resource(n.Name)].Active {
		return fmt.Errorf("%s does not run; run `lbcluster apply`", n.Name)
	}
	return host.Console(s.MachineMark(n.Name), in, out)
}

// Kubeconfig is the path of the administrator's, for the cluster in dir.
func Kubeconfig(dir string) string {
	return installerOf(&state.State{Cluster: &spec.Cluster{}, Dir: stateDir(dir)}).Kubeconfig()
}

// ApproveCSRs lets the machines of c join, until ctx ends. With once it makes a single
// pass, in which a Node that exists and is not Ready may join again.
func ApproveCSRs(ctx context.Context, c *spec.Cluster, kubeconfig string, once bool, say func(string)) error {
	approver := csr.New(c, kubeconfig, say)
	approver.Attended = once
	for failing := false; ; {
		lacking, err := approver.Pass(ctx)
		if once && lacking != nil {
			say(strings.Join(lacking, ", ") + "; without --once, this stays for the CSRs that follow")
		}
		if once || errors.Is(err, csr.ErrKubeconfig) {
			return err
		}
		if err != nil && !failing && ctx.Err() == nil {
			say(fmt.Sprintf("trying again until the API answers: %v", err))
		}
		failing = err != nil
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(csrPeriod):
		}
	}
}
