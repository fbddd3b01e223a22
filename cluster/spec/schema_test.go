package spec

import (
	"reflect"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"gopkg.in/yaml.v3"

	"github.com/routedlb/routedlb/internal/schematest"
)

const schemaPath = "../../configs/cluster/cluster.schema.json"

func TestSchemaIsCurrent(t *testing.T) {
	b := schematest.New(t, "../../docs/cluster-file.md", map[string]string{
		"Cluster": "Cluster keys", "Domain": "Failure domain keys", "Router": "Router keys", "Machines": "Machine keys", "Size": "Machine keys",
		"LoadBalancer": "Load balancer keys", "Proxy": "Proxy keys", "Mirror": "Mirror keys",
		"Bastion": "Bastion keys", "Backup": "Backup keys", "DNS": "DNS keys", "RFC2136": "RFC 2136 keys", "Route53": "Route 53 keys",
	})
	b.Compare(schemaPath, schematest.Object{
		"title": "lbcluster cluster file", "allOf": []any{b.Of(reflect.TypeFor[Cluster]())},
		"$comment": "Generated from the types of cluster/spec by `go test ./cluster/spec -update`.",
	})
}

func TestSchemaAgreesWithTheLoader(t *testing.T) {
	schema, err := jsonschema.NewCompiler().Compile(schemaPath)
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{
		Example, everyKey, least + "worker: 4\n", least + "workers: {count: 1}\n", least + "master: {cpu: 0}\n", least + "cluster_id: 256\n",
		edit(t, least, "api_vip", "#"), edit(t, least, "cidr", "subnet"),
	} {
		var value any
		if err := yaml.Unmarshal([]byte(text), &value); err != nil {
			t.Fatal(err)
		}
		_, _, loaded := Parse("f", []byte(text))
		if checked := schema.Validate(value); (checked == nil) != (loaded == nil) {
			t.Errorf("the loader says %v, and the schema %v, of:\n%s", loaded, checked, text)
		}
	}
}
