package config

import (
	"bytes"
	"encoding"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"gopkg.in/yaml.v3"
)

var update = flag.Bool("update", false, "rewrite the JSON Schema")

const schemaPath = "../../configs/lb.schema.json"

type object = map[string]any

// sectionOf says where the manual has each type's keys. Their descriptions come
// from there, so a key that it lacks fails the test.
var sectionOf = map[string]string{
	"Node": "Node keys", "Neighbor": "Neighbour keys", "Service": "Service keys", "Host": "Backend keys",
	"RouteAttributes": "Route attributes", "FlapDamping": "Flap damping", "BFD": "BFD keys", "Timeouts": "Timeout keys",
	"BackendNodes": "Keys of backend_nodes",
}

type schemaBuilder struct {
	t           *testing.T
	manual      string
	definitions object
}

var markdownLink = regexp.MustCompile(`\[([^]]+)\]\([^)]+\)`)

func (b *schemaBuilder) describe(owner, key string) string {
	_, section, _ := strings.Cut(b.manual, "# "+sectionOf[owner]+"\n")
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
	b.t.Errorf("docs/configuration.md lacks %s under %q", key, sectionOf[owner])
	return ""
}

var boolean = object{"anyOf": []any{
	object{"type": "boolean"}, object{"enum": []any{0, 1}},
	object{"type": "string", "pattern": "^([Tt]rue|TRUE|false|False|FALSE|[Yy]es|YES|[Nn]o|NO|[Oo]n|ON|[Oo]ff|OFF)$"},
}}

func (b *schemaBuilder) of(t reflect.Type, tag reflect.StructTag) object {
	_, secret := tag.Lookup("secret")
	_, canBeOff := tag.Lookup("off")
	switch {
	case t == reflect.TypeFor[time.Duration]():
		duration := object{"type": "string", "pattern": `^([0-9.]+ ?(us|ms|s|m|h|d) ?)+$`}
		if canBeOff {
			return object{"anyOf": []any{duration, boolean}}
		}
		return duration
	case t.Kind() == reflect.Pointer:
		return b.of(t.Elem(), tag)
	case secret || t.Kind() == reflect.String || reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()):
		// What the text must say is for `lbctl validate` to judge.
		return object{"type": []string{"string", "number", "boolean"}}
	case t.Kind() == reflect.Bool:
		return object{"$ref": "#/definitions/Boolean"}
	case t.Kind() == reflect.Slice:
		item := b.of(t.Elem(), "")
		return object{"if": object{"type": []string{"array", "null"}}, "then": object{"items": item}, "else": item}
	case t.Kind() == reflect.Struct:
		b.define(t)
		return object{"$ref": "#/definitions/" + t.Name()}
	}
	low, _ := strconv.Atoi(tag.Get("min"))
	high, err := strconv.Atoi(tag.Get("max"))
	if err != nil {
		high = 1<<min(t.Bits(), 32) - 1
	}
	return object{"type": []string{"integer", "string"}, "minimum": low, "maximum": high, "pattern": "^[0-9]+$"}
}

func (b *schemaBuilder) define(t reflect.Type) {
	properties := object{}
	definition := object{"type": "object", "additionalProperties": false, "properties": properties}
	b.definitions[t.Name()] = definition
	var required []string
	for field := range t.Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		if key == "-" {
			continue
		}
		// Draft 7 ignores what stands beside a reference.
		properties[key] = object{"description": b.describe(t.Name(), key), "allOf": []any{b.of(field.Type, field.Tag)}}
		if field.Tag.Get("need") != "" {
			required = append(required, key)
			definition["required"] = required
		}
		if _, ok := field.Tag.Lookup("short"); ok {
			definition["type"] = []string{"object", "string"}
		} else if _, ok := field.Tag.Lookup("on"); ok {
			definition["type"] = []string{"object", "boolean", "string"}
		}
	}
}

func buildSchema(t *testing.T) []byte {
	manual, err := os.ReadFile("../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	b := schemaBuilder{t, string(manual), object{"Boolean": boolean}}
	node := b.of(reflect.TypeFor[Node](), "")
	text, err := json.MarshalIndent(object{
		"$schema": "http://json-schema.org/draft-07/schema#", "title": "routedlb LB file", "type": "object",
		"$comment":    "Generated from the types of agent/config by `go test ./agent/config -update`.",
		"if":          object{"required": []string{fleetKey}},
		"then":        object{"properties": object{fleetKey: object{"type": "object", "minProperties": 1, "additionalProperties": node}}},
		"else":        node,
		"definitions": b.definitions,
	}, "", " ")
	if err != nil {
		t.Fatal(err)
	}
	return append(text, '\n')
}

func TestSchemaIsCurrent(t *testing.T) {
	want := buildSchema(t)
	if *update {
		if err := os.WriteFile(schemaPath, want, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(schemaPath); err != nil || !bytes.Equal(got, want) {
		t.Errorf("%s is out of date (%v); run `go test ./agent/config -update`", schemaPath, err)
	}
}

func TestSchemaAgreesWithTheLoader(t *testing.T) {
	schema, err := jsonschema.NewCompiler().Compile(schemaPath)
	if err != nil {
		t.Fatal(err)
	}
	texts := []string{
		single, "configs:\n  a:" + soundNode,
		edit(t, single, "port: 6443", `port: "6443"`, "true", "yes", "password: 0123", "bfd: false\n    graceful_restart: false"),
		edit(t, single, "required: true", "timeouts: {idle: 1h30m}", "services:", "flap_damping: {max: 5s}\nservices:"),
		edit(t, single, "frontend_port", "fronted_port"),
		edit(t, single, "port: 6443", "port: 70000"),
		edit(t, single, "true", "maybe"),
		edit(t, single, "password: 0123", "hold_time: 9"),
		edit(t, single, "ip: 192.168.11.10", "port: 1"),
		"configs:\n  a:" + edit(t, soundNode, "bgp_asn", "asn"),
	}
	examples, _ := filepath.Glob("../../configs/*.yaml")
	for _, path := range examples {
		text, _ := os.ReadFile(path)
		texts = append(texts, string(text))
	}
	for _, text := range texts {
		var value any
		if err := yaml.Unmarshal([]byte(text), &value); err != nil {
			t.Fatal(err)
		}
		_, loaded := Parse("f", []byte(text), Options{})
		if checked := schema.Validate(value); (checked == nil) != (loaded == nil) {
			t.Errorf("the loader says %v, and the schema %v, of:\n%s", loaded, checked, text)
		}
	}
}
