// Installer stands in for openshift-install, and holds its callers to the real one's contract:
// the files that it consumes, its checks of the install-config, and its exit codes.
//
// The folder $STAND_IN_DIR holds settings.json, stream.json, and perhaps the InstallConfig CRD as
// schema.yaml. While a file hold-STEP is there, that step waits; with fail-STEP, it fails.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/pflag"

	"github.com/routedlb/routedlb/internal/lab/standin"
)

type installer struct {
	standin.Settings
	// ClusterID stands for the certificates, which the hidden state file keeps.
	ClusterID, Password string
}

const hiddenState = ".openshift_install_state.json"

func own(name string) string { return filepath.Join(os.Getenv("STAND_IN_DIR"), name) }

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func say(level, format string, args ...any) {
	line := fmt.Sprintf("level=%s msg=%s\n", level, fmt.Sprintf(format, args...))
	fmt.Fprint(os.Stderr, line)
	if log, err := os.OpenFile(".openshift_install.log", os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o666); err == nil {
		fmt.Fprint(log, line)
		log.Close()
	}
}

func main() {
	dir, key := pflag.String("dir", ".", ""), pflag.String("key", "", "")
	bootstrap, masters := pflag.IP("bootstrap", nil, ""), pflag.IPSlice("master", nil, "")
	pflag.Parse()
	i := &installer{}
	steps := map[string]struct {
		run  func() error
		code int
	}{
		"version ":                    {func() error { _, err := fmt.Println("openshift-install 4.19.0-stand-in"); return err }, 1},
		"coreos print-stream-json":    {func() error { text, err := os.ReadFile(own("stream.json")); fmt.Printf("%s", text); return err }, 1},
		"create manifests":            {i.createManifests, 3},
		"create ignition-configs":     {i.createIgnition, 1},
		"wait-for bootstrap-complete": {i.awaitBootstrap, 5},
		"wait-for install-complete":   {i.awaitInstall, 6},
		"gather bootstrap": {func() error {
			if !exists(*key) || *bootstrap == nil || len(*masters) == 0 {
				return errors.New("must provide the key, and both bootstrap and control plane host addresses")
			}
			return write("log-bundle-1.tar.gz", fmt.Append(nil, "stand-in logs of ", *bootstrap, " ", *masters))
		}, 1},
	}
	step, known := steps[pflag.Arg(0)+" "+pflag.Arg(1)]
	if !known || os.Chdir(*dir) != nil {
		fmt.Fprintln(os.Stderr, "unknown command, or no such folder")
		os.Exit(1)
	}
	if exists(own("hold-" + pflag.Arg(1))) {
		say("info", "holding %s", pflag.Arg(1))
	}
	for exists(own("hold-" + pflag.Arg(1))) {
		time.Sleep(50 * time.Millisecond)
	}
	err := errors.New("the stand-in was told to fail")
	if !exists(own("fail-" + pflag.Arg(1))) {
		err = errors.Join(i.load(), step.run())
	}
	if err != nil {
		say("error", "%v", err)
		os.Exit(step.code)
	}
}

func (i *installer) load() error {
	text, err := os.ReadFile(hiddenState)
	if err != nil {
		text, err = os.ReadFile(own("settings.json"))
	}
	return errors.Join(err, json.Unmarshal(text, i))
}

func (i *installer) save() error {
	text, err := json.Marshal(i)
	return errors.Join(err, write(hiddenState, text))
}

// write is as careless with modes as it can be, to show that the caller is not.
func write(path string, content []byte) error {
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o777), os.WriteFile(path, content, 0o666))
}

func (i *installer) await(what string, check func() error) error {
	say("info", "Waiting up to 20m0s for %s...", what)
	for start := time.Now(); ; time.Sleep(time.Second) {
		if err := check(); err == nil || time.Since(start) > 20*time.Minute || !exists("auth/kubeconfig") {
			return err
		}
	}
}

func (i *installer) awaitBootstrap() error {
	api := standin.Client{Settings: i.Settings, URL: "https://api." + i.DNSName + ":6443", Token: i.AdminToken}
	return i.await("bootstrapping to complete", func() error { return api.Call("GET", "/api/v1/namespaces/kube-system/configmaps/bootstrap", "", nil) })
}

func (i *installer) awaitInstall() error {
	console := standin.Client{Settings: i.Settings, URL: "https://console-openshift-console.apps." + i.DNSName}
	if err := i.await("the cluster to initialize", func() error { return console.Call("GET", "/", "", nil) }); err != nil {
		return err
	}
	say("info", "Login to the console with user: \"kubeadmin\", and password: %q", i.Password)
	return write("auth/kubeconfig", append(i.kubeconfig(), "# rewritten\n"...))
}
