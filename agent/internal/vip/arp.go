package vip

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
)

// An address on lo answers ARP on every interface, and is used as the source of
// ARP requests, unless these say otherwise.
var arpSysctls = []struct {
	name string
	// good lists the values that will do; we set the first.
	good []string
}{
	{"net.ipv4.conf.all.arp_ignore", []string{"1", "2", "3", "8"}},
	{"net.ipv4.conf.all.arp_announce", []string{"2"}},
}

func sysctlPath(name string) string { return "/proc/sys/" + strings.ReplaceAll(name, ".", "/") }

func readSysctl(name string) string {
	value, _ := os.ReadFile(sysctlPath(name))
	return strings.TrimSpace(string(value))
}

func writeSysctl(name, value string) error {
	return os.WriteFile(sysctlPath(name), []byte(value), 0o644)
}

func (k *Keeper) silenceARP() error {
	var errs []error
	for _, s := range arpSysctls {
		value := readSysctl(s.name)
		errs = append(errs, k.ensure(Sysctl, s.name, slices.Contains(s.good, value), func() error {
			var unsaved error
			if _, known := k.ledger.Sysctls[s.name]; !known {
				k.ledger.Sysctls[s.name] = value
				unsaved = k.ledger.save()
			}
			if err := writeSysctl(s.name, s.good[0]); err != nil {
				return fmt.Errorf("%w; set it to %s yourself", err, s.good[0])
			}
			return unsaved
		}))
	}
	return errors.Join(errs...)
}

func (k *Keeper) arpDrifted() bool {
	for _, s := range arpSysctls {
		if k.inPlace[string(Sysctl)+" "+s.name] && !slices.Contains(s.good, readSysctl(s.name)) {
			return true
		}
	}
	return false
}

func (k *Keeper) restoreARP() error {
	var errs []error
	for _, s := range arpSysctls {
		original, changed := k.ledger.Sysctls[s.name]
		if !changed {
			continue
		}
		// A value that is not ours was chosen by somebody since.
		if readSysctl(s.name) == s.good[0] {
			if err := writeSysctl(s.name, original); err != nil {
				errs = append(errs, fmt.Errorf("restore %s: %w", s.name, err))
				continue
			}
		}
		delete(k.ledger.Sysctls, s.name)
		errs = append(errs, k.ledger.save())
	}
	return errors.Join(errs...)
}
