package doctor

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
)

const (
	bgpPort = 179
	bfdPort = 3784
)

var (
	portRule     = regexp.MustCompile(`\b(tcp|udp) dport (\{[^}]*\}|[0-9-]+) .*\b(accept|drop|reject)\b`)
	portSpan     = regexp.MustCompile(`(\d+)(?:-(\d+))?`)
	closedPolicy = regexp.MustCompile(`hook input .*policy drop|table inet firewalld`)
)

// checkFirewall reads the rules' text. It does not follow chains or addresses, so it only ever warns.
func (e *examination) checkFirewall(ctx context.Context, report reporter) {
	out, err := exec.CommandContext(ctx, "nft", "-nn", "list", "ruleset").Output()
	if err != nil {
		report(Warn, "cannot read the rules (%v); run this as root, with nftables installed", err)
		return
	}
	rules := string(out)
	judge := func(protocol string, port uint16, inbound bool) {
		name := fmt.Sprintf("%d/%s", port, protocol)
		switch accepted, blocking := verdictsOn(rules, protocol, port); {
		case blocking != "":
			report(Warn, "a rule may block %s (`%s`); remove or narrow it", name, blocking)
		case inbound && !accepted && closedPolicy.MatchString(rules):
			report(Warn, "input is closed by default, and no rule accepts %s; open it, as with `firewall-cmd --permanent --add-port=%[1]s`", name)
		}
	}
	seen := map[uint16]bool{}
	for i := range e.node.Services {
		if port := e.node.Services[i].FrontendPort; !seen[port] {
			seen[port] = true
			judge("tcp", port, true)
		}
	}
	if e.node.Routed() {
		judge("tcp", bgpPort, false)
		judge("udp", bfdPort, e.node.Neighbors[0].BFD.Enabled)
	}
}

func verdictsOn(rules, protocol string, port uint16) (accepted bool, blocking string) {
	for line := range strings.Lines(rules) {
		rule := portRule.FindStringSubmatch(line)
		if rule == nil || rule[1] != protocol {
			continue
		}
		for _, span := range portSpan.FindAllStringSubmatch(rule[2], -1) {
			low, _ := strconv.Atoi(span[1])
			high, _ := strconv.Atoi(span[2])
			switch {
			case int(port) < low || int(port) > max(low, high):
			case rule[3] == "accept":
				accepted = true
			default:
				blocking = strings.TrimSpace(line)
			}
		}
	}
	return accepted, blocking
}
