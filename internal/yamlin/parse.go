package yamlin

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"
)

// The limits on what is read.
const (
	MaxBytes = 32 << 20
	MaxDepth = 64
	// MaxValues counts an aliased value each time that it is used.
	MaxValues = 5_000_000
)

const tooDeep = "values are nested deeper than the limit of %d; flatten them"

// Parse returns the file's one document, or nil if it cannot be used.
func Parse(data []byte, limits ListLimits) (*yaml.Node, []Finding) {
	start := Place{1, 1}
	if len(data) > MaxBytes {
		return nil, []Finding{errorAt(start, "the file is larger than the limit of %d MiB; share lists with anchors, or use address ranges", MaxBytes>>20)}
	}
	data, findings := ToUTF8(data)
	if findings != nil {
		return nil, findings
	}
	if bytes.HasPrefix(data, []byte("$ANSIBLE_VAULT")) {
		return nil, []Finding{errorAt(start, "the file is encrypted with Ansible Vault; decrypt it with `ansible-vault decrypt`")}
	}
	if len(data) >= skimFrom {
		if refusal := skim(data, limits); refusal != nil {
			return nil, refusal
		}
	}
	if json.Valid(data) {
		data = jsonAsYAML(data)
	}
	root, finding := oneDocument(data)
	if root == nil {
		return nil, []Finding{finding}
	}
	m := mender{anchors: map[string]*yaml.Node{}, sizes: map[*yaml.Node]int{}, meant: map[*yaml.Node]*yaml.Node{}}
	if m.walk(root, 0); m.refused {
		root = nil
	}
	return root, m.findings
}

// jsonAsYAML removes the two things that JSON allows and the YAML parser does not.
func jsonAsYAML(data []byte) []byte {
	return []byte(strings.NewReplacer("\t", " ", `\\`, `\\`, `\/`, "/").Replace(string(data)))
}

func oneDocument(data []byte) (*yaml.Node, Finding) {
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, errorAt(Place{1, 1}, "the file is empty; start from an example file")
		case errors.Is(err, io.EOF):
			return root, Finding{}
		case err != nil:
			return nil, syntaxFinding(data, err)
		case len(document.Content) == 0 || IsNull(document.Content[0]):
		case root != nil:
			return nil, errorAt(PlaceOf(document.Content[0]), `a second document starts here; remove the "---" above it, or split the file`)
		default:
			root = document.Content[0]
		}
	}
}

var (
	syntaxLine    = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)
	unknownAnchor = regexp.MustCompile(`unknown anchor '(.*)' referenced`)
	// lookalikes are the likely reasons for a syntax error. The parser often
	// blames the start of the enclosing block, so later lines are searched too.
	lookalikes = []struct {
		pattern *regexp.Regexp
		message string
	}{
		{regexp.MustCompile(`^[ -]*(\t)[ \t]*[^#\s]`), "a tab indents this line, which YAML forbids; use spaces"},
		{regexp.MustCompile(`^[ -]*([\x{a0}\x{200b}\x{feff}])`), "an invisible character (such as a no-break space) indents this line; retype the spaces"},
		{regexp.MustCompile(`^(<{7}|={7}|>{7})`), "this is a merge conflict marker; finish the merge"},
		{regexp.MustCompile(`^[^#"']*?(\{\{|\{%)`), templateMessage},
	}
)

const templateMessage = "this is an Ansible template expression, which routedlb does not expand; " +
	"write the value, or have Ansible render the file first"

func syntaxFinding(data []byte, err error) Finding {
	lines := strings.Split(string(data), "\n")
	if match := unknownAnchor.FindStringSubmatch(err.Error()); match != nil {
		// The name is left out: it may be an unquoted password.
		const message = `this alias has no anchor above it; define one with "&", or quote the value if it is text that starts with "*"`
		for i, line := range lines {
			if column := strings.Index(line, "*"+match[1]); column >= 0 && !strings.Contains(line[:column], "#") {
				return errorAt(Place{i + 1, column + 1}, message)
			}
		}
		return errorAt(Place{1, 1}, message)
	}
	number := 1
	if match := syntaxLine.FindStringSubmatch(err.Error()); match != nil && match[1] != "" {
		number, _ = strconv.Atoi(match[1])
	}
	number = min(max(number, 1), len(lines))
	for i := max(number-2, 0); i < len(lines); i++ {
		for _, l := range lookalikes {
			if at := l.pattern.FindStringSubmatchIndex(lines[i]); at != nil {
				return errorAt(Place{i + 1, at[2] + 1}, "%s", l.message)
			}
		}
	}
	number = firstBadLine(lines, number)
	line := lines[number-1]
	return errorAt(Place{number, len(line) - len(strings.TrimLeft(line, " ")) + 1},
		"this is not valid YAML (%s); check the indentation, colons and quotes on this line and the one above",
		syntaxLine.ReplaceAllString(err.Error(), ""))
}

// firstBadLine searches, from the line that the parser blamed, for the shortest
// start of the file that does not parse.
func firstBadLine(lines []string, blamed int) int {
	const affordable = 20_000
	parses := func(n int) bool { return yaml.Unmarshal([]byte(strings.Join(lines[:n], "\n")), new(yaml.Node)) == nil }
	if len(lines) > affordable || !parses(blamed) {
		return blamed
	}
	good, bad := blamed, len(lines)
	for bad-good > 1 {
		if middle := (good + bad) / 2; parses(middle) {
			good = middle
		} else {
			bad = middle
		}
	}
	return bad
}

// IsNull reports whether n is an absent value.
func IsNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

// mender walks a document once, in order. It enforces the limits, and turns an
// anchor that is repeated without a value into the alias that was meant.
type mender struct {
	anchors  map[string]*yaml.Node
	meant    map[*yaml.Node]*yaml.Node
	sizes    map[*yaml.Node]int
	findings []Finding
	refused  bool
}

func (m *mender) refuse(n *yaml.Node, format string, args ...any) {
	if !m.refused {
		m.findings, m.refused = append(m.findings, errorAt(PlaceOf(n), format, args...)), true
	}
}

// walk returns how many values n stands for.
func (m *mender) walk(n *yaml.Node, depth int) int {
	if earlier := m.anchors[n.Anchor]; earlier != nil && IsNull(n) && n.Value == "" {
		m.findings = append(m.findings, Finding{PlaceOf(n), fmt.Sprintf(
			"&%[1]s has no value, and is read as the one on line %[2]d; write *%[1]s, as Ansible's own parser needs",
			n.Anchor, earlier.Line), true})
		m.meant[n] = earlier
		n.Kind, n.Tag, n.Anchor, n.Alias = yaml.AliasNode, "", "", earlier
	}
	if n.Kind == yaml.AliasNode {
		if earlier := m.meant[n.Alias]; earlier != nil {
			n.Alias = earlier
		}
		size, complete := m.sizes[n.Alias]
		if !complete {
			m.refuse(n, "this alias stands inside the value that it names; move it out")
		}
		return size
	}
	if depth > MaxDepth {
		m.refuse(n, tooDeep, MaxDepth)
	}
	size := 1
	for _, child := range n.Content {
		if m.refused {
			return 0
		}
		if size += m.walk(child, depth+1); size > MaxValues {
			m.refuse(child, "with its aliases expanded, the file holds more than the limit of %d values; use fewer, or address ranges", MaxValues)
		}
	}
	if n.Anchor != "" {
		m.sizes[n] = size
		if !IsNull(n) {
			m.anchors[n.Anchor] = n
		}
	}
	return size
}
