package main

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"os"

	"gopkg.in/yaml.v3"

	"github.com/routedlb/routedlb/internal/lab/standin"
)

const schedulerManifest = "manifests/cluster-scheduler-02-config.yml"

func (i *installer) createManifests() error {
	text, err := os.ReadFile("install-config.yaml")
	if err != nil {
		return err
	}
	config, err := readInstallConfig(text)
	if err != nil {
		return fmt.Errorf("failed to create install config: %w", err)
	}
	i.DNSName, i.SSHKey, i.Masters = config.Metadata.Name+"."+config.BaseDomain, config.SSHKey, config.ControlPlane.replicas()
	i.ClusterID, i.Password = cmp.Or(i.ClusterID, rand.Text()), cmp.Or(i.Password, rand.Text())
	schedulable := len(config.Compute) > 0 && config.Compute[0].replicas() == 0
	say("info", "Consuming Install Config from target directory")
	return errors.Join(i.save(), os.Remove("install-config.yaml"), os.MkdirAll("openshift", 0o777), write(schedulerManifest,
		fmt.Appendf(nil, "apiVersion: config.openshift.io/v1\nkind: Scheduler\nmetadata: {name: cluster}\nspec: {mastersSchedulable: %t}\n", schedulable)))
}

func (i *installer) createIgnition() error {
	var scheduler struct {
		Spec struct {
			MastersSchedulable bool `yaml:"mastersSchedulable"`
		}
	}
	text, err := os.ReadFile(schedulerManifest)
	if err = errors.Join(err, yaml.Unmarshal(text, &scheduler)); err != nil {
		return err
	}
	i.MastersSchedulable = scheduler.Spec.MastersSchedulable
	for _, role := range []string{"master", "worker"} {
		err = errors.Join(err, write(role+".ign", fmt.Appendf(nil, `{"ignition": {"version": "3.2.0", "config": {"merge": [{"source": "https://api-int.%s:22623/config/%s"}]},`+
			` "security": {"tls": {"certificateAuthorities": [{"source": %q}]}}}}`, i.DNSName, role, standin.DataURL(i.Certificate))))
	}
	say("info", "Consuming the manifests from target directory")
	return errors.Join(err, i.save(), os.RemoveAll("manifests"), os.RemoveAll("openshift"), write("bootstrap.ign", i.Ignition("bootstrap")),
		write("auth/kubeconfig", i.kubeconfig()), write("auth/kubeadmin-password", []byte(i.Password)),
		write("metadata.json", fmt.Appendf(nil, `{"clusterName": %q, "clusterID": %q, "infraID": "stand-in"}`, i.DNSName, i.ClusterID)))
}

func (i *installer) kubeconfig() []byte {
	return fmt.Appendf(nil, `apiVersion: v1
kind: Config
current-context: admin
contexts: [{name: admin, context: {cluster: it, user: admin}}]
clusters: [{name: it, cluster: {server: "https://api.%s:6443", certificate-authority-data: %s}}]
users: [{name: admin, user: {token: %s}}]
`, i.DNSName, base64.StdEncoding.EncodeToString(i.Certificate), i.AdminToken)
}
