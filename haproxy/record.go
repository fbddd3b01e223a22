package haproxy

import (
	"encoding/json"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

const recordVersion = 1

// record describes a rendered file to the Supervisor that adopts its worker:
// which listeners are ours, and what each server's health is proof of.
type record struct {
	Version     int                         `json:"version"`
	Fingerprint string                      `json:"fingerprint"`
	Listeners   []netip.AddrPort            `json:"listeners"`
	Services    map[string][]recordedServer `json:"services"`
}

type recordedServer struct {
	Name     string         `json:"name"`
	Address  netip.AddrPort `json:"address"`
	Identity string         `json:"identity"`
}

func newRecord(c *Config, host Host, fingerprint string) *record {
	r := &record{Version: recordVersion, Fingerprint: fingerprint, Services: map[string][]recordedServer{}}
	for _, l := range c.listeners(host) {
		r.Listeners = append(r.Listeners, l.address)
	}
	for i := range c.Services {
		s := &c.Services[i]
		servers := make([]recordedServer, len(s.Servers))
		for j := range s.Servers {
			server := &s.Servers[j]
			servers[j] = recordedServer{server.Name, server.Address, s.identity(server)}
		}
		r.Services[s.Name] = servers
	}
	return r
}

func (h Host) recordFile(fingerprint string) string {
	return filepath.Join(h.RunDir, "haproxy-"+filepath.Base(fingerprint)+".json")
}

func (r *record) save(host Host) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return renameio.WriteFile(host.recordFile(r.Fingerprint), data, 0o600)
}

// loadRecord returns a record that knows nothing if none can be read. Health is
// then proven afresh, which is slower and just as safe.
func loadRecord(host Host, fingerprint string) *record {
	var r record
	data, err := os.ReadFile(host.recordFile(fingerprint))
	if err != nil || json.Unmarshal(data, &r) != nil || r.Version != recordVersion {
		return &record{Fingerprint: fingerprint}
	}
	return &r
}

func (r *record) known() bool { return r.Version != 0 }

// removeRecords removes all records but the one for keep.
func removeRecords(host Host, keep string) {
	entries, _ := os.ReadDir(host.RunDir)
	for _, e := range entries {
		isRecord, _ := filepath.Match("haproxy-"+fingerprintLabel+"*.json", e.Name())
		if path := filepath.Join(host.RunDir, e.Name()); isRecord && path != host.recordFile(keep) {
			os.Remove(path)
		}
	}
}

// ports returns the addresses that are bound on each port.
func (r *record) ports() map[uint16]map[netip.Addr]bool {
	ports := map[uint16]map[netip.Addr]bool{}
	for _, l := range r.Listeners {
		if ports[l.Port()] == nil {
			ports[l.Port()] = map[netip.Addr]bool{}
		}
		ports[l.Port()][l.Addr()] = true
	}
	return ports
}
