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
	portRule     = regexp.MustCompile(`\b(tcp|udp) [ds]port (\{[^}]*\}|[0-9-]+) .*\b(accept|drop|reject)\b`)
	inlineSet    = regexp.MustCompile(`\{[^{}\n]*\}`)
	portSpan     = regexp.MustCompile(`(\d+)(?:-(\d+))?`)
	closedPolicy = regexp.MustCompile(`(?m)hook input .*policy drop|table inet firewalld|hook input [^}]*^\s*(counter packets \d+ bytes \d+ )?(drop|reject)\b`)
)

// checkFirewall reads the rules' text. It does not follow chains or addresses, so it only ever warns.
func (e *examination) checkFirewall(ctx context.Context, report reporter) {
	out, err := exec.CommandContext(ctx, "nft", "-nn", "list", "ruleset").Output()
	if err != nil {
		report(Warn, "cannot read the rules (%v); run this as root, with nftables installed", err)
		return
	}
	rules := string(out)
	// Sets have braces too, which would be taken for a chain's end.
	closed := closedPolicy.MatchString(inlineSet.ReplaceAllString(rules, ""))
	judge := func(protocol string, port uint16, inbound bool) {
		name := fmt.Sprintf("%d/%s", port, protocol)
		switch accepted, blocking := verdictsOn(rules, protocol, port); {
		case blocking != "":
			report(Warn, "a rule may block %s (`%s`); remove or narrow it", name, blocking)
		case inbound && !accepted && closed:
			report(Warn, "input is closed by default, and no rule accepts %s; open it, which under firewalld `lbctl firewall --open` does", name)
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
		switch {
		case !listsPort(rule[2], port):
		case rule[3] == "accept":
			accepted = true
		default:
			blocking = strings.TrimSpace(line)
		}
	}
	return accepted, blocking
}

// listsPort reads a list of ports and ranges, as nftables and the kernel write them.
func listsPort(list string, port uint16) bool {
	for _, span := range portSpan.FindAllStringSubmatch(list, -1) {
		low, _ := strconv.Atoi(span[1])
		high, _ := strconv.Atoi(span[2])
		if int(port) >= low && int(port) <= max(low, high) {
			return true
		}
	}
	return false
}
