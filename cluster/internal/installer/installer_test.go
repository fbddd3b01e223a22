package installer

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestRealStreamData(t *testing.T) {
	samples := os.Getenv("ROUTEDLB_SAMPLES")
	if samples == "" {
		t.Skip("ROUTEDLB_SAMPLES is not set")
	}
	for name, ending := range map[string]string{"rhcos-4.19.json": "-qemu.x86_64.qcow2.gz", "fcos-stable.json": "-qemu.x86_64.qcow2.xz"} {
		text, _ := os.ReadFile(filepath.Join(samples, "stream", name))
		if got, err := parseStream(text); err != nil || !strings.HasSuffix(got.URL, ending) || len(got.SHA256) != 64 || len(got.UnpackedSHA256) != 64 {
			t.Errorf("%s: %+v, %v", name, got, err)
		}
	}
}

func TestStreamDataWithNoImage(t *testing.T) {
	for _, text := range []string{"", "unknown command", `{"architectures": {"s390x": {}}}`} {
		if _, err := parseStream([]byte(text)); err == nil || !strings.Contains(err.Error(), "set node_image") {
			t.Errorf("got %v", err)
		}
	}
}
