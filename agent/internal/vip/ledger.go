package vip

import (
	"errors"
	"io/fs"
	"net/netip"
	"path/filepath"

	"github.com/routedlb/routedlb/internal/store"
)

const ledgerVersion = 1

// ledger lists what we made and the kernel cannot mark as ours. Rules and
// routes are not in it: they carry our protocol number.
type ledger struct {
	store.Header
	Addresses map[netip.Addr]bool `json:"addresses"`
	// Sysctls holds the value that each had before we changed it.
	Sysctls map[string]string `json:"sysctls"`

	path string
}

func openLedger(runDir string) (*ledger, error) {
	l := &ledger{Addresses: map[netip.Addr]bool{}, Sysctls: map[string]string{}, path: filepath.Join(runDir, "kernel.json")}
	if err := store.Read(l.path, ledgerVersion, l); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return l, nil
}

func (l *ledger) save() error { return store.Write(l.path, ledgerVersion, l) }
