package router

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"

	"github.com/routedlb/routedlb/cluster/spec"
)

var resolvedStub = regexp.MustCompile(`(?m)^nameserver\s+127\.0\.0\.53\s*$`)

// TellsResolver reports whether this machine asks systemd-resolved, which the router then tells of the cluster's DNS.
func TellsResolver() bool {
	settings, _ := os.ReadFile("/etc/resolv.conf")
	_, err := exec.LookPath("resolvectl")
	return err == nil && resolvedStub.Match(settings)
}

// tellResolver sets it for our bridges alone, so it goes with them. A global server would be asked for every name.
func tellResolver(ctx context.Context, c *spec.Cluster) error {
	if !TellsResolver() {
		return nil
	}
	domain := "~" + c.DNSName()
	known, _ := exec.CommandContext(ctx, "resolvectl", "domain").Output()
	for _, d := range c.HostRouted() {
		if _, err := net.InterfaceByName(d.Bridge); err != nil || bytes.Contains(known, []byte("("+d.Bridge+"): "+domain)) {
			continue
		}
		for _, setting := range [][2]string{{"default-route", "no"}, {"dns", d.Gateway().String()}, {"domain", domain}} {
			if out, err := exec.CommandContext(ctx, "resolvectl", setting[0], d.Bridge, setting[1]).CombinedOutput(); err != nil {
				return fmt.Errorf("`resolvectl %s %s %s`: %s", setting[0], d.Bridge, setting[1], bytes.TrimSpace(out))
			}
		}
	}
	return nil
}
