// Package virt makes and removes things on one libvirt host. It speaks libvirt's
// protocol itself, so that lbcluster is static. Every change can be repeated.
package virt

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"net/url"
	"slices"

	"github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"
	"libvirt.org/go/libvirtxml"
)

// Host is a connection to one libvirt.
type Host struct {
	URI string
	api *libvirt.Libvirt
}

// Local reports whether the host is this machine.
func (h *Host) Local() bool {
	u, err := url.Parse(h.URI)
	return err == nil && u.Host == ""
}

// Close hangs up.
func (h *Host) Close() { _ = h.api.Disconnect() } // nothing is lost if that fails

// Thing is a domain, a network or a pool.
type Thing struct {
	Name, UUID string
	Active     bool
	// These are a domain's. Tap is the host's end of its first interface, while it is active.
	Paused, DiskError bool
	MACs              []string
	Tap               string
	// And these a network's.
	Bridge  string
	Subnets []netip.Prefix
	// running is a network as it is, and stored as it will next start.
	running, stored names
}

// Survey is all that a host has, by name.
type Survey struct {
	Domains, Networks, Pools map[string]Thing
}

func gone(err error) bool {
	failure, ok := errors.AsType[libvirt.Error](err)
	return ok && slices.Contains([]libvirt.ErrorNumber{libvirt.ErrNoDomain, libvirt.ErrNoNetwork, libvirt.ErrNoStoragePool, libvirt.ErrNoStorageVol},
		libvirt.ErrorNumber(failure.Code))
}

func unlessGone(err error) error {
	if gone(err) {
		return nil
	}
	return err
}

func (h *Host) survey() (*Survey, error) {
	s := &Survey{map[string]Thing{}, map[string]Thing{}, map[string]Thing{}}
	domains, _, err := h.api.ConnectListAllDomains(1, 0)
	errs := []error{err}
	for _, d := range domains {
		s.Domains[d.Name], err = h.describeDomain(d)
		errs = append(errs, unlessGone(err))
	}
	networks, _, err := h.api.ConnectListAllNetworks(1, 0)
	errs = append(errs, err)
	for _, n := range networks {
		s.Networks[n.Name], err = h.describeNetwork(n)
		errs = append(errs, unlessGone(err))
	}
	pools, _, err := h.api.ConnectListAllStoragePools(1, 0)
	errs = append(errs, err)
	for _, p := range pools {
		active, err := h.api.StoragePoolIsActive(p)
		s.Pools[p.Name], errs = Thing{Name: p.Name, UUID: uuid.UUID(p.UUID).String(), Active: active == 1}, append(errs, unlessGone(err))
	}
	return s, h.explain("list what there is", errors.Join(errs...))
}

func (h *Host) describeDomain(d libvirt.Domain) (Thing, error) {
	var definition libvirtxml.Domain
	text, err := h.api.DomainGetXMLDesc(d, 0)
	t := Thing{Name: d.Name, UUID: uuid.UUID(d.UUID).String(), Active: d.ID > 0}
	if t.Active {
		t.Paused, t.DiskError = h.paused(d)
	}
	if definition.Unmarshal(text) != nil || definition.Devices == nil {
		return t, err
	}
	for _, link := range definition.Devices.Interfaces {
		if link.MAC != nil {
			t.MACs = append(t.MACs, link.MAC.Address)
		}
		if link.Target != nil && t.Active && t.Tap == "" {
			t.Tap = link.Target.Dev
		}
	}
	return t, err
}

// paused does not count the pause in which every machine starts.
func (h *Host) paused(d libvirt.Domain) (paused, byDiskError bool) {
	state, reason, _ := h.api.DomainGetState(d, 0) // one that is gone is not paused
	paused = libvirt.DomainState(state) == libvirt.DomainPaused && libvirt.DomainPausedReason(reason) != libvirt.DomainPausedStartingUp
	return paused, paused && libvirt.DomainPausedReason(reason) == libvirt.DomainPausedIoerror
}

func (h *Host) explain(doing string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s, on %s: %w", doing, h.URI, err)
}

