package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/routedlb/routedlb/cluster/internal/csr"
	"github.com/routedlb/routedlb/cluster/internal/kube"
	"github.com/routedlb/routedlb/cluster/internal/remote"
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
	n, err := nodeNamed(s, name)
	return s, n, err
}

func nodeNamed(s *state.State, name string) (_ spec.Node, err error) {
	for _, n := range s.Nodes() {
		if name == n.Name || name == s.Resource(n.Name) || name == n.Name+"."+s.Cluster.DNSName() {
			if retired(s, n) {
				err = errors.New("the bootstrap node has done its job, and is gone; name another node")
			}
			return n, err
		}
	}
	return spec.Node{}, fmt.Errorf("the cluster has no node %.80q; `lbcluster inventory` lists them", name)
}

func userOf(n spec.Node) string {
	if isBalancer(n) {
		return render.LBUser
	}
	return "core"
}

func remoteOf(s *state.State, n spec.Node) (remote.Machine, error) {
	login, err := s.LoginKey()
	hostKey, failure := s.HostKey(n.Name)
	if err = errors.Join(err, failure); err != nil {
		return remote.Machine{}, err
	}
	return remote.Machine{Address: n.IP, User: userOf(n), Login: login.Signer, HostKey: hostKey.Signer.PublicKey(), Via: s.Cluster.Bastion}, nil
}

// runOn is for a script that ends soon.
func runOn(ctx context.Context, s *state.State, n spec.Node, script string) ([]byte, error) {
	machine, err := remoteOf(s, n)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*lookLimit)
	defer cancel()
	return machine.Run(ctx, script, nil)
}

// SSH returns the ssh that logs in to a node with the cluster's key, and trusts only that node's pinned one.
// It has program's command `tunnel` pass a bastion.
func SSH(dir, program, node string, command []string) (*exec.Cmd, error) {
	s, n, err := findNode(dir, node)
	if err != nil {
		return nil, err
	}
	args := []string{
		"-i", state.LoginKeyFile, "-o", "IdentitiesOnly=yes", "-o", "UserKnownHostsFile=" + state.KnownHostsFile, "-o", "GlobalKnownHostsFile=/dev/null",
		"-o", "StrictHostKeyChecking=yes", "-o", "UpdateHostKeys=no", "-l", userOf(n),
	}
	if s.Cluster.Bastion != nil {
		args = append(args, "-o", `ProxyCommand="$LBCLUSTER" tunnel --dir . `+n.Name)
	}
	cmd := exec.Command("ssh", slices.Concat(args, []string{"--", n.IP.String()}, command)...)
	// ssh would expand spaces and % in a whole path.
	cmd.Dir, cmd.Env = string(s.Dir), append(os.Environ(), "LBCLUSTER="+program)
	return cmd, cmd.Err
}

// Tunnel joins in and out to a node's SSH port, through the bastion, until one of them ends.
func Tunnel(ctx context.Context, dir, node string, in io.Reader, out io.Writer) error {
	s, n, err := findNode(dir, node)
	if err != nil {
		return err
	}
	conn, err := remote.Machine{Address: n.IP, Via: s.Cluster.Bastion}.Dial(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	go func() {
		_, _ = io.Copy(conn, in) // ssh tells of a connection that breaks
		conn.Close()
	}()
	_, _ = io.Copy(out, conn)
	return nil
}

// authorizeKeys gives every machine the file's further keys, and takes away those that it no longer has.
func (r *run) authorizeKeys(ctx context.Context) error {
	login, err := r.LoginKey()
	if err != nil {
		return err
	}
	keys := append([]string{login.Public()}, r.Cluster.SSHKeys...)
	return inTurn(ctx, func() error {
		return each(nodesWhere(r.Cluster, func(n spec.Node) bool { return isBalancer(n) && !r.held(n) }), func(n spec.Node) error {
			lb, err := balancerOf(r.State, n)
			if err != nil {
				return err
			}
			return lb.Authorize(ctx, keys)
		})
	}, func() error {
		return persist(ctx, lookLimit, always, func() error { return r.onAPI(func(c *kube.Client) error { return c.Authorize(ctx, keys) }) })
	}, func() error { return r.record(func() { r.SSHKeys = r.Cluster.SSHKeys }) })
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
			say(lacking.String() + "; without --once, this stays for the CSRs that follow")
		}
		if once || errors.Is(err, kube.ErrKubeconfig) {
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
