package main

import (
	"embed"
	"encoding/binary"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/routedlb/routedlb/internal/lab/standin"
)

//go:embed scripts
var scripts embed.FS

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// keep writes a file that is whole after a power cut.
func keep(path string, content []byte) {
	must(path, os.WriteFile(path+".new", content, 0o700))
	syscall.Sync()
	must(path, os.Rename(path+".new", path))
	syscall.Sync()
}

func (n *node) installScripts() {
	for _, script := range must(fs.Glob(scripts, "scripts/*")) {
		must(n, os.WriteFile("/usr/local/bin/"+filepath.Base(script), must(scripts.ReadFile(script)), 0o700))
	}
	keep("/run/stand-in.env", fmt.Appendf(nil, "name=%s address=%s members='%s' restart=http://%s:%d/\n",
		n.name, n.address, strings.Trim(fmt.Sprint(n.Members), "[]"), n.API.Addr(), standin.RestartPort))
	if !exists(currentConfig) {
		keep(currentConfig, fmt.Appendf(nil, `{"metadata": {"annotations": {"machineconfiguration.openshift.io/release-image-version": %q}}}`, standin.Version))
	}
}

const currentConfig = "/etc/machine-config-daemon/currentconfig"

// obeyPowerButton stops etcd first, so that it hands over its leadership.
func (n *node) obeyPowerButton() {
	const keyEvent, powerKey = 1, 116
	for _, path := range must(filepath.Glob("/dev/input/event*")) {
		go func() {
			var event struct {
				Time       [16]byte
				Type, Code uint16
				Value      int32
			}
			for device := must(os.Open(path)); event.Type != keyEvent || event.Code != powerKey; {
				must(n, binary.Read(device, binary.NativeEndian, &event))
			}
			n.ending.Store(true)
			n.etcdRuns.Lock()
			syscall.Sync()
			must(n, syscall.Reboot(syscall.LINUX_REBOOT_CMD_POWER_OFF))
		}()
	}
}
