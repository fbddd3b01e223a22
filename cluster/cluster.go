// Package cluster builds an OpenShift cluster and its load balancers on libvirt, and looks after them.
//
// Invariants:
//   - Nothing is changed until the state is stored and no clash has been found.
//   - Every step can be run again, so a run may be killed anywhere.
//   - Only what carries this cluster's mark is changed or removed.
//   - No machine is removed before all that its successor needs is at hand.
//   - Secrets reach no log, command line or world-readable file.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/routedlb/routedlb/cluster/internal/installer"
	"github.com/routedlb/routedlb/cluster/internal/render"
	"github.com/routedlb/routedlb/cluster/internal/router"
	"github.com/routedlb/routedlb/cluster/internal/state"
	"github.com/routedlb/routedlb/cluster/internal/virt"
	"github.com/routedlb/routedlb/cluster/spec"
)

// Progress is told of long work, by one goroutine at a time.
type Progress interface {
	// Update says what is being waited for, and Say what should stay on the screen.
	Update(string)
	Say(string)
}

// ErrNone is wrapped by the error for a state folder that holds no cluster.
var ErrNone = state.ErrNone

func stateDir(dir string) state.Dir {
	if whole, err := filepath.Abs(dir); err == nil {
		dir = whole
	}
	return state.Dir(dir)
}

// wanted returns the stored state with c in it, or else one that is not stored yet.
func wanted(c *spec.Cluster, dir string) (s *state.State, stored bool, err error) {
	if s, err = state.Read(stateDir(dir)); errors.Is(err, state.ErrNone) {
		return state.New(stateDir(dir), c), false, nil
	} else if err != nil {
		return nil, false, err
	}
	if s.Destroying {
		return nil, true, fmt.Errorf("the cluster in %s is partly destroyed; run `lbcluster destroy` again", s.Dir)
	}
	if s.OnlyRecords() {
		fresh := state.New(s.Dir, c)
		fresh.ID, fresh.Published = s.ID, s.Published
		maps.Copy(fresh.Passwords, s.Passwords)
		return fresh, true, nil
	}
	if keys := s.Cluster.FixedKeysChanged(c); keys != nil {
		return nil, true, fmt.Errorf("%s cannot change while the cluster in %s exists; undo that, or run `lbcluster destroy` first", strings.Join(keys, ", "), s.Dir)
	}
	if s.Booted && !s.Compact && c.Compact() {
		return nil, true, errors.New("worker.count and infra.count cannot both become 0, as the masters were installed to run no pods; keep one node")
	}
	noteImages(s)
	s.Follow(c)
	return s, true, nil
}

// existing is wanted for all but Apply, which alone changes the counts and the hosts. Without c, the stored file stays.
func existing(c *spec.Cluster, dir string) (_ *state.State, stored bool, _ error) {
	s, err := state.Read(stateDir(dir))
	if err != nil {
		return nil, false, err
	}
	next := *cmp.Or(c, s.Cluster)
	if s.OnlyRecords() {
		return wanted(&next, dir)
	}
	next.Worker.Count, next.Infra.Count = s.Cluster.Worker.Count, s.Cluster.Infra.Count
	if s.Cluster.FixedKeysChanged(&next) == nil {
		next.Domains = s.Cluster.Domains
	}
	return wanted(&next, dir)
}

// installed is existing for what needs OpenShift.
func installed(c *spec.Cluster, dir string) (*state.State, bool, error) {
	s, stored, err := existing(c, dir)
	if err == nil && !s.Installed {
		err = errors.New("the cluster is not installed yet; run `lbcluster apply`")
	}
	return s, stored, err
}

var (
	errStopped   = errors.New("the cluster is stopped; run `lbcluster start`")
	errRestoring = errors.New("a restore is under way; run `lbcluster restore` to finish it")
)

func (at *site) inService() error {
	switch {
	case at.Stopped:
		return errStopped
	case at.Restore != nil:
		return errRestoring
	}
	return nil
}

// site is a cluster's state, and the libvirt hosts as they were when it was opened.
type site struct {
	*state.State
	hosts   map[string]*virt.Host
	surveys map[string]*virt.Survey
	// outdated holds the running load balancers that lacked the right file when the plan was made.
	outdated []spec.Node
}

