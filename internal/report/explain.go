package report

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/health"
	"github.com/routedlb/routedlb/internal/cli"
)

// Explanation is the chain from probe to route, with the failing links first.
type Explanation struct {
	VIP        netip.Addr `json:"vip"`
	Advertised bool       `json:"advertised"`
	Reason     string     `json:"reason"`
	Links      []Link     `json:"links"`
}

// Link is one thing that a route depends on.
type Link struct {
	Name   string `json:"name"`
	OK     bool   `json:"ok"`
	Detail string `json:"detail"`
}

// Explain fails if the node has no such VIP.
func Explain(s *api.Status, address netip.Addr) (*Explanation, error) {
	at := slices.IndexFunc(s.VIPs, func(v api.VIP) bool { return v.Address == address })
	if at < 0 {
		return nil, fmt.Errorf("%s is not a VIP of %s; `lbctl status` lists them", address, s.Node)
	}
	vip := s.VIPs[at]
	e := &Explanation{VIP: address, Advertised: vip.Advertised, Reason: vip.Reason}
	add := func(name string, ok bool, detail string) { e.Links = append(e.Links, Link{name, ok, detail}) }
	add("HAProxy", s.HAProxy.Up, cmp.Or(s.HAProxy.Error, "answers, with its listeners bound"))
	for _, service := range s.Services {
		// Without HAProxy nothing is known of them.
		if slices.Contains(vip.Services, service.Name) && s.HAProxy.Up {
			add("service "+service.Name, service.Healthy, explainService(service))
		}
	}
	switch cause := health.Cause(vip.Cause); cause {
	case health.AddressMissing:
		add("address", false, vip.Reason)
	case health.Damped, health.Leaving, health.Stopping:
		add("agent", false, vip.Reason)
	default:
	}
	if s.Drain != nil {
		add("drain", false, "the node is drained; `lbctl undrain` puts it back")
	}
	for _, n := range s.Neighbors {
		switch {
		case n.State != "established":
			add("neighbor "+n.Name, false, cmp.Or(n.LastError, "not connected yet"))
		case vip.Cause == api.NoSession:
			add("neighbor "+n.Name, false, vip.Reason)
		default:
			add("neighbor "+n.Name, true, "established, BFD "+n.BFD)
		}
	}
	if k := s.Kubernetes; k != nil {
		add("Kubernetes", k.Connected && k.Waiting == "" && k.Nodes > 0, cmp.Or(k.Error, k.Waiting, "backend_nodes selects "+Count(k.Nodes, "Node")))
	}
	// Last, as it explains a surprise and never a withdrawal by itself.
	if s.Config.LastGood {
		add("file", false, "refused, so an earlier config is in force: "+s.Config.Errors.Error())
	} else if s.Config.Edited {
		add("file", false, editedNote)
	}
	failing := slices.DeleteFunc(slices.Clone(e.Links), func(l Link) bool { return l.OK })
	e.Links = slices.Concat(failing, slices.DeleteFunc(e.Links, func(l Link) bool { return !l.OK }))
	return e, nil
}

const editedNote = "the file was edited and not reloaded; see `lbctl diff`, then run `lbctl reload`"

// probeAdvice turns a check's failure into where to look.
var probeAdvice = [][2]string{
	{"connection refused", "nothing listens there: the backends are down, or the probe is on the wrong port (backend_port, or `port` in backend_opts); `ss -ltn` on a backend tells which"},
	{"TLS handshake", "the probe uses TLS, and the port may be plain; if `curl http://BACKEND:PORT` answers, remove check-ssl"},
	{"invalid answer", "the port does not speak plain HTTP; if it speaks TLS, add `check-ssl verify none`"},
	{"status 400", "the backend did not understand the probe; if the port speaks TLS, add `check-ssl verify none`"},
	{"status 4", "the backend refuses this probe; check its path and port"},
	{"status 5", "the backend itself says that it is not ready"},
	{"no ", "the backends are off, overloaded, or behind a firewall"},
	{"connection timed out", "the backends are off, or a firewall drops the port; `ping` tells which"},
}

func explainService(s api.Service) string {
	text := fmt.Sprintf("%d of %d backends up, needs %d", s.HealthyBackends, len(s.Backends), s.MinBackends)
	if s.Healthy {
		return text
	}
	text += fmt.Sprintf(", so %d too few: %s", s.MinBackends-s.HealthyBackends, summarize(s.Backends))
	if s.Failure != "" {
		text += ". Checks: " + s.Failure
	}
	for _, advice := range probeAdvice {
		if strings.HasPrefix(s.Failure, advice[0]) {
			return text + "; " + advice[1]
		}
	}
	return text
}

// Text lays the explanation out.
func (e *Explanation) Text(style Style) string {
	var rows [][]cell
	for _, link := range e.Links {
		rows = append(rows, []cell{{map[bool]string{true: "ok", false: "FAILS"}[link.OK], toneOf(link.OK)}, {text: link.Name}, {text: link.Detail}})
	}
	route := routeCell(api.VIP{Advertised: e.Advertised})
	return fmt.Sprintf("%s is %s\n", cli.Printable(e.VIP.String()), style.paint(route)) + style.table("STATE LINK DETAIL", rows)
}
