package yamlin

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	"gopkg.in/yaml.v3"

	"github.com/routedlb/routedlb/internal/suggest"
)

// Decoder fills structs from their tags:
//
//	yaml:"key"      the key; "-" leaves the field out
//	need:"example"  the key must be there, and this shows how
//	min:, max:      the bounds of a number or a time
//	off:"", true:   false stands for a time of zero, and true for this one
//	most:"N"        the longest list
//	secret:""       the text is kept as typed, and never shown
//	item:"word"     what one item of a list is called in messages
//	on:""           a struct's bool field, set when true or false is given for the whole
//	short:""        a struct's field, set when one value is given for the whole
//
// Findings point at fields by their address, so a decoded value must not be
// copied before its checks are done.
type Decoder struct {
	// Defaults, if set, is given each struct before it is filled.
	Defaults func(pointer any)
	Findings []Finding

	places  map[any]Place
	failed  map[any]bool
	subject string
}

// NewDecoder returns a Decoder that has found nothing.
func NewDecoder() *Decoder { return &Decoder{places: map[any]Place{}, failed: map[any]bool{}} }

// Place returns where the first of the fields that stands in the file does.
func (d *Decoder) Place(fields ...any) (Place, bool) {
	for _, f := range fields {
		if at, ok := d.places[f]; ok {
			return at, true
		}
	}
	return Place{1, 1}, false
}

// Failed reports whether a field already has an error, so that checks which
// need its value should stay silent.
func (d *Decoder) Failed(field any) bool { return d.failed[field] }

func (d *Decoder) report(n *yaml.Node, message string) {
	d.Findings = append(d.Findings, Finding{Place: PlaceOf(n), Message: d.subject + message})
}

// Decode fills the struct at pointer from n, which name stands for in messages.
func (d *Decoder) Decode(n *yaml.Node, pointer any, name string) {
	d.value(n, reflect.ValueOf(pointer).Elem(), field{key: name})
}

// Keys returns the keys of the struct at pointer.
func Keys(pointer any) []string { return shapeOf(reflect.TypeOf(pointer).Elem()).keys }

// LimitsOf returns the limits on the lists of the structs at pointers.
func LimitsOf(pointers ...any) ListLimits {
	limits := ListLimits{}
	for _, pointer := range pointers {
		for key, f := range shapeOf(reflect.TypeOf(pointer).Elem()).fields {
			if most, limited := tagNumber(f, "most"); limited {
				limits[key] = &ListLimit{Each: int(most), InAll: MaxValues}
			}
		}
	}
	return limits
}

type field struct {
	key   string
	index int
	tag   reflect.StructTag
}

func (f field) has(tag string) bool { _, ok := f.tag.Lookup(tag); return ok }

type shape struct {
	fields    map[string]field
	keys      []string
	on, short *field
}

var shapes sync.Map

func shapeOf(t reflect.Type) *shape {
	if known, ok := shapes.Load(t); ok {
		return known.(*shape)
	}
	s := &shape{fields: map[string]field{}}
	for i := range t.NumField() {
		key, _, _ := strings.Cut(t.Field(i).Tag.Get("yaml"), ",")
		if key == "" || key == "-" {
			continue
		}
		f := field{key, i, t.Field(i).Tag}
		s.fields[key] = f
		if f.has("on") {
			s.on = &f
		} else if f.has("short") {
			s.short = &f
		}
	}
	s.keys = slices.Sorted(maps.Keys(s.fields))
	shapes.Store(t, s)
	return s
}

func (d *Decoder) value(n *yaml.Node, v reflect.Value, f field) {
	n = Resolve(n)
	address := v.Addr().Interface()
	d.places[address] = PlaceOf(n)
	before := len(d.Findings)
	switch problem := foreignValue(n); {
	case problem != "":
		d.report(n, f.key+": "+problem)
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		d.value(n, v.Elem(), f)
	case isScalar(v):
		d.scalar(n, v, f)
	case v.Kind() == reflect.Slice:
		d.list(n, v, f)
	default:
		d.structure(n, v, f)
	}
	if len(d.Findings) > before {
		d.failed[address] = true
	}
}

// foreignValue names values that are meant for Ansible.
func foreignValue(n *yaml.Node) string {
	switch {
	case n.Tag == "!vault" || strings.HasPrefix(n.Value, "$ANSIBLE_VAULT"):
		return "this is an Ansible Vault value, which routedlb cannot decrypt; put a password in a file and name it with password_file"
	case n.Tag == "!unsafe":
		return ""
	case n.Tag != "" && !strings.HasPrefix(n.Tag, "!!"):
		return `YAML reads a value that starts with "!" as a tag; put it in quotes`
	case n.Kind == yaml.ScalarNode && (encloses(n.Value, "{{", "}}") || encloses(n.Value, "{%", "%}")),
		n.Kind == yaml.MappingNode && n.Style == yaml.FlowStyle && len(n.Content) == 2 && n.Content[0].Kind == yaml.MappingNode:
		return templateMessage
	}
	return ""
}

