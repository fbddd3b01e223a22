package config

import (
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"gopkg.in/yaml.v3"

	"github.com/routedlb/routedlb/internal/schematest"
)

const schemaPath = "../../configs/lb.schema.json"

func TestSchemaIsCurrent(t *testing.T) {
	type object = schematest.Object
	b := schematest.New(t, "../../docs/configuration.md", map[string]string{
		"Node": "Node keys", "Neighbor": "Neighbour keys", "Service": "Service keys", "Host": "Backend keys",
		"RouteAttributes": "Route attributes", "FlapDamping": "Flap damping", "BFD": "BFD keys", "Timeouts": "Timeout keys",
		"BackendNodes": "Keys of backend_nodes",
	})
	node := b.Of(reflect.TypeFor[Node]())
	b.Compare(schemaPath, object{
		"title": "routedlb LB file", "type": "object",
		"$comment": "Generated from the types of agent/config by `go test ./agent/config -update`.",
		"if":       object{"required": []string{fleetKey}},
		"then":     object{"properties": object{fleetKey: object{"type": "object", "minProperties": 1, "additionalProperties": node}}},
		"else":     node,
	})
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
