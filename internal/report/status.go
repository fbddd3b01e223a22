package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/health"
	"github.com/routedlb/routedlb/internal/cli"
)

// Status answers "is it serving, and if not why" in its first lines.
func Status(status *api.Status, allBackends bool, style Style, now time.Time) string {
	v := statusView{status, style, now, map[string]*api.Service{}}
	for i := range status.Services {
		v.services[status.Services[i].Name] = &status.Services[i]
	}
	out := v.headline() + v.problems() + v.vipTable() + v.serviceTable() + v.neighborTable() + v.notes()
	if allBackends {
		out += v.backendTable()
	}
	return out
}

type statusView struct {
	*api.Status
	style    Style
	now      time.Time
	services map[string]*api.Service
}

func (v statusView) headline() string {
	advertised := 0
	for _, vip := range v.VIPs {
		if vip.Advertised {
			advertised++
		}
	}
	serving := cell{fmt.Sprintf("serving %d of %s", advertised, Count(len(v.VIPs), "VIP")), toneOf(advertised == len(v.VIPs))}
	proxy := cell{"HAProxy down", bad}
	if v.HAProxy.Up {
		proxy = text("HAProxy %s up %s", v.HAProxy.Version, age(v.HAProxy.Since, v.now))
	}
	config := text("config loaded %s ago", age(v.Config.LoadedAt, v.now))
	if v.Config.LoadedAt.IsZero() {
		config = text("no config yet")
	} else if v.Config.LastGood {
		config = cell{"last good config", bad}
	}
	return fmt.Sprintf("%s  %s   %s   %s\n", cli.Printable(v.Node), v.style.paint(serving), v.style.paint(proxy), v.style.paint(config))
}

func (v statusView) problems() string {
	var out strings.Builder
	line := func(mark, text string) { out.WriteString(v.style.marked(mark, text)) }
	for _, p := range v.Problems {
		// The headline says as much.
		if !strings.HasSuffix(p, "VIPs are not advertised") {
			line("! ", p)
		}
	}
	const most = 10
	for i, p := range v.Config.Errors {
		if i == most {
			line("! ", fmt.Sprintf("and %d more; see `lbctl validate %s`", len(v.Config.Errors)-most, v.Config.Path))
			break
		}
		line("! ", p.String())
	}
	return out.String()
}

func (v statusView) vipTable() string {
	var rows [][]cell
	for _, vip := range v.VIPs {
		rows = append(rows, []cell{text("%s", vip.Address), routeCell(vip), text("%s", age(vip.Since, v.now)), text("%s", v.why(vip))})
	}
	return v.style.table("VIP ROUTE FOR WHY", rows)
}

func routeCell(vip api.VIP) cell {
	switch {
	case vip.Advertised:
		return cell{"advertised", good}
	case vip.Cause == string(health.Damped):
		return cell{"damped", bad}
	}
	return cell{"withdrawn", bad}
}

