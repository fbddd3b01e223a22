package virt

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"syscall"

	"github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"
)

// EnsurePool has the pool defined, running, and started at boot.
func (h *Host) EnsurePool(definition *libvirtxml.StoragePool) error {
	pool, err := h.api.StoragePoolLookupByUUID(id(definition.UUID))
	if gone(err) {
		text, _ := definition.Marshal() // fails only for types that it does not hold
		pool, err = h.api.StoragePoolDefineXML(text, 0)
	}
	var active int32
	if err == nil {
		active, err = h.api.StoragePoolIsActive(pool)
	}
	if err == nil && active == 0 {
		err = errors.Join(h.api.StoragePoolSetAutostart(pool, 1), h.api.StoragePoolCreate(pool, libvirt.StoragePoolCreateWithBuild))
	}
	return h.explain("make the pool "+definition.Name, err)
}

// RemovePool removes the one with that UUID, unless others have put volumes in it.
func (h *Host) RemovePool(mark string) (left []string, err error) {
	pool, err := h.api.StoragePoolLookupByUUID(id(mark))
	if err != nil {
		return nil, h.explain("find the pool", unlessGone(err))
	}
	if active, _ := h.api.StoragePoolIsActive(pool); active == 1 {
		if left, err = h.Volumes(pool.Name); err != nil || len(left) > 0 {
			return left, err
		}
		err = h.api.StoragePoolDestroy(pool)
	}
	if err == nil {
		_ = h.api.StoragePoolDelete(pool, 0) // its folder may never have been made
		err = h.api.StoragePoolUndefine(pool)
	}
	return nil, h.explain("remove the pool "+pool.Name, err)
}

// Free returns the bytes that are left in a running pool.
func (h *Host) Free(name string) (uint64, error) {
	pool, err := h.api.StoragePoolLookupByName(name)
	var free uint64
	if err == nil {
		_, _, _, free, err = h.api.StoragePoolGetInfo(pool)
	}
	return free, h.explain("measure the pool "+name, err)
}

// FreeAt is Free for a pool that is yet to be made at path.
func (h *Host) FreeAt(path string) (uint64, error) {
	if !h.Local() {
		return 0, fmt.Errorf("%s has no pool to measure yet; see that %s has room", h.URI, filepath.Dir(path))
	}
	var disk syscall.Statfs_t
	for syscall.Statfs(path, &disk) != nil && path != "/" {
		path = filepath.Dir(path)
	}
	return disk.Bavail * uint64(disk.Bsize), nil
}

// Volumes names those of a running pool.
func (h *Host) Volumes(poolName string) (names []string, err error) {
	pool, err := h.api.StoragePoolLookupByName(poolName)
	var volumes []libvirt.StorageVol
	if err == nil {
		volumes, _, err = h.api.StoragePoolListAllVolumes(pool, 1, 0)
	}
	for _, v := range volumes {
		names = append(names, v.Name)
	}
	return names, h.explain("list the pool "+poolName, err)
}

func (h *Host) volume(poolName, name string) (libvirt.StorageVol, error) {
	pool, err := h.api.StoragePoolLookupByName(poolName)
	if err != nil {
		return libvirt.StorageVol{}, err
	}
	return h.api.StorageVolLookupByName(pool, name)
}

// Volume returns where a volume lies, or "" if there is none.
func (h *Host) Volume(poolName, name string) (path string, err error) {
	// Somebody may have removed the file, or put it back.
	pool, err := h.api.StoragePoolLookupByName(poolName)
	if err == nil {
		_ = h.api.StoragePoolRefresh(pool, 0) // it is refused while another client writes a volume
	}
	volume, err := h.volume(poolName, name)
	if err == nil {
		path, err = h.api.StorageVolGetPath(volume)
	}
	return path, h.explain("find the volume "+name, unlessGone(err))
}

// RemoveVolume removes it if it exists.
func (h *Host) RemoveVolume(pool, name string) error {
	volume, err := h.volume(pool, name)
	if err == nil {
		err = h.api.StorageVolDelete(volume, 0)
	}
	return h.explain("remove the volume "+name, unlessGone(err))
}

// replace makes a private volume in place of any of that name.
func (h *Host) replace(poolName, name, format string, size uint64, backing *libvirtxml.StorageVolumeBackingStore) (volume libvirt.StorageVol, err error) {
	if err := h.RemoveVolume(poolName, name); err != nil {
		return volume, err
	}
	text, _ := (&libvirtxml.StorageVolume{
		Name: name, Capacity: &libvirtxml.StorageVolumeSize{Value: size}, Allocation: &libvirtxml.StorageVolumeSize{}, BackingStore: backing,
		Target: &libvirtxml.StorageVolumeTarget{
			Format: &libvirtxml.StorageVolumeTargetFormat{Type: format}, Permissions: &libvirtxml.StorageVolumeTargetPermissions{Mode: "0600"},
		},
	}).Marshal()
	pool, err := h.api.StoragePoolLookupByName(poolName)
	if err == nil {
		volume, err = h.api.StorageVolCreateXML(pool, text, 0)
	}
	return volume, h.explain("make the volume "+name, err)
}

// Upload goes through libvirt, and so also reaches a remote host.
func (h *Host) Upload(pool, name string, content io.Reader, size int64) (path string, err error) {
	volume, err := h.replace(pool, name, "raw", uint64(size), nil)
	if err != nil {
		return "", err
	}
	if err = h.api.StorageVolUpload(volume, content, 0, uint64(size), 0); err == nil {
		path, err = h.api.StorageVolGetPath(volume)
	}
	return path, h.explain("upload "+name, err)
}

// Overlay makes a copy-on-write disk over the qcow2 file at base.
func (h *Host) Overlay(pool, name, base string, size uint64) (path string, err error) {
	volume, err := h.replace(pool, name, "qcow2", size, &libvirtxml.StorageVolumeBackingStore{
		Path: base, Format: &libvirtxml.StorageVolumeTargetFormat{Type: "qcow2"},
	})
	if err != nil {
		return "", err
	}
	path, err = h.api.StorageVolGetPath(volume)
	return path, h.explain("find the volume "+name, err)
}
