package spec

import (
	_ "embed" // for Example
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclparse"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
	"gopkg.in/yaml.v3"

	"github.com/routedlb/routedlb/agent/config"
	"github.com/routedlb/routedlb/internal/yamlin"
)

// Example is a commented cluster file.
//
//go:embed example.yaml
var Example string

// maxVariablesFile is far above any real one, and keeps the parser's recursion small.
const maxVariablesFile = 64 << 10

// tfvars holds the variables that have not been used yet.
type tfvars struct {
	path   string
	values map[string]string
	lines  map[string]int
	notes  config.Problems
}

// ImportTerraform turns the variables of the KVM UPI Terraform project into a cluster file
// that has passed the loader, and lists what it left out. Its error is config.Problems.
func ImportTerraform(path string, data []byte) (text string, notes config.Problems, err error) {
	v, err := readVariables(path, data)
	if err != nil {
		return "", nil, err
	}
	subnet := v.take("cluster_network_cidr_address", "192.168.200.0/24")
	vips := "192.168.100."
	if p, err := netip.ParsePrefix(subnet); err == nil && p.Overlaps(netip.MustParsePrefix(vips+"0/24")) {
		vips = "10.100.0."
	}
	var out strings.Builder
	out.WriteString("# A cluster file, made by \"lbcluster import\".\n")
	for _, key := range []string{"cluster_name", "base_domain", "openshift_installer", "pull_secret_file"} {
		if value := v.take(key, ""); value != "" {
			fmt.Fprintf(&out, "%s: %s\n", key, scalar(value))
		}
	}
	fmt.Fprintf(&out, "cluster_id: 1\nmac_oui: %s\n\n# The Terraform project has no VIPs. Any free addresses outside the subnets will do.\n"+
		"api_vip: %s240\ningress_vip: %[2]s250\n\n# Add domains to spread the nodes.\nfailure_domains:\n  - name: %s\n    cidr: %s\n",
		scalar(v.take("cluster_network_mac_oui", "52:54:00")), vips, scalar(domainName(v.take("cluster_network_name", ""))), scalar(subnet))
	if bridge := v.take("cluster_network_bridge", ""); bridge != "" {
		fmt.Fprintf(&out, "    bridge: %s\n", scalar(bridge))
	}
	out.WriteString("\n")
	for _, role := range [][2]string{{"master", "1"}, {"worker", "1"}, {"infra", "0"}, {"bootstrap", ""}} {
		var parts []string
		if role[1] != "" {
			parts = append(parts, "count: "+number(v.take(role[0]+"_count", role[1])))
		}
		for _, key := range []string{"cpu", "memory", "disk_size"} {
			if value := v.take(role[0]+"_"+key, ""); value != "" {
				parts = append(parts, key+": "+number(value))
			}
		}
		fmt.Fprintf(&out, "%s: {%s}\n", role[0], strings.Join(parts, ", "))
	}
	out.WriteString("\nloadbalancer:\n  image: ./CentOS-Stream-GenericCloud-9.qcow2 # a cloud image: a path or a URL\n")
	for _, name := range slices.Sorted(maps.Keys(v.values)) {
		v.note(v.lines[name], true, "not carried over: %s%s", name, map[string]string{"gen_dir": "; use --dir"}[name])
	}
	if _, _, err := Parse("the result", []byte(out.String())); err != nil {
		v.note(0, false, "it cannot be expressed as a cluster file:\n%v", err)
		return "", nil, v.notes
	}
	return out.String(), v.notes, nil
}

func readVariables(path string, data []byte) (*tfvars, error) {
	v := &tfvars{path: path, values: map[string]string{}, lines: map[string]int{}, notes: config.Problems{}}
	if len(data) > maxVariablesFile {
		v.note(0, false, "the file is larger than the limit of %d KiB; name the terraform.tfvars", maxVariablesFile>>10)
		return nil, v.notes
	}
	text, findings := yamlin.ToUTF8(data)
	for _, f := range findings {
		v.note(f.Line, false, "%s", f.Message)
		return nil, v.notes
	}
	parse := hclparse.NewParser().ParseHCL
	if strings.HasPrefix(strings.TrimSpace(string(text)), "{") {
		parse = hclparse.NewParser().ParseJSON
	}
	file, problems := parse(text, path)
	var attributes hcl.Attributes
	if !problems.HasErrors() {
		attributes, problems = file.Body.JustAttributes()
	}
	for name, attribute := range attributes {
		value, more := attribute.Expr.Value(nil)
		problems, v.lines[name], v.values[name] = append(problems, more...), attribute.Range.Start.Line, ""
		if words, err := convert.Convert(value, cty.String); err == nil && words.IsKnown() && !words.IsNull() {
			v.values[name] = words.AsString()
		}
	}
	for _, p := range problems {
		line := 0
		if p.Subject != nil {
			line = p.Subject.Start.Line
		}
		v.note(line, false, "%s; write each variable as name = \"value\"", strings.ToLower(p.Summary))
	}
	if len(problems) > 0 {
		slices.SortFunc(v.notes, func(a, b config.Problem) int { return a.Line - b.Line })
		return nil, v.notes
	}
	return v, nil
}

func (v *tfvars) note(line int, warning bool, format string, args ...any) {
	v.notes = append(v.notes, config.Problem{File: v.path, Line: line, Column: min(line, 1), Message: fmt.Sprintf(format, args...), Warning: warning})
}

// take leaves a value that is no text, to be listed as not carried over.
func (v *tfvars) take(name, otherwise string) string {
	value := v.values[name]
	if value == "" {
		return otherwise
	}
	delete(v.values, name)
	return value
}

func domainName(network string) string {
	if name := strings.ToLower(strings.ReplaceAll(network, "_", "-")); dnsLabel.MatchString(name) {
		return name
	}
	return "main"
}

func scalar(text string) string {
	out, _ := yaml.Marshal(yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: text}) // any text can be quoted
	return strings.TrimSpace(string(out))
}

func number(text string) string {
	if strings.Trim(text, "0123456789") == "" {
		return text
	}
	return scalar(text)
}
