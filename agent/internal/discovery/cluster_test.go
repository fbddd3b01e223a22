package discovery

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestBadKubeconfigIsNamedWithoutItsSecrets(t *testing.T) {
	const head = "{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c}}], "
	for text, want := range map[string]string{
		"":                "names no server",
		"token: [s3cr%et": "is not a kubeconfig",
		head + `clusters: [{name: c, cluster: {server: "https://127.0.0.1:1", proxy-url: "http://bob:s3cr%et@127.0.0.1"}}]}`: "probably a URL",
		head + `clusters: [{name: c, cluster: {server: "https://bob:s3cr%et@127.0.0.1:1"}}]}`:                                "probably a URL",
	} {
		path := filepath.Join(t.TempDir(), "kubeconfig")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := connect(path); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cr") {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
