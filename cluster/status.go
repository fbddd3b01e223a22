package cluster

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	core "k8s.io/api/core/v1"

	"github.com/routedlb/routedlb/cluster/internal/balancer"
	"github.com/routedlb/routedlb/cluster/internal/kube"
	"github.com/routedlb/routedlb/cluster/internal/router"
	"github.com/routedlb/routedlb/cluster/internal/state"
	"github.com/routedlb/routedlb/cluster/spec"
)

// Stage is how far a cluster has come.
type Stage string

// The stages, in order.
const (
	Preparing     Stage = "preparing"
	Bootstrapping Stage = "bootstrapping"
	Installing    Stage = "installing"
	Installed     Stage = "installed"
	Stopped       Stage = "stopped"
	Restoring     Stage = "restoring"
	Destroying    Stage = "destroying"
)

// Power is what libvirt says of a machine.
type Power string

// Unknown is for a libvirt that does not answer.
const (
	Running Power = "running"
	Paused  Power = "paused"
	Off     Power = "off"
	Absent  Power = "absent"
	Unknown Power = "unknown"
)

// Status is healthy when it has no problems.
type Status struct {
	Name     string   `json:"name"`
	Stage    Stage    `json:"stage"`
	Healthy  bool     `json:"healthy"`
	Problems []string `json:"problems"`
	// RouterPID and Routes are for a cluster whose router is this machine.
	RouterPID  int          `json:"router_pid,omitempty"`
	Routes     []VIPRoute   `json:"routes,omitempty"`
	Nodes      []NodeStatus `json:"nodes"`
	ConsoleURL string       `json:"console_url"`
	Kubeconfig string       `json:"kubeconfig"`
}

// VIPRoute names the load balancers that this machine sends a VIP to.
type VIPRoute struct {
	VIP netip.Addr   `json:"vip"`
	Via []netip.Addr `json:"via"`
}

// NodeStatus has what the agent or Kubernetes says of a machine, too.
type NodeStatus struct {
	spec.Node
	Power  Power  `json:"power"`
	Ready  bool   `json:"ready"`
	Detail string `json:"detail"`
}

func stageOf(s *state.State) Stage {
	switch {
	case s.Destroying:
		return Destroying
	case s.Restore != nil:
		return Restoring
	case s.Stopped:
		return Stopped
	case s.Installed:
		return Installed
	case s.Bootstrapped:
		return Installing
	case s.Booted:
		return Bootstrapping
	}
	return Preparing
}

// Look reports on the cluster in dir. It changes nothing, and works during an Apply.
func Look(ctx context.Context, dir string) (*Status, error) {
	s, err := state.Read(stateDir(dir))
	if err != nil {
		return nil, err
	}
	st := &Status{Name: s.Cluster.DNSName(), Stage: stageOf(s), Problems: []string{}, ConsoleURL: consoleURL(s.Cluster), Kubeconfig: installerOf(s).Kubeconfig()}
	if st.Stage != Installed {
		st.complain("the cluster is %s; unless lbcluster is at work, run `lbcluster %s`", st.Stage,
			cmp.Or(map[Stage]string{Destroying: "destroy", Restoring: "restore", Stopped: "start"}[st.Stage], "apply"))
	}
	at, err := open(s)
	defer at.close()
	if err != nil {
		st.Problems = append(st.Problems, strings.Split(err.Error(), "\n")...)
	}
	if s.Routed {
		st.lookAtRoutes(s)
		st.lookAtNetworks(at)
	}
	st.lookAtNodes(ctx, at)
	st.Healthy = len(st.Problems) == 0
	return st, nil
}

func (st *Status) complain(format string, args ...any) {
	st.Problems = append(st.Problems, fmt.Sprintf(format, args...))
}

func (st *Status) lookAtRoutes(s *state.State) {
	if st.RouterPID = router.PID(s.Dir); st.RouterPID == 0 {
		st.complain("the router does not run, so routes no longer follow the load balancers; run `lbcluster apply`, and see %s", router.Where(s))
	}
	routes, err := router.Routes(s.Cluster)
	if err != nil {
		st.complain("cannot read the routes: %v", err)
	}
	for _, vip := range s.Cluster.VIPs() {
		st.Routes = append(st.Routes, VIPRoute{vip, append([]netip.Addr{}, routes[vip]...)})
		if routes[vip] == nil && st.Stage == Installed {
			st.complain("no load balancer announces %s; `lbcluster ssh NODE sudo lbctl explain %[1]s` says why", vip)
		}
	}
}

