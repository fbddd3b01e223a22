// Package importer turns other programs' files into an LB file. What it writes
// has passed the loader, and what it cannot carry over is listed.
package importer

import (
	"bytes"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/routedlb/routedlb/agent/config"
	"github.com/routedlb/routedlb/internal/cli"
	"github.com/routedlb/routedlb/internal/yamlin"
)

// Options supply what the source lacks.
type Options struct {
	APIVIPs, IngressVIPs []netip.Addr
	// Backends replace an install-config's machine networks.
	Backends []config.AddressRange
}

// Result is an LB file, and what of the source is not in it.
type Result struct {
	Text  string          `json:"lb_file"`
	Notes config.Problems `json:"notes"`
}

// draft is an LB file in the making.
type draft struct {
	path     string
	options  Options
	services []config.Service
	// comments holds a line for each service.
	comments []string
	notes    config.Problems
}

func (d *draft) note(line int, format string, args ...any) {
	d.notes = append(d.notes, config.Problem{File: d.path, Line: line, Column: min(line, 1), Message: fmt.Sprintf(format, args...), Warning: true})
}

func (d *draft) fail(format string, args ...any) error {
	return append(d.notes, config.Problem{File: d.path, Message: fmt.Sprintf(format, args...)})
}

var haproxySection = regexp.MustCompile(`(?m)^\s*(global|defaults|listen|frontend|backend)([ \t]+[^:\s].*)?$`)

// Import tells a haproxy.cfg from an install-config by its content. Its error is config.Problems.
func Import(path string, data []byte, options Options) (*Result, error) {
	d := &draft{path: path, options: options, notes: config.Problems{}}
	text, findings := yamlin.ToUTF8(data)
	if len(data) > yamlin.MaxBytes {
		return nil, d.fail("the file is larger than the limit of %d MiB; split it", yamlin.MaxBytes>>20)
	} else if findings != nil {
		return nil, d.failAt(findings)
	}
	read := d.readInstallConfig
	if haproxySection.Match(text) {
		read = d.readHAProxy
	}
	if err := read(text); err != nil {
		return nil, err
	}
	out, err := d.write()
	if err == nil {
		_, err = config.Parse("the result", []byte(out), config.Options{})
	}
	if err != nil {
		return nil, d.fail("it cannot be expressed as an LB file:\n%v", err)
	}
	return &Result{out, d.notes}, nil
}

func (d *draft) failAt(findings []yamlin.Finding) error {
	for _, f := range findings {
		d.notes = append(d.notes, config.Problem{File: d.path, Line: f.Line, Column: f.Column, Message: f.Message, Warning: f.Warning})
	}
	return d.notes
}

const heading = `# An LB file for routedlb, made by "lbctl import". Check it with "lbctl validate".
#
# As it stands, VIPs are put on lo and not routed. To announce them, fill in:
# bgp_asn: 64998
# bgp_neighbors:
#   - {ip: 192.168.11.1, password: change-me}

`

func (d *draft) write() (string, error) {
	var list yaml.Node
	if err := list.Encode(d.services); err != nil {
		return "", err
	}
	for i, service := range list.Content {
		service.HeadComment = strings.ReplaceAll(cli.Printable(d.comments[i]), "\n", " ")
		for _, value := range service.Content {
			for _, item := range value.Content {
				if value.Kind == yaml.SequenceNode && item.Kind == yaml.MappingNode {
					item.Style = yaml.FlowStyle
				}
			}
		}
	}
	out := bytes.NewBufferString(heading)
	if d.usesPort(8404) {
		out.WriteString("haproxy_stats: false # a service has its port\n")
	}
	encoder := yaml.NewEncoder(out)
	encoder.SetIndent(2)
	err := encoder.Encode(map[string]*yaml.Node{"services": &list})
	return out.String(), err
}

func (d *draft) usesPort(port uint16) bool {
	return slices.ContainsFunc(d.services, func(s config.Service) bool { return s.FrontendPort == port })
}