// open returns the hosts that answer, also with an error for those that do not.
func open(s *state.State) (_ *site, err error) {
	at := &site{State: s, hosts: map[string]*virt.Host{}, surveys: map[string]*virt.Survey{}}
	for _, uri := range uris(s.Cluster) {
		host, survey, failure := virt.Connect(uri)
		if err = errors.Join(err, failure); failure == nil {
			at.hosts[uri], at.surveys[uri] = host, survey
		}
	}
	return at, err
}

func (at *site) close() {
	for _, host := range at.hosts {
		host.Close()
	}
}

func uris(c *spec.Cluster) (all []string) {
	for _, d := range c.Domains {
		if !slices.Contains(all, d.URI) {
			all = append(all, d.URI)
		}
	}
	return all
}

// machine returns what libvirt had of n, if that is ours.
func (at *site) machine(n spec.Node) (_ virt.Thing, exists bool) {
	survey := at.surveys[at.Cluster.DomainOf(n).URI]
	if survey == nil {
		return virt.Thing{}, false
	}
	found := survey.Domains[at.Resource(n.Name)]
	return found, found.UUID == at.MachineMark(n.Name)
}

func (at *site) hostOf(n spec.Node) *virt.Host { return at.hosts[at.Cluster.DomainOf(n).URI] }

func nodesWhere(c *spec.Cluster, keep func(spec.Node) bool) []spec.Node {
	return where(c.Inventory(), keep)
}

func where(nodes []spec.Node, keep func(spec.Node) bool) []spec.Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n spec.Node) bool { return !keep(n) })
}

func namesOf(nodes []spec.Node) (all []string) {
	for _, n := range nodes {
		all = append(all, n.Name)
	}
	return all
}

func (at *site) exists(n spec.Node) bool {
	_, exists := at.machine(n)
	return exists
}

func (at *site) runs(n spec.Node) bool { return at.powerOf(n) == Running }

func (at *site) step(n spec.Node) state.Step { return at.Machines[n.Name].Step }

func (at *site) atStep(steps ...state.Step) func(spec.Node) bool {
	return func(n spec.Node) bool { return slices.Contains(steps, at.step(n)) }
}

func isMaster(n spec.Node) bool    { return n.Role == spec.RoleMaster }
func isBalancer(n spec.Node) bool  { return n.Role == spec.RoleLoadBalancer }
func isBootstrap(n spec.Node) bool { return n.Role == spec.RoleBootstrap }

// retired reports whether n has done its job, and should no longer exist.
func retired(s *state.State, n spec.Node) bool { return isBootstrap(n) && s.Bootstrapped }

func installerOf(s *state.State) installer.Installer {
	return installer.Installer{Path: s.Cluster.Installer, Dir: s.Dir.Path(installFolder), Progress: func(string) {}}
}

func consoleURL(c *spec.Cluster) string {
	return "https://console-openshift-console.apps." + c.DNSName()
}

// Render writes the files that follow from c into out. Keys and passwords are in them only if the cluster in dir exists.
func Render(c *spec.Cluster, dir, out string) (warnings []string, err error) {
	s, stored, err := wanted(c, dir)
	if err != nil {
		warnings = append(warnings, "this is without the keys and passwords of the cluster that exists: "+err.Error())
	}
	var login string
	if err == nil && stored {
		key, err := s.LoginKey()
		if err != nil {
			return nil, err
		}
		login = key.Public()
	} else {
		// The same file then always gives the same output.
		s = &state.State{ID: uuid.NewSHA1(uuid.NameSpaceDNS, []byte(c.DNSName())), Cluster: c}
		if slices.ContainsFunc(c.Domains, func(d spec.Domain) bool { return d.Router != nil && d.Router.PasswordFile == "" }) {
			warnings = append(warnings, "apply will generate BGP passwords that the site's routers do not know yet; give each router a password_file")
		}
	}
	secret, err := render.PullSecret(c)
	if err != nil {
		secret, warnings = `{"auths":{"registry.invalid":{"auth":"bm9uZTpub25l"}}}`, append(warnings, "install-config.yaml has a placeholder for the pull secret: "+err.Error())
	}
	return warnings, render.All(s, out, secret, login)
}

// Route makes this machine the router of the cluster in dir, until ctx ends. Its routes stay.
func Route(ctx context.Context, dir string, log *slog.Logger) error {
	s, err := state.Read(stateDir(dir))
	if err != nil {
		return err
	}
	if !s.Routed {
		return errors.New("this machine routes for none of the cluster's failure domains; `lbcluster apply` starts a router where one is needed")
	}
	return router.Run(ctx, s, log)
}
