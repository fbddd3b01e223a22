// Package schematest derives a file's JSON Schema from its types and its manual, for tests to keep it current.
package schematest

import (
	"bytes"
	"encoding"
	"encoding/json"
	"flag"
	"os"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"
)

var update = flag.Bool("update", false, "rewrite the JSON Schema")

// Object is a part of a schema.
type Object = map[string]any

// Builder takes each key's description from the manual, so a key that this lacks fails the test.
type Builder struct {
	t           *testing.T
	manual      string
	sectionOf   map[string]string
	definitions Object
}

// New reads the manual. sectionOf names the heading under which it has each type's keys.
func New(t *testing.T, manual string, sectionOf map[string]string) *Builder {
	t.Helper()
	text, err := os.ReadFile(manual)
	if err != nil {
		t.Fatal(err)
	}
	return &Builder{t, string(text), sectionOf, Object{"Boolean": boolean}}
}

// Of returns a type's schema.
func (b *Builder) Of(t reflect.Type) Object { return b.of(t, "") }

// Compare fails unless the file at path holds root and the definitions. With -update it rewrites that first.
func (b *Builder) Compare(path string, root Object) {
	b.t.Helper()
	root["$schema"], root["definitions"] = "http://json-schema.org/draft-07/schema#", b.definitions
	want, err := json.MarshalIndent(root, "", " ")
	if want = append(want, '\n'); err == nil && *update {
		err = os.WriteFile(path, want, 0o644)
	}
	if got, _ := os.ReadFile(path); err != nil || !bytes.Equal(got, want) {
		b.t.Errorf("%s is out of date (%v); run this test with -update", path, err)
	}
}

var markdownLink = regexp.MustCompile(`\[([^]]+)\]\([^)]+\)`)

func (b *Builder) describe(owner, key string) string {
	_, section, _ := strings.Cut(b.manual, "# "+b.sectionOf[owner]+"\n")
	section, _, _ = strings.Cut(section, "\n#")
	for line := range strings.Lines(section) {
		if cells := strings.Split(line, "|"); len(cells) > 3 && strings.Contains(cells[1], "`"+key+"`") {
			text := strings.TrimSpace(cells[len(cells)-2]) + "."
			if preset := strings.TrimSpace(cells[2]); len(cells) > 4 && preset != "none" && !strings.HasPrefix(preset, "required") {
				text += " Default: " + preset + "."
			}
			return markdownLink.ReplaceAllString(text, "$1")
		}
	}
	b.t.Errorf("the manual lacks %s under %q", key, b.sectionOf[owner])
	return ""
}

var boolean = Object{"anyOf": []any{
	Object{"type": "boolean"}, Object{"enum": []any{0, 1}},
	Object{"type": "string", "pattern": "^([Tt]rue|TRUE|false|False|FALSE|[Yy]es|YES|[Nn]o|NO|[Oo]n|ON|[Oo]ff|OFF)$"},
}}

func (b *Builder) of(t reflect.Type, tag reflect.StructTag) Object {
	_, secret := tag.Lookup("secret")
	_, canBeOff := tag.Lookup("off")
	switch {
	case t == reflect.TypeFor[time.Duration]():
		duration := Object{"type": "string", "pattern": `^([0-9.]+ ?(us|ms|s|m|h|d) ?)+$`}
		if canBeOff {
			return Object{"anyOf": []any{duration, boolean}}
		}
		return duration
	case t.Kind() == reflect.Pointer:
		return b.of(t.Elem(), tag)
	case secret || t.Kind() == reflect.String || reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()):
		// What the text must say is for `lbctl validate` to judge.
		return Object{"type": []string{"string", "number", "boolean"}}
	case t.Kind() == reflect.Bool:
		return Object{"$ref": "#/definitions/Boolean"}
	case t.Kind() == reflect.Slice:
		item := b.of(t.Elem(), "")
		return Object{"if": Object{"type": []string{"array", "null"}}, "then": Object{"items": item}, "else": item}
	case t.Kind() == reflect.Struct:
		b.define(t)
		return Object{"$ref": "#/definitions/" + t.Name()}
	}
	low, _ := strconv.Atoi(tag.Get("min"))
	high, err := strconv.Atoi(tag.Get("max"))
	if err != nil {
		high = 1<<min(t.Bits(), 32) - 1
	}
	return Object{"type": []string{"integer", "string"}, "minimum": low, "maximum": high, "pattern": "^[0-9]+$"}
}

func (b *Builder) define(t reflect.Type) {
	properties := Object{}
	definition := Object{"type": "object", "additionalProperties": false, "properties": properties}
	b.definitions[t.Name()] = definition
	var required []string
	for field := range t.Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		if key == "-" {
			continue
		}
		// Draft 7 ignores what stands beside a reference.
		properties[key] = Object{"description": b.describe(t.Name(), key), "allOf": []any{b.of(field.Type, field.Tag)}}
		if field.Tag.Get("need") != "" {
			required = append(required, key)
			definition["required"] = required
		}
		if _, ok := field.Tag.Lookup("short"); ok {
			definition["type"] = []string{"object", "string"}
			if field.Type.Kind() == reflect.Int {
				definition["type"] = []string{"object", "string", "integer"}
			}
		} else if _, ok := field.Tag.Lookup("on"); ok {
			definition["type"] = []string{"object", "boolean", "string"}
		}
	}
}