func (st *Status) lookAtNetworks(at *site) {
	for _, d := range at.Cluster.HostRouted() {
		if survey := at.surveys[d.URI]; survey != nil && !survey.Networks[at.Resource(d.Name)].Active {
			st.complain("the network of %s does not run; run `lbcluster apply`", d.Name)
		}
	}
	for _, n := range nodesWhere(at.Cluster, at.unplugged) {
		st.complain("%s is not connected to its bridge; run `lbcluster apply`", n.Name)
	}
}

func (st *Status) lookAtNodes(ctx context.Context, at *site) {
	ctx, cancel := context.WithTimeout(ctx, lookLimit)
	defer cancel()
	nodes := where(at.Nodes(), func(n spec.Node) bool { return !retired(at.State, n) })
	for _, n := range nodes {
		st.Nodes = append(st.Nodes, NodeStatus{Node: n, Power: at.powerOf(n)})
	}
	var (
		joined   map[string]*core.Node
		noAnswer error
	)
	// One of them asks the API, so that it and the agents are waited for together.
	_ = each(nodes, func(n spec.Node) error {
		if row := &st.Nodes[slices.Index(nodes, n)]; isBalancer(n) && (row.Power == Running || row.Power == Unknown) {
			row.Ready, row.Detail = describeBalancer(ctx, at.State, n)
		} else if n == nodes[len(nodes)-1] && at.Booted && !at.Stopped {
			noAnswer = at.onAPI(func(client *kube.Client) (err error) { joined, err = client.Nodes(ctx); return err })
		}
		return nil
	})
	if noAnswer != nil && st.Stage == Installed {
		st.complain("the API does not answer: %v", noAnswer)
	}
	for i := range st.Nodes {
		row := &st.Nodes[i]
		if node := joined[row.Name]; node != nil {
			row.Ready = kube.Ready(node)
			row.Detail = map[bool]string{true: "Ready", false: "not Ready"}[row.Ready] + map[bool]string{true: ", cordoned"}[node.Spec.Unschedulable]
		} else if row.Joins() && joined != nil {
			row.Detail = "has not joined"
		}
		switch machine, _ := at.machine(row.Node); {
		case machine.DiskError:
			row.Ready = false
			st.complain("%s is paused by a disk error; make room in its pool, and run `lbcluster apply`", row.Name)
		case st.Stage != Installed || row.Power == Unknown:
		case slices.Contains(at.Leaving(), row.Node):
			st.complain("%s is leaving; unless lbcluster is at work, run `lbcluster apply`", row.Name)
		case at.step(row.Node) != state.Settled:
			st.complain("%s is %s; unless lbcluster is at work, run `lbcluster %s`", row.Name, at.step(row.Node), map[bool]string{true: "apply", false: "roll"}[at.arrives(row.Node)])
		case row.Power != Running:
			row.Ready = false
			st.complain("%s is %s; run `lbcluster apply`", row.Name, row.Power)
		case !row.Ready && row.Detail != "":
			st.complain("%s: %s", row.Name, row.Detail)
		}
	}
}

func (at *site) powerOf(n spec.Node) Power {
	switch machine, exists := at.machine(n); {
	case at.hostOf(n) == nil:
		return Unknown
	case !exists:
		return Absent
	case !machine.Active:
		return Off
	case machine.Paused:
		return Paused
	}
	return Running
}

func describeBalancer(ctx context.Context, s *state.State, n spec.Node) (ready bool, detail string) {
	status, err := statusOf(ctx, s, n)
	if err != nil {
		return false, err.Error()
	}
	return status.Healthy, strings.Join(append([]string{fmt.Sprintf("serving %d of %d VIPs", len(balancer.Advertised(status)), len(status.VIPs))}, status.Problems...), "; ")
}
