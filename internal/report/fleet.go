package report

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/internal/cli"
)

// Fleet puts the nodes side by side, with what is wrong below.
func Fleet(fleet *api.Fleet, style Style) string {
	heading, problems := "FLEET", ""
	var labels []string
	rows := map[string][]cell{}
	for column, node := range fleet.Nodes {
		heading += " " + node.Name
		put := func(label string, c cell) {
			if rows[label] == nil {
				labels, rows[label] = append(labels, label), slices.Repeat([]cell{{text: "-"}}, len(fleet.Nodes))
			}
			rows[label][column] = c
		}
		s := node.Status
		if s == nil {
			put("node", cell{"unreachable", bad})
			problems += style.marked("! ", node.Name+": "+node.Error)
			continue
		}
		put("node", cell{map[bool]string{true: "healthy", false: "unhealthy"}[s.Healthy], toneOf(s.Healthy)})
		for _, vip := range s.VIPs {
			put(vip.Address.String(), routeCell(vip))
		}
		for _, service := range s.Services {
			put("service "+service.Name, cell{fmt.Sprintf("%d/%d up", service.HealthyBackends, len(service.Backends)), toneOf(service.Healthy)})
		}
		for _, problem := range s.Problems {
			problems += style.marked("! ", node.Name+": "+problem)
		}
	}
	var table [][]cell
	for _, label := range labels {
		table = append(table, append([]cell{{text: label}}, rows[label]...))
	}
	if problems != "" {
		problems = "\n" + problems
	}
	return strings.TrimPrefix(style.table(heading, table), "\n") + problems
}

// marked is a wrapped line that starts with a red mark.
func (s Style) marked(mark, text string) string {
	return s.paint(cell{mark, bad}) + s.wrap(cli.Printable(text), len(mark)) + "\n"
}

// Diff lists the changes, then the risks.
func Diff(d *api.Diff, style Style) string {
	if len(d.Changes) == 0 && !d.ReloadsHAProxy {
		return "Nothing would change.\n"
	}
	var out strings.Builder
	for _, change := range d.Changes {
		out.WriteString(change[:2] + style.wrap(cli.Printable(change[2:]), 2) + "\n")
	}
	if d.ReloadsHAProxy {
		out.WriteString("HAProxy is reloaded.\n")
	}
	for _, risk := range d.Risks {
		out.WriteString(style.marked("at risk: ", risk))
	}
	if len(d.Risks) == 0 {
		out.WriteString("No route or connection is at risk.\n")
	}
	return out.String()
}

// Event is one line.
func Event(e api.Event, style Style) string {
	head, line := fmt.Sprintf("%s %-5s ", e.Time.Local().Format("Jan 02 15:04:05.000"), e.Level), e.Message
	for _, key := range slices.Sorted(maps.Keys(e.Details)) {
		if value := e.Details[key]; strings.ContainsAny(value, " \n") {
			line += fmt.Sprintf(" %s=%q", key, value)
		} else if value != "" {
			line += " " + key + "=" + value
		}
	}
	return head + style.wrap(cli.Printable(line), len(head))
}
