package doctor

import (
	"os"
	"path/filepath"
	"testing"
)

// A folder stands in for selinuxfs, which cannot be had without SELinux.
func TestSELinuxAgainstAStandIn(t *testing.T) {
	for _, tc := range []struct {
		enforce, boolean string
		warns            bool
	}{{"0", "0 0", false}, {"1", "0 0", true}, {"1", "1 1", false}} {
		dir := t.TempDir()
		err := os.Mkdir(filepath.Join(dir, "booleans"), 0o700)
		for name, value := range map[string]string{"enforce": tc.enforce, "booleans/haproxy_connect_any": tc.boolean} {
			if err == nil {
				err = os.WriteFile(filepath.Join(dir, name), []byte(value), 0o600)
			}
		}
		warned := false
		if checkSELinux(dir, func(Level, string, ...any) { warned = true }); err != nil || warned != tc.warns {
			t.Errorf("%+v: %v", tc, err)
		}
	}
}
