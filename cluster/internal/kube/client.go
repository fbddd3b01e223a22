// Package kube does to a cluster's API what its administrator would. Every change can be repeated.
package kube

import (
	"errors"
	"fmt"
	"time"

	"k8s.io/client-go/dynamic"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// ErrKubeconfig is wrapped by an error that no retry will mend.
var ErrKubeconfig = errors.New("cannot use the kubeconfig")

// Settings reads a kubeconfig. Its errors show nothing of the content.
func Settings(kubeconfig string) (*rest.Config, error) {
	file, err := clientcmd.LoadFromFile(kubeconfig)
	if err != nil || clientcmd.ResolveLocalPaths(file) != nil {
		return nil, fmt.Errorf("%w %s: it is missing or damaged; name the administrator's with --kubeconfig", ErrKubeconfig, kubeconfig)
	}
	settings, err := clientcmd.NewNonInteractiveClientConfig(*file, "", &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("%w %s: `kubectl --kubeconfig %[2]s version` says why", ErrKubeconfig, kubeconfig)
	}
	settings.Timeout, settings.QPS, settings.Burst, settings.WarningHandler = 20*time.Second, 50, 100, rest.NoWarnings{}
	return settings, nil
}

// Client takes a machine's name for its Node, whose own may be the short or the full one.
type Client struct {
	core    corev1.CoreV1Interface
	dynamic dynamic.Interface
	dnsName string
}

// Connect sends nothing yet.
func Connect(kubeconfig, dnsName string) (*Client, error) {
	settings, err := Settings(kubeconfig)
	if err != nil {
		return nil, err
	}
	// A load balancer or a master that goes takes its connections along, and one that is shared would hang every call.
	settings.NextProtos = []string{"http/1.1"}
	core, err := corev1.NewForConfig(settings)
	anyKind, failure := dynamic.NewForConfig(settings)
	if err = errors.Join(err, failure); err != nil {
		return nil, fmt.Errorf("%w %s: %w", ErrKubeconfig, kubeconfig, err)
	}
	return &Client{core, anyKind, dnsName}, nil
}
