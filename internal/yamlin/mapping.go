package yamlin

import (
	"fmt"

	"gopkg.in/yaml.v3"
)

// Entry is one key of a mapping, and its value.
type Entry struct{ Key, Value *yaml.Node }

// Resolve follows an alias.
func Resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// Entries returns the mapping's keys with merge keys applied, and reports
// those that are repeated.
func (d *Decoder) Entries(mapping *yaml.Node) []Entry {
	var (
		entries = make([]Entry, 0, len(mapping.Content)/2)
		merges  []*yaml.Node
		seen    = make(map[string]int, len(mapping.Content)/2)
	)
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		key, value := Resolve(mapping.Content[i]), mapping.Content[i+1]
		switch first, repeated := seen[key.Value]; {
		case key.Kind != yaml.ScalarNode:
			d.report(key, "a key must be a plain word; check the brackets and colons here")
		case key.ShortTag() == "!!merge" && Resolve(value).Kind == yaml.SequenceNode:
			merges = append(merges, Resolve(value).Content...)
		case key.ShortTag() == "!!merge":
			merges = append(merges, value)
		case repeated:
			d.report(key, fmt.Sprintf("the key %s is repeated from line %d; keep one, or start a new list item with \"- \"", Quote(key.Value), first))
		default:
			seen[key.Value] = key.Line
			entries = append(entries, Entry{key, value})
		}
	}
	for _, merge := range merges {
		if Resolve(merge).Kind != yaml.MappingNode {
			d.report(merge, `"<<" merges keys, and this has none; point it at an anchor on a mapping`)
			continue
		}
		for _, e := range d.Entries(Resolve(merge)) {
			if _, overridden := seen[e.Key.Value]; !overridden {
				seen[e.Key.Value] = e.Key.Line
				entries = append(entries, e)
			}
		}
	}
	return entries
}