// why shortens a reason that is about services to fit a row.
func (v statusView) why(vip api.VIP) string {
	cause := health.Cause(vip.Cause)
	if cause == health.ProxyDown {
		return health.Decision{Cause: cause}.String()
	} else if cause != health.Healthy && cause != health.AllServicesDown && cause != health.RequiredDown {
		return vip.Reason
	}
	var parts []string
	for _, name := range vip.Services {
		s := v.services[name]
		if cause == health.RequiredDown && (s.Healthy || !s.Required) {
			continue
		}
		needs := fmt.Sprintf("needs %d", s.MinBackends)
		if cause == health.RequiredDown {
			needs += ", required"
		}
		part := fmt.Sprintf("%s %d/%d (%s)", name, s.HealthyBackends, len(s.Backends), needs)
		if s.Failure != "" {
			part += ": " + s.Failure
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, ", ")
}

func (v statusView) serviceTable() string {
	var rows [][]cell
	for _, s := range v.Services {
		state := cell{"unhealthy", bad}
		if s.Healthy {
			state = cell{"healthy", good}
		}
		rows = append(rows, []cell{text("%s", s.Name), text("%d", s.Port), state, text("%s", summarize(s.Backends))})
	}
	return v.style.table("SERVICE PORT STATE BACKENDS", rows)
}

// summarize counts backends by state, and names those of a state that has few.
func summarize(backends []api.Backend) string {
	byState := map[string][]string{}
	states := []string{"up"}
	for _, b := range backends {
		if !slices.Contains(states, b.State) {
			states = append(states, b.State)
		}
		byState[b.State] = append(byState[b.State], b.Name)
	}
	var parts []string
	for _, state := range states {
		if names := byState[state]; len(names) > 3 {
			parts = append(parts, fmt.Sprintf("%d %s", len(names), state))
		} else if len(names) > 0 {
			parts = append(parts, fmt.Sprintf("%d %s (%s)", len(names), state, strings.Join(names, " ")))
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "none")
}

func (v statusView) neighborTable() string {
	var rows [][]cell
	for _, n := range v.Neighbors {
		as := text("%d", n.RemoteAS)
		if n.RemoteAS == 0 {
			as = text("-")
		}
		bfd := text("%s", n.BFD)
		if n.BFD == "up" {
			bfd = cell{fmt.Sprintf("up %dms×%d", n.BFDIntervalMS, n.BFDMultiplier), good}
		}
		rows = append(rows, []cell{text("%s", n.Name), as, {n.State, toneOf(n.State == "established")}, bfd, text("%s", age(n.Since, v.now))})
	}
	return v.style.table("NEIGHBOR AS BGP BFD FOR", rows)
}

// notes are worth knowing, and no fault.
func (v statusView) notes() string {
	var out strings.Builder
	note := func(applies bool, format string, args ...any) {
		if applies {
			out.WriteString("\nnote: " + v.style.wrap(cli.Printable(fmt.Sprintf(format, args...)), len("note: ")))
		}
	}
	for _, n := range v.Neighbors {
		note(n.BFDDetail != "" && n.State == "established", "no BFD with %s: %s", n.Name, n.BFDDetail)
	}
	for _, vip := range v.VIPs {
		note(vip.Flaps > 0, "flap damping holds %s against %s", Count(vip.Flaps, "withdrawal"), vip.Address)
	}
	if k := v.Kubernetes; k != nil && k.Waiting == "" {
		note(k.Departed != nil, "these Nodes have left or changed, and stay backends while a service needs them: %s", strings.Join(k.Departed, " "))
	}
	note(v.Config.Edited && !v.Config.LastGood && !v.Config.Applying, "%s", editedNote)
	note(v.Config.Proving != nil, "a reload is waiting for the new backends of %s", strings.Join(v.Config.Proving, ", "))
	note(v.DrainedBackends != nil, "drained backends: %s", strings.Join(v.DrainedBackends, " "))
	note(v.HAProxy.OldWorkers > 0, "%s still finishing connections", Count(v.HAProxy.OldWorkers, "old HAProxy worker"))
	note(v.HAProxy.WorkersStopped > 0, "%s stopped for max_old_workers", Count(v.HAProxy.WorkersStopped, "old HAProxy worker"))
	for _, kind := range slices.Sorted(maps.Keys(v.Repairs)) {
		note(v.Repairs[kind] > 0, "undid %s that something else made", Count(v.Repairs[kind], kind+" change"))
	}
	if out.Len() > 0 {
		out.WriteString("\n")
	}
	return out.String()
}

func (v statusView) backendTable() string {
	var rows [][]cell
	for _, s := range v.Services {
		for _, b := range s.Backends {
			state := cell{b.State, toneOf(b.State == "up")}
			if b.Backup {
				state.text += " (backup)"
			}
			rows = append(rows, []cell{text("%s/%s", s.Name, b.Name), text("%s", b.Address), state, text("%s", b.Check)})
		}
	}
	return v.style.table("BACKEND ADDRESS STATE CHECK", rows)
}
