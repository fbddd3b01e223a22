package render

import (
	"bytes"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/routedlb/routedlb/agent/config"
	"github.com/routedlb/routedlb/cluster/spec"
	"github.com/routedlb/routedlb/internal/yamlin"
)

type (
	installConfig struct {
		APIVersion   string              `yaml:"apiVersion"`
		Metadata     named               `yaml:"metadata"`
		BaseDomain   string              `yaml:"baseDomain"`
		ControlPlane machinePool         `yaml:"controlPlane"`
		Compute      []machinePool       `yaml:"compute"`
		Networking   networking          `yaml:"networking"`
		Platform     map[string]struct{} `yaml:"platform"`
		Proxy        *proxy              `yaml:"proxy,omitempty"`
		TrustBundle  string              `yaml:"additionalTrustBundle,omitempty"`
		TrustPolicy  string              `yaml:"additionalTrustBundlePolicy,omitempty"`
		Mirrors      []spec.Mirror       `yaml:"imageDigestSources,omitempty"`
		PullSecret   string              `yaml:"pullSecret"`
		SSHKey       string              `yaml:"sshKey,omitempty"`
	}
	named struct {
		Name string `yaml:"name"`
	}
	machinePool struct {
		Name     string   `yaml:"name"`
		Replicas int      `yaml:"replicas"`
		Platform struct{} `yaml:"platform"`
	}
	networking struct {
		Type     string         `yaml:"networkType"`
		Machines []network      `yaml:"machineNetwork"`
		Pods     []network      `yaml:"clusterNetwork"`
		Services []netip.Prefix `yaml:"serviceNetwork"`
	}
	network struct {
		CIDR       netip.Prefix `yaml:"cidr"`
		HostPrefix int          `yaml:"hostPrefix,omitempty"`
	}
	proxy struct {
		HTTP    string `yaml:"httpProxy,omitempty"`
		HTTPS   string `yaml:"httpsProxy,omitempty"`
		NoProxy string `yaml:"noProxy"`
	}
)

// InstallConfig asks for no compute machines, as we make those ourselves.
func InstallConfig(c *spec.Cluster, pullSecret, sshKey string) ([]byte, error) {
	ic := installConfig{
		APIVersion: "v1", Metadata: named{c.Name}, BaseDomain: c.BaseDomain,
		ControlPlane: machinePool{Name: "master", Replicas: c.Master.Count}, Compute: []machinePool{{Name: "worker"}},
		Networking: networking{Type: "OVNKubernetes", Pods: []network{{c.PodNetwork, c.HostPrefix}}, Services: []netip.Prefix{c.ServiceNetwork}},
		Platform:   map[string]struct{}{"none": {}}, Mirrors: c.Mirrors, PullSecret: pullSecret, SSHKey: strings.TrimSpace(strings.Join(append([]string{sshKey}, c.SSHKeys...), "\n")),
	}
	for _, subnet := range c.Subnets() {
		ic.Networking.Machines = append(ic.Networking.Machines, network{CIDR: subnet})
	}
	if p := c.Proxy; p.HTTP+p.HTTPS != "" {
		// OpenShift adds its own networks, which the VIPs are outside of.
		direct := append(slices.Clip(p.NoProxy), "."+c.DNSName())
		for _, vip := range c.VIPs() {
			direct = append(direct, vip.String())
		}
		ic.Proxy = &proxy{p.HTTP, p.HTTPS, strings.Join(direct, ",")}
	}
	if c.TrustBundleFile != "" {
		text, err := readText(c.TrustBundleFile)
		if err != nil {
			return nil, err
		}
		if block, _ := pem.Decode(text); block == nil || block.Type != "CERTIFICATE" || bytes.Contains(text, []byte("PRIVATE KEY")) {
			return nil, fmt.Errorf("%s: trust_bundle_file must hold PEM certificates and no key; export the CA in that form", c.TrustBundleFile)
		}
		ic.TrustBundle, ic.TrustPolicy = string(text), "Always"
	}
	return marshal(ic)
}

func readText(path string) ([]byte, error) {
	data, err := config.Read(path)
	if err != nil {
		return nil, err
	}
	text, findings := yamlin.ToUTF8(data)
	if findings != nil {
		return nil, fmt.Errorf("%s:%d:%d: %s", path, findings[0].Line, findings[0].Column, findings[0].Message)
	}
	return text, nil
}

// PullSecret reads and checks the cluster's. Its errors show nothing of the content.
func PullSecret(c *spec.Cluster) (string, error) {
	text, err := readText(c.PullSecretFile)
	if err != nil {
		return "", err
	}
	var secret struct {
		Auths map[string]struct{ Auth, CredsStore string }
	}
	var compact bytes.Buffer
	valid := json.Unmarshal(text, &secret) == nil && json.Compact(&compact, text) == nil && len(secret.Auths) > 0
	for _, entry := range secret.Auths {
		valid = valid && entry.Auth+entry.CredsStore != ""
	}
	if !valid {
		return "", fmt.Errorf(`%s: this is not a pull secret, which is JSON with an "auth" for each of its "auths"; download it again`, c.PullSecretFile)
	}
	return compact.String(), nil
}

// SchedulerManifest is the file of the installer's that Scheduler replaces.
const SchedulerManifest = "cluster-scheduler-02-config.yml"

// Scheduler keeps pods off masters that need none. The installer, told of no workers, would not.
func Scheduler(c *spec.Cluster) []byte {
	return fmt.Appendf(nil, "apiVersion: config.openshift.io/v1\nkind: Scheduler\nmetadata:\n  name: cluster\nspec:\n  mastersSchedulable: %t\n",
		c.Compact())
}
