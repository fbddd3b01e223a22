package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"slices"

	"gopkg.in/yaml.v3"

	"github.com/routedlb/routedlb/internal/suggest"
	"github.com/routedlb/routedlb/internal/yamlin"
)

// Options says which of a file's nodes are wanted. With neither Node nor
// Machine, all are.
type Options struct {
	Node string
	// Machine is where the node will run. It chooses the node when Node is
	// empty, and makes a password file that cannot be read an error.
	Machine *Machine
	// ReadFile reads password files. The default reads from disk.
	ReadFile func(path string) ([]byte, error)
}

// File is a file that loaded.
type File struct {
	Path string
	// Nodes holds the nodes that were asked for, in the order of the file.
	Nodes []*Node
	// Fleet names every node of a fleet file, asked for or not.
	Fleet    []Member
	Warnings Problems
	// Lints are warnings about what suits OpenShift, and about nodes that disagree.
	Lints Problems

	places map[*Node]nodePlaces
	// vips and listeners are the whole fleet's.
	vips      map[netip.Addr]bool
	listeners map[netip.AddrPort]bool
}

// Member is a node of the fleet. Its Address is not valid if the file gives none.
type Member struct {
	Name    string
	Address netip.Addr
}

// DefaultPath is where lbagent reads its file unless told otherwise.
const DefaultPath = "/etc/routedlb/config.yaml"

const fleetKey = "configs"

// Read returns the bytes of a file, or Problems. It reads no more than Parse accepts.
func Read(path string) ([]byte, error) {
	data, err := readAtMost(path, yamlin.MaxBytes+1)
	if err != nil {
		return nil, Problems{{File: path, Message: describeReadError(err)}}
	}
	return data, nil
}

func readAtMost(path string, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	// Sized at once, since growing would take several times the file's size.
	var text bytes.Buffer
	if info, err := f.Stat(); err == nil {
		text.Grow(int(min(info.Size(), limit)) + bytes.MinRead)
	}
	_, err = text.ReadFrom(io.LimitReader(f, limit))
	return text.Bytes(), err
}

func describeReadError(err error) string {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	mend := "check the path"
	if errors.Is(err, fs.ErrPermission) {
		mend = "let this user read it"
	}
	return fmt.Sprintf("cannot be read: %v; %s", err, mend)
}

// Load reads and checks the file at path. Its error is Problems.
func Load(path string, options Options) (*File, error) {
	data, err := Read(path)
	if err != nil {
		return nil, err
	}
	return Parse(path, data, options)
}

// Parse checks data, which came from path. Its error is Problems. Mistakes in
// nodes that were not asked for do not count, so that one node's slip cannot
// take down the fleet.
func Parse(path string, data []byte, options Options) (*File, error) {
	root, findings := yamlin.Parse(data, listLimits())
	if root == nil {
		return nil, newProblems(path, findings)
	}
	fleet, found := decodeFleet(root)
	findings = append(findings, found...)
	chosen, err := choose(fleet, options)
	if err != nil {
		findings = append(findings, yamlin.Finding{Place: yamlin.PlaceOf(root), Message: err.Error()})
		chosen = fleet // their mistakes may be why none fits
		options.Machine = nil
	}
	file := &File{Path: path, places: map[*Node]nodePlaces{}}
	for _, m := range fleet {
		if m.node.Name != "" {
			file.Fleet = append(file.Fleet, Member{m.node.Name, m.node.Address})
		}
	}
	known := surveyFleet(fleet, chosen, options.Machine)
	file.vips, file.listeners = known.vips, known.listeners
	for _, m := range chosen {
		m.check(known, path)
		m.readPasswords(path, options)
		findings = append(findings, m.Findings...)
		file.Nodes = append(file.Nodes, m.node)
		file.places[m.node] = m.places()
	}
	problems := newProblems(path, findings)
	if problems.anyError() {
		return nil, problems
	}
	findings = nil
	for _, m := range chosen {
		findings = append(findings, m.lint(fleet)...)
	}
	file.Warnings, file.Lints = problems, newProblems(path, findings)
	return file, nil
}

// member is a node, and where in the file its values stand.
type member struct {
	*yamlin.Decoder
	node *Node
}

func decodeMember(name string, n *yaml.Node) *member {
	m := &member{yamlin.NewDecoder(), &Node{Name: name}}
	m.Defaults = setDefaults
	if name == "" {
		m.Decode(n, m.node, "the file")
	} else {
		m.Decode(n, m.node, "node "+yamlin.Quote(name))
	}
	return m
}

func decodeFleet(root *yaml.Node) ([]*member, []yamlin.Finding) {
	if root.Kind != yaml.MappingNode {
		return []*member{decodeMember("", root)}, nil
	}
	top := yamlin.NewDecoder()
	note := func(n *yaml.Node, warning bool, format string, args ...any) {
		top.Findings = append(top.Findings, yamlin.Finding{Place: yamlin.PlaceOf(n), Message: fmt.Sprintf(format, args...), Warning: warning})
	}
	entries := top.Entries(root)
	at := slices.IndexFunc(entries, func(e yamlin.Entry) bool { return e.Key.Value == fleetKey })
	if at < 0 {
		for _, e := range entries {
			if suggest.Nearest(e.Key.Value, []string{fleetKey}) != "" && yamlin.Resolve(e.Value).Kind == yaml.MappingNode {
				note(e.Key, false, "unknown key %s; did you mean %q?", yamlin.Quote(e.Key.Value), fleetKey)
				return nil, top.Findings
			}
		}
		if refusal := refuseTooManyBackends(yamlin.Entry{Value: root}); refusal != nil {
			return nil, refusal
		}
		return []*member{decodeMember("", root)}, nil
	}
	for _, e := range entries {
		// An anchored value is there to be used inside the nodes.
		if slices.Contains(yamlin.Keys(&Node{}), e.Key.Value) && e.Value.Anchor == "" {
			note(e.Key, true, "%s has no effect beside %q; move it into each node", e.Key.Value, fleetKey)
		}
	}
	var fleet []*member
	nodes := yamlin.Resolve(entries[at].Value)
	if nodes.Kind != yaml.MappingNode || len(nodes.Content) == 0 || len(nodes.Content) > 2*maxNodes {
		note(entries[at].Key, false, "%s must name 1 to %d nodes; write each as \"lb1:\" with its keys indented below", fleetKey, maxNodes)
		return nil, top.Findings
	}
	named := top.Entries(nodes)
	if refusal := refuseTooManyBackends(named...); refusal != nil {
		return nil, refusal
	}
	for _, e := range named {
		if !nodeName.MatchString(e.Key.Value) {
			note(e.Key, false, "%s cannot name a node; use letters, digits, and - _ . :", yamlin.Quote(e.Key.Value))
			continue
		}
		fleet = append(fleet, decodeMember(e.Key.Value, e.Value))
	}
	return fleet, top.Findings
}
