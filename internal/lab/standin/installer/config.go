package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"gopkg.in/yaml.v3"
)

type pool struct{ Replicas *int }

func (p pool) replicas() int {
	if p.Replicas == nil {
		return 3
	}
	return *p.Replicas
}

type installConfig struct {
	APIVersion   string `yaml:"apiVersion"`
	Metadata     struct{ Name string }
	BaseDomain   string `yaml:"baseDomain"`
	Platform     map[string]map[string]string
	PullSecret   string `yaml:"pullSecret"`
	SSHKey       string `yaml:"sshKey"`
	ControlPlane pool   `yaml:"controlPlane"`
	Compute      []pool
	Networking   struct {
		Machines []struct{ CIDR netip.Prefix } `yaml:"machineNetwork"`
		Pods     []struct{ CIDR netip.Prefix } `yaml:"clusterNetwork"`
		Services []netip.Prefix                `yaml:"serviceNetwork"`
	}
}

func readInstallConfig(text []byte) (c installConfig, err error) {
	var secret struct {
		Auths map[string]struct{ Auth, CredsStore string }
	}
	if err := errors.Join(yaml.Unmarshal(text, &c), checkSchema(text)); err != nil {
		return c, err
	}
	if c.APIVersion != "v1" || c.Metadata.Name == "" || c.BaseDomain == "" || len(c.Platform) != 1 || len(c.Platform["none"]) > 0 {
		return c, errors.New("apiVersion v1, metadata.name, baseDomain and one platform are required")
	}
	if json.Unmarshal([]byte(c.PullSecret), &secret) != nil || len(secret.Auths) == 0 {
		return c, errors.New("pullSecret: auths required")
	}
	for registry, entry := range secret.Auths {
		if entry.Auth+entry.CredsStore == "" {
			return c, fmt.Errorf("pullSecret: %q requires either auth or credsStore", registry)
		}
	}
	networks := append(slices.Clip(c.Networking.Services), netip.MustParsePrefix("100.64.0.0/16"), netip.MustParsePrefix("100.88.0.0/16"), netip.MustParsePrefix("169.254.0.0/17"))
	for _, n := range slices.Concat(c.Networking.Pods, c.Networking.Machines) {
		if slices.ContainsFunc(networks, n.CIDR.Overlaps) {
			return c, fmt.Errorf("networking: %s overlaps another network", n.CIDR)
		}
		networks = append(networks, n.CIDR)
	}
	return c, nil
}

// checkSchema is strict, where the real installer only warns of an unknown key.
func checkSchema(text []byte) error {
	definition, err := os.ReadFile(own("schema.yaml"))
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	var (
		crd struct {
			Spec struct {
				Versions []struct{ Schema map[string]any }
			}
		}
		value any
	)
	if err = errors.Join(err, yaml.Unmarshal(definition, &crd), yaml.Unmarshal(text, &value)); err != nil {
		return err
	}
	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft4)
	if err := compiler.AddResource("schema", closed(crd.Spec.Versions[0].Schema["openAPIV3Schema"])); err != nil {
		return err
	}
	schema, err := compiler.Compile("schema")
	if err != nil {
		return err
	}
	return schema.Validate(value)
}

func closed(schema any) any {
	if object, ok := schema.(map[string]any); ok {
		for _, child := range object {
			closed(child)
		}
		if object["type"] == "object" && object["properties"] != nil {
			object["additionalProperties"] = false
		}
	}
	return schema
}