// Capacity returns the host's memory in bytes, and whether it offers x86-64 machines of that domain type.
func (h *Host) Capacity(domainType string) (memory uint64, offered bool, err error) {
	_, kib, _, _, _, _, _, _, err := h.api.NodeGetInfo()
	text, failure := h.api.ConnectGetCapabilities()
	var caps libvirtxml.Caps
	err = errors.Join(err, failure, caps.Unmarshal(text))
	for _, guest := range caps.Guests {
		offered = offered || guest.Arch.Name == "x86_64" &&
			slices.ContainsFunc(guest.Arch.Domains, func(d libvirtxml.CapsGuestDomain) bool { return d.Type == domainType })
	}
	return kib << 10, offered, h.explain("ask what it can run", err)
}

// LacksLink is true only where libvirt can tell that the host has no such interface.
func (h *Host) LacksLink(name string) bool {
	_, err := h.api.InterfaceLookupByName(name)
	failure, ok := errors.AsType[libvirt.Error](err)
	return ok && libvirt.ErrorNumber(failure.Code) == libvirt.ErrNoInterface
}

func id(mark string) libvirt.UUID { return libvirt.UUID(uuid.MustParse(mark)) }

// Define adds a machine that does not run yet.
func (h *Host) Define(definition *libvirtxml.Domain) error {
	text, err := definition.Marshal()
	if err == nil {
		_, err = h.api.DomainDefineXML(text)
	}
	return h.explain("define "+definition.Name, err)
}

// Start has the machine with that UUID running, and started at boot.
func (h *Host) Start(mark string) error {
	domain, err := h.api.DomainLookupByUUID(id(mark))
	if err == nil {
		err = h.api.DomainSetAutostart(domain, 1)
	}
	if paused, _ := h.paused(domain); err == nil && paused {
		err = h.api.DomainResume(domain)
	}
	if err == nil && domain.ID <= 0 {
		// A run that was killed may have left libvirt starting it.
		if err = h.api.DomainCreate(domain); err != nil {
			if active, _ := h.api.DomainIsActive(domain); active == 1 {
				err = nil
			}
		}
	}
	return h.explain("start "+domain.Name, err)
}

// PowerOff pulls the plug of the machine with that UUID, if any.
func (h *Host) PowerOff(mark string) error {
	domain, err := h.api.DomainLookupByUUID(id(mark))
	if err == nil {
		// Tried even if it seems off, since that waits for a start that is under way.
		if err = h.api.DomainDestroy(domain); err != nil {
			if active, failure := h.api.DomainIsActive(domain); failure == nil && active == 0 {
				err = nil
			}
		}
	}
	return h.explain("power off "+domain.Name, unlessGone(err))
}

// ShutDown asks the guest to, and keeps the machine from starting at boot. It reports whether that is off.
func (h *Host) ShutDown(mark string) (off bool, err error) {
	domain, err := h.api.DomainLookupByUUID(id(mark))
	if err == nil {
		err = h.api.DomainSetAutostart(domain, 0)
	}
	if err != nil || domain.ID <= 0 {
		return unlessGone(err) == nil, h.explain("shut down "+domain.Name, unlessGone(err))
	}
	_ = h.api.DomainShutdown(domain) // it may have ended just now, or be paused
	return false, nil
}

// RemoveDomain powers off and removes the one with that UUID, if any.
func (h *Host) RemoveDomain(mark string) error {
	if err := h.PowerOff(mark); err != nil {
		return err
	}
	domain, err := h.api.DomainLookupByUUID(id(mark))
	if err == nil {
		err = h.api.DomainUndefineFlags(domain, libvirt.DomainUndefineManagedSave|libvirt.DomainUndefineSnapshotsMetadata|libvirt.DomainUndefineNvram)
	}
	return h.explain("remove "+domain.Name, unlessGone(err))
}

// Console joins in and out to the machine's serial port until one of them ends.
func (h *Host) Console(mark string, in io.Reader, out io.Writer) error {
	domain, err := h.api.DomainLookupByUUID(id(mark))
	if err == nil {
		err = h.api.DomainOpenConsoleBidirectional(domain, nil, in, out, uint32(libvirt.DomainConsoleForce))
	}
	return h.explain("open the console", err)
}
