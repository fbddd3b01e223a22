package lab

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/routedlb/routedlb/internal/lab/standin"
)

// PlayOperators adds what stands in for those, and Kubernetes' controllers for Nodes and budgets. The masters at etcdOn, if any,
// take etcd over during the bootstrap. It comes before ServeNodeImage and StartKubernetes.
func (o *OpenShift) PlayOperators(etcdOn ...netip.Addr) {
	o.Operators, o.Members = true, etcdOn
	o.saveSettings()
	o.lab.Router.IP(fmt.Sprint("route add 192.168.0.0/16 via ", kvmHost))
}

// startServer starts one again whenever it ends, as a restore needs.
func (o *OpenShift) startServer(command ...string) {
	if o.Members != nil {
		command = append([]string{"sh", "-c", `while :; do "$@" & echo $! > "$0/$1.pid"; wait; sleep 1; done`, o.Dir}, command...)
	}
	o.lab.Router.Start(nil, command...)
}

// StartKubernetes returns once nodes can ask for certificates.
func (o *OpenShift) StartKubernetes() {
	l := o.lab
	l.T.Helper()
	const namespace = "openshift-machine-config-operator"
	certificate, key, admin := o.WriteFile("ca.crt", string(o.Certificate)), o.WriteFile("ca.key", string(o.Key)), o.Kubeconfig("admin", o.AdminToken)
	tokens := o.WriteFile("tokens", fmt.Sprintf("%s,admin,1,system:masters\n%s,system:serviceaccount:%s:node-bootstrapper,2,\"system:serviceaccounts,system:serviceaccounts:%[3]s\"\n",
		o.AdminToken, o.BootstrapToken, namespace))
	servers, peers, controllers := fmt.Sprintf("http://%s:2379", Internet), fmt.Sprintf("http://%s:2380", Internet), "csrsigning"
	l.Router.Start(nil, append([]string{
		"etcd", "--name", "bootstrap", "--data-dir", o.Dir + "/etcd", "--logger", "zap", "--log-level", "error", "--listen-client-urls", servers, "--advertise-client-urls", servers,
		"--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers, "--initial-cluster", "bootstrap=" + peers,
	}, map[bool][]string{true: append([]string{"--pre-vote"}, standin.EtcdTimers...)}[o.Members != nil]...)...)
	for _, member := range o.Members {
		servers += fmt.Sprintf(",http://%s:2379", member)
	}
	if o.Operators {
		controllers += ",nodelifecycle,disruption,serviceaccount"
	}
	o.startServer("kube-apiserver", "--etcd-servers", servers, "--bind-address", Internet.String(), "--advertise-address", Internet.String(),
		"--tls-cert-file", certificate, "--tls-private-key-file", key, "--client-ca-file", certificate, "--token-auth-file", tokens, "--authorization-mode", "Node,RBAC",
		"--service-account-key-file", key, "--service-account-signing-key-file", key, "--service-account-issuer", "https://kubernetes.default.svc",
		"--service-cluster-ip-range", "172.30.0.0/16", "--etcd-readycheck-timeout", "6s", "--v=0",
		// It would keep an emulated etcd busy with these.
		"--etcd-count-metric-poll-period=0", "--etcd-db-metric-poll-interval=0", "--enable-priority-and-fairness=false", "--endpoint-reconciler-type=none",
		"--feature-gates=APIServerIdentity=false,SizeBasedListCostEstimate=false,WatchList=false")
	l.AwaitUpTo(3*time.Minute, "the API server", func() error {
		if status, _, err := l.Router.Get(fmt.Sprintf("https://%s/readyz", o.API)); status != http.StatusOK {
			return fmt.Errorf("status %d: %w", status, err)
		}
		return nil
	})
	_, err := o.Kubectl("", "create", "clusterrolebinding", "bootstrapper", "--clusterrole=system:node-bootstrapper", "--serviceaccount="+namespace+":node-bootstrapper")
	l.must(err)
	o.startServer("kube-controller-manager", "--kubeconfig", admin, "--controllers="+controllers, "--leader-elect=false", "--secure-port=0",
		"--cluster-signing-cert-file", certificate, "--cluster-signing-key-file", key)
	if o.Operators {
		o.startOperators()
	}
}

// startOperators defines stand-ins for the resources of OpenShift that lbcluster patches. They take any field.
func (o *OpenShift) startOperators() {
	const definition = `---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %[1]ss.%[3]s}, spec: {group: %[3]s, scope: Cluster, names: {plural: %[1]ss, kind: %[2]s},
 versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}
`
	definitions := fmt.Sprintf(definition, "machineconfig", "MachineConfig", "machineconfiguration.openshift.io")
	objects := "---\n{apiVersion: v1, kind: Namespace, metadata: {name: openshift-etcd}}\n"
	for _, kind := range []string{"Etcd", "KubeAPIServer", "KubeControllerManager", "KubeScheduler"} {
		definitions += fmt.Sprintf(definition, strings.ToLower(kind), kind, "operator.openshift.io")
		objects += fmt.Sprintf("---\n{apiVersion: operator.openshift.io/v1, kind: %s, metadata: {name: cluster}, spec: {}}\n", kind)
	}
	for _, role := range []string{"master", "worker"} {
		objects += fmt.Sprintf("---\n{apiVersion: machineconfiguration.openshift.io/v1, kind: MachineConfig, metadata: {name: 99-%s-ssh},"+
			" spec: {config: {passwd: {users: [{name: core, sshAuthorizedKeys: [the installer's]}]}}}}\n", role)
	}
	for _, text := range []string{definitions, objects} {
		o.lab.Await("OpenShift's resources", func() error { _, err := o.Kubectl(text, "apply", "--server-side", "-f", "-"); return err })
	}
	o.lab.Router.Start(nil, o.bin+"/operators", o.Dir+"/settings.json", o.Dir+"/kube-apiserver.pid", o.Dir+"/kube-controller-manager.pid")
}
