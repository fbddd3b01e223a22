package haproxy

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/routedlb/routedlb/internal/sockets"
)

// Part is the setting that a ConfigError is about.
type Part int

// The settings that HAProxy or the kernel can refuse.
const (
	PartUnknown Part = iota
	PartServers
	PartProbe
	PartBalance
	PartHosts
	PartPort
	PartMonitorPort
	PartStatsPort
)

// ConfigError is a refusal that can be traced to one setting of a Config.
type ConfigError struct {
	Service string // empty when no one service is at fault
	Part    Part
	Message string
}

func (e *ConfigError) Error() string {
	if e.Service == "" {
		return e.Message
	}
	return fmt.Sprintf("service %q: %s", e.Service, e.Message)
}

// Check runs `haproxy -c` on c. It joins a ConfigError for each complaint.
func (b Binary) Check(ctx context.Context, c *Config) error {
	dir, err := os.MkdirTemp("", "routedlb-check-")
	if err != nil {
		return fmt.Errorf("make a folder for `haproxy -c`: %w; set TMPDIR to one that is writable", err)
	}
	defer os.RemoveAll(dir)
	text, _, err := render(c, Host{RunDir: "/run/routedlb"})
	if err != nil {
		return err
	}
	return b.checkText(ctx, filepath.Join(dir, "haproxy.cfg"), text)
}

// checkText leaves text in the file at path.
func (b Binary) checkText(ctx context.Context, path, text string) error {
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		return err
	}
	out, err := b.command(ctx, "-c", "-f", path).CombinedOutput()
	if err == nil || ctx.Err() != nil {
		return ctx.Err()
	}
	if complaints := b.complaints(string(out), path, text); complaints != nil {
		return complaints
	}
	return fmt.Errorf("`%s -c` failed: %w: %s", b.Path, err, strings.TrimSpace(string(out)))
}

var (
	alertPattern   = regexp.MustCompile(`^\[ALERT\][^:]*: *(?:config *: *)?(.*)`)
	summaryPattern = regexp.MustCompile(`^(Error\(s\) found|Fatal errors found|\[.*main\(\)\] Some protocols|.* has no server available)`)
	serverLabel    = regexp.MustCompile(`^'server [^']*' *: *`)
	proxyLabel     = regexp.MustCompile(`(?:[Pp]roxy|backend) '([^']+)'`)
	keywordList    = regexp.MustCompile(` *(Registered keywords|; did you mean).*`)
)

// complaints traces the alerts in HAProxy's output back to services.
func (b Binary) complaints(output, path, text string) error {
	place := regexp.MustCompile(`(?:parsing )?\[` + regexp.QuoteMeta(path) + `:(\d+)\] *:? *`)
	lines := strings.Split(text, "\n")
	seen := map[ConfigError]bool{}
	var errs []error
	for line := range strings.Lines(output) {
		alert := alertPattern.FindStringSubmatch(line)
		if alert == nil || summaryPattern.MatchString(alert[1]) {
			continue
		}
		var e ConfigError
		if at := place.FindStringSubmatch(alert[1]); at != nil {
			number, _ := strconv.Atoi(at[1])
			e.Service, e.Part = settingAt(lines[:min(number, len(lines))])
		} else if proxy := proxyLabel.FindStringSubmatch(alert[1]); proxy != nil {
			e.Service = proxy[1]
		} else if len(errs) > 0 {
			continue // the rest of the complaint before
		}
		words := serverLabel.ReplaceAllString(place.ReplaceAllString(alert[1], ""), "")
		words = strings.TrimRight(keywordList.ReplaceAllString(words, ""), ". \n")
		// One bad option draws the same complaint from each server of a service.
		key := e
		if e.Part != PartServers {
			key.Message = words
		}
		if !seen[key] {
			seen[key] = true
			e.Message = fmt.Sprintf("HAProxy %s refuses this: %s; correct or remove the setting", b.Version, words)
			errs = append(errs, &e)
		}
	}
	return errors.Join(errs...)
}

// settingAt names the setting behind the last of lines.
func settingAt(lines []string) (service string, part Part) {
	parts := map[string]Part{"server": PartServers, "balance": PartBalance, "option": PartProbe, "http-check": PartProbe}
	for i := len(lines) - 1; i >= 0; i-- {
		keyword, rest, _ := strings.Cut(strings.TrimSpace(lines[i]), " ")
		if i == len(lines)-1 {
			part = parts[keyword]
		}
		if (keyword == "backend" || keyword == "frontend") && !strings.HasPrefix(rest, ownPrefix) {
			service, _, _ = strings.Cut(rest, " ")
			return service, part
		}
		if lines[i] == "" {
			break
		}
	}
	return "", PartUnknown
}

// checkPorts tries every new listener first. `haproxy -c` passes a busy port,
// and the reload would then pause the listeners that work.
func checkPorts(listeners []listener, running *record) error {
	var errs []error
	ours, failed := running.ports(), map[uint16]bool{}
	unknown := running.Fingerprint != "" && !running.known()
	for _, l := range listeners {
		port := l.address.Port()
		if failed[port] || ours[port][l.address.Addr()] {
			continue
		}
		if err := sockets.TryBind(l.address, len(ours[port]) > 0 || unknown); err != nil {
			failed[port] = true
			errs = append(errs, &ConfigError{l.service, l.part, sockets.ExplainBind(port, err).Error()})
		}
	}
	return errors.Join(errs...)
}
