// Package standin holds what stands in for the parts of OpenShift that tests cannot have: below
// it are openshift-install and a node's software, and beside it the script that builds the guests.
// The API server, etcd and the signer behind them are real. All but etcd always run outside the guests.
package standin

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/netip"
	"time"
)

// Version is the release that the stand-ins claim to be.
const Version = "4.19.0"

// EtcdTimers suit guests that stand still for seconds at a time.
var EtcdTimers = []string{"--heartbeat-interval", "500", "--election-timeout", "10000"}

// RestartPort is beside the API server, and restarts that and its controllers for whoever connects.
const RestartPort = 8081

// NodeFile is where Ignition writes a node's Settings.
const NodeFile = "/etc/stand-in.json"

// Settings go from the lab to the installer, and from there by Ignition to the nodes.
type Settings struct {
	// API is the real server, which masters pass their port 6443 on to.
	API netip.AddrPort
	// Certificate signs itself, and is for every name of the cluster.
	Certificate, Key           []byte
	AdminToken, BootstrapToken string
	// Operators means that the lab has what plays those, and that kubelets tend their Node and pods.
	Operators bool
	// Members holds the masters' addresses where they are to run etcd. Else only the one beside API does.
	Members []netip.Addr

	// The installer adds these.
	Role, DNSName, SSHKey string
	Masters               int
	MastersSchedulable    bool
}

// DataURL is how Ignition takes content.
func DataURL(content []byte) string {
	return "data:;base64," + base64.StdEncoding.EncodeToString(content)
}

// Ignition returns a config that gives a node of that role its settings.
func (s Settings) Ignition(role string) []byte {
	s.Role = role
	text, _ := json.Marshal(s) // it holds only plain types
	return fmt.Appendf(nil, `{"ignition": {"version": "3.2.0"}, "storage": {"files": [{"path": %q, "mode": 384, "contents": {"source": %q}}]}}`,
		NodeFile, DataURL(text))
}

// Client calls one of the cluster's HTTPS servers, on a new connection each time.
type Client struct {
	Settings
	URL, Token string
	Identity   []tls.Certificate
}

// Call sends body, if any, and decodes a successful answer into answer, if any.
func (c Client) Call(method, path, body string, answer any) error {
	request, err := http.NewRequest(method, c.URL+path, bytes.NewBufferString(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", map[bool]string{false: "application/json", true: "application/merge-patch+json"}[method == http.MethodPatch])
	if c.Token != "" {
		request.Header.Set("Authorization", "Bearer "+c.Token)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(c.Certificate)
	response, err := (&http.Client{Timeout: 20 * time.Second, Transport: &http.Transport{
		DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: roots, Certificates: c.Identity},
	}}).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	switch {
	case err != nil, response.StatusCode == http.StatusConflict:
		return err // what exists was made by a try whose answer was lost
	case response.StatusCode == http.StatusNotFound:
		return fmt.Errorf("%s: %w", path, fs.ErrNotExist)
	case response.StatusCode >= 300:
		return fmt.Errorf("%s %s: %s: %.200s", method, path, response.Status, text)
	case answer != nil:
		return json.Unmarshal(text, answer)
	}
	return nil
}
