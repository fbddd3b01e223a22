// Package firewalld opens what a node needs. It changes the running and the
// stored rules alike, since a reload of firewalld would drop new connections.
package firewalld

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"github.com/routedlb/routedlb/agent/config"
)

// Command is a firewall-cmd command line.
type Command []string

func (c Command) String() string { return strings.Join(c, " ") }

// Commands opens the packaged service and the node's frontend ports in zone, or in the default one for "".
func Commands(node *config.Node, zone string) []Command {
	var ports []uint16
	for i := range node.Services {
		ports = append(ports, node.Services[i].FrontendPort)
	}
	slices.Sort(ports)
	groups := []Command{{"--add-service=routedlb"}, nil}
	for _, port := range slices.Compact(ports) {
		groups[1] = append(groups[1], fmt.Sprintf("--add-port=%d/tcp", port))
	}
	base := Command{"firewall-cmd"}
	if zone != "" {
		base = append(base, "--zone="+zone)
	}
	var commands []Command
	for _, group := range groups {
		if group != nil {
			commands = append(commands, slices.Concat(base, group), slices.Concat(base, Command{"--permanent"}, group))
		}
	}
	return commands
}

// Run reports whether c opened anything that was closed.
func (c Command) Run(ctx context.Context) (changed bool, err error) {
	out, err := exec.CommandContext(ctx, c[0], c[1:]...).CombinedOutput()
	said := strings.TrimSpace(string(out))
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return false, errors.New("firewalld is not installed; open the ports that `lbctl firewall` lists in the firewall that you use, if any")
	case strings.Contains(said, "INVALID_SERVICE"):
		return false, errors.New("firewalld does not know the service routedlb; put its file in /etc/firewalld/services, and run `firewall-cmd --reload`")
	case err != nil:
		return false, fmt.Errorf("`%s` failed: %s; it needs root, and firewalld running", c, said)
	}
	return strings.Count(said, "ALREADY_ENABLED") < strings.Count(c.String(), " --add-"), nil
}
