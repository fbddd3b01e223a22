package router

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"strings"

	"github.com/routedlb/routedlb/cluster/spec"
)

// firewalldRules is empty where firewalld does not run. It is far quicker than firewall-cmd.
func firewalldRules(ctx context.Context) []byte {
	rules, _ := exec.CommandContext(ctx, "nft", "--terse", "list", "table", "inet", "firewalld").Output()
	return rules
}

func hasZone(rules []byte, bridge string) bool { return bytes.Contains(rules, []byte(`"`+bridge+`"`)) }

// trustBridges lets DHCP, DNS and BGP in, and the cluster's traffic out. A bridge that somebody has given a zone keeps it.
func trustBridges(ctx context.Context, c *spec.Cluster) error {
	rules, args := firewalldRules(ctx), []string{"--zone=trusted"}
	for _, d := range c.HostRouted() {
		if len(rules) > 0 && !hasZone(rules, d.Bridge) {
			args = append(args, "--add-interface="+d.Bridge)
		}
	}
	if len(args) == 1 {
		return nil
	}
	if out, err := exec.CommandContext(ctx, "firewall-cmd", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("`firewall-cmd %s`: %s", strings.Join(args, " "), bytes.TrimSpace(out))
	}
	return nil
}

func distrustBridges(ctx context.Context, c *spec.Cluster) {
	rules := firewalldRules(ctx)
	for _, d := range c.HostRouted() {
		if hasZone(rules, d.Bridge) {
			_ = exec.CommandContext(ctx, "firewall-cmd", "--zone=trusted", "--remove-interface="+d.Bridge).Run() // it may be in another zone
		}
	}
}

// FirewalldAdvice is empty unless firewalld keeps other machines from the VIPs. Whom to let in is not for us to decide.
func FirewalldAdvice(ctx context.Context) string {
	if len(firewalldRules(ctx)) == 0 || exec.CommandContext(ctx, "firewall-cmd", "--info-policy=lbcluster").Run() == nil {
		return ""
	}
	return `firewalld lets only this machine reach the cluster. For others too, run:
  firewall-cmd --permanent --new-policy=lbcluster
  firewall-cmd --permanent --policy=lbcluster --add-ingress-zone=ANY
  firewall-cmd --permanent --policy=lbcluster --add-egress-zone=trusted
  firewall-cmd --permanent --policy=lbcluster --add-port={6443,80,443}/tcp
  firewall-cmd --reload`
}