func encloses(text, open, closing string) bool {
	_, rest, found := strings.Cut(text, open)
	return found && strings.Contains(rest, closing)
}

func (d *Decoder) list(n *yaml.Node, v reflect.Value, f field) {
	items := n.Content
	if n.Kind != yaml.SequenceNode {
		items = []*yaml.Node{n}
	}
	if most, limited := tagNumber(f, "most"); limited && len(items) > int(most) {
		d.report(n, fmt.Sprintf("%s has %d items, and the limit is %d; use fewer", f.key, len(items), most))
		return
	}
	v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
	outer := d.subject
	for i, item := range items {
		if noun := f.tag.Get("item"); noun != "" {
			d.subject = outer + describeItem(noun, Resolve(item), i)
		}
		if IsNull(Resolve(item)) {
			d.report(item, f.key+` has an empty item; fill it in, or remove its "-"`)
			d.failed[v.Index(i).Addr().Interface()] = true
			continue
		}
		d.value(item, v.Index(i), f)
	}
	d.subject = outer
}

func describeItem(noun string, n *yaml.Node, index int) string {
	for i := 0; n.Kind == yaml.MappingNode && i+1 < len(n.Content); i += 2 {
		if name := Resolve(n.Content[i+1]).Value; n.Content[i].Value == "name" && name != "" {
			return noun + " " + Quote(name) + ": "
		}
	}
	return fmt.Sprintf("%s %d: ", noun, index+1)
}

func (d *Decoder) structure(n *yaml.Node, v reflect.Value, f field) {
	s := shapeOf(v.Type())
	if d.Defaults != nil {
		d.Defaults(v.Addr().Interface())
	}
	switch {
	case n.Kind == yaml.ScalarNode && s.on != nil:
		d.value(n, v.Field(s.on.index), field{key: f.key})
		return
	case n.Kind == yaml.ScalarNode && s.short != nil:
		d.value(n, v.Field(s.short.index), *s.short)
		return
	case n.Kind != yaml.MappingNode:
		d.report(n, fmt.Sprintf("%s must hold keys (%s); write each as \"key: value\"", f.key, strings.Join(s.keys, ", ")))
		return
	case s.on != nil:
		v.Field(s.on.index).SetBool(true)
	}
	given := d.fields(n, v, s)
	for _, key := range s.keys {
		if example := s.fields[key].tag.Get("need"); example != "" && !given[key] {
			d.report(n, fmt.Sprintf("%s is missing; add it, as in \"%s: %s\"", key, key, example))
			d.failed[v.Field(s.fields[key].index).Addr().Interface()] = true
		}
	}
}

// fields returns the keys that were given, or that a misspelt key stands for.
func (d *Decoder) fields(n *yaml.Node, v reflect.Value, s *shape) map[string]bool {
	given := map[string]bool{}
	afterSecret := false
	for _, e := range d.Entries(n) {
		f, known := s.fields[e.Key.Value]
		switch {
		case !known && afterSecret && IsNull(e.Value):
			d.report(e.Key, "the password before this is cut at a comma; put it in quotes")
		case !known:
			if meant, ok := s.fields[suggest.Nearest(e.Key.Value, s.keys)]; ok {
				given[meant.key] = true
				d.failed[v.Field(meant.index).Addr().Interface()] = true
			}
			d.report(e.Key, unknownKey(e.Key.Value, s.keys))
		case isBlank(Resolve(e.Value)) && !f.has("secret"):
			d.places[v.Field(f.index).Addr().Interface()] = PlaceOf(e.Key)
		default:
			given[f.key], afterSecret = true, f.has("secret")
			d.value(e.Value, v.Field(f.index), f)
		}
	}
	return given
}

// isBlank also takes "", which templates write for a value that is not set.
func isBlank(n *yaml.Node) bool {
	return IsNull(n) || n.Kind == yaml.ScalarNode && n.Value == "" && n.ShortTag() == "!!str"
}

func unknownKey(key string, keys []string) string {
	if name, _, joined := strings.Cut(key, ":"); joined {
		return fmt.Sprintf("%s has no space after its colon; add one", Quote(name))
	}
	return fmt.Sprintf("unknown key %s; %s", Quote(key), suggest.Mend(key, keys, "the keys here are "+strings.Join(keys, ", ")))
}
