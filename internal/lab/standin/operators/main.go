// Operators stands in for the revisions of OpenShift's four static pod operators, and for the restart of the API server after a restore.
//
// It takes the settings' file, and then the pid files of what a restart ends.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/routedlb/routedlb/internal/lab/standin"
)

func main() {
	var api standin.Client
	text, err := os.ReadFile(os.Args[1])
	if err = errors.Join(err, json.Unmarshal(text, &api.Settings)); err != nil {
		log.Fatal(err)
	}
	api.URL, api.Token = "https://"+api.API.String(), api.AdminToken
	go func() {
		log.Fatal(http.ListenAndServe(netip.AddrPortFrom(api.API.Addr(), standin.RestartPort).String(), http.HandlerFunc(restart)))
	}()
	for range time.Tick(3 * time.Second) {
		for _, operator := range []string{"etcds", "kubeapiservers", "kubecontrollermanagers", "kubeschedulers"} {
			_ = deploy(api, "/apis/operator.openshift.io/v1/"+operator+"/cluster") // the API comes and goes
		}
	}
}

func restart(http.ResponseWriter, *http.Request) {
	for _, path := range os.Args[2:] {
		text, _ := os.ReadFile(path)
		if pid, _ := strconv.Atoi(strings.TrimSpace(string(text))); pid > 1 {
			_ = syscall.Kill(pid, syscall.SIGKILL) // it may be between two runs
		}
	}
}

func deploy(api standin.Client, path string) error {
	var (
		masters struct {
			Items []struct{ Metadata struct{ Name string } }
		}
		operator struct {
			Spec   struct{ ForceRedeploymentReason string }
			Status struct {
				Reason                  string
				LatestAvailableRevision int
				NodeStatuses            []json.RawMessage
			}
		}
		nodes []string
	)
	if err := errors.Join(api.Call("GET", "/api/v1/nodes?resourceVersion=0&labelSelector=stand-in%3Dmaster", "", &masters), api.Call("GET", path+"?resourceVersion=0", "", &operator)); err != nil {
		return err
	}
	revision := operator.Status.LatestAvailableRevision
	if operator.Spec.ForceRedeploymentReason != operator.Status.Reason {
		revision++
	}
	if revision == operator.Status.LatestAvailableRevision && len(masters.Items) == len(operator.Status.NodeStatuses) {
		return nil
	}
	for _, master := range masters.Items {
		nodes = append(nodes, fmt.Sprintf(`{"nodeName": %q, "currentRevision": %d}`, master.Metadata.Name, revision))
	}
	return api.Call("PATCH", path, fmt.Sprintf(`{"status": {"reason": %q, "latestAvailableRevision": %d, "nodeStatuses": [%s]}}`,
		operator.Spec.ForceRedeploymentReason, revision, strings.Join(nodes, ",")), nil)
}
