package cluster

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/routedlb/routedlb/cluster/internal/backup"
	"github.com/routedlb/routedlb/cluster/internal/images"
	"github.com/routedlb/routedlb/cluster/internal/state"
	"github.com/routedlb/routedlb/cluster/spec"
)

// baseImage is what disks are laid over.
type baseImage struct {
	file, volume string
	size         uint64
}

// fingerprint changes with a URL, or with a file's path or content.
func fingerprint(source string) string {
	if info, err := os.Stat(source); err == nil {
		source = fmt.Sprint(source, info.Size(), info.ModTime().UnixNano())
	}
	return fmt.Sprintf("%.6x", sha256.Sum256([]byte(source)))
}

func (r *run) provideBase(ctx context.Context, n spec.Node) (path string, size uint64, err error) {
	base, known := r.bases[isBalancer(n)]
	if !known {
		if base, err = r.findImage(ctx, isBalancer(n)); err != nil {
			return "", 0, err
		}
		r.bases[isBalancer(n)] = base
	}
	p := r.placeOf(n, base.volume)
	path, err = r.provide(p, func() (string, error) {
		file, err := os.Open(base.file)
		if err != nil {
			return "", err
		}
		defer file.Close()
		defer context.AfterFunc(ctx, func() { file.Close() })()
		info, err := file.Stat()
		if err != nil {
			return "", err
		}
		return r.hosts[p.uri].Upload(p.pool, p.name, images.Counted(file, func(done int64) {
			r.show.Update(fmt.Sprintf("uploading to %s: %s", p.pool, images.Share(done, info.Size())))
		}), info.Size())
	})
	return path, base.size, err
}

func (r *run) findImage(ctx context.Context, forBalancers bool) (base baseImage, err error) {
	lb := r.Cluster.LoadBalancer
	var source images.Source
	switch {
	case forBalancers && spec.IsURL(lb.Image):
		source = images.Source{URL: lb.Image, SHA256: lb.ImageSHA256}
	case forBalancers:
		if base.file, err = lb.Image, checkBalancerImage(r.Cluster); err == nil {
			err = images.Verify(lb.Image, lb.ImageSHA256)
		}
	case r.Cluster.NodeImage != "":
		base.file = r.Cluster.NodeImage
	default:
		source, err = installerOf(r.State).Image(ctx)
	}
	if err == nil && base.file == "" {
		var cache string
		if cache, err = os.UserCacheDir(); err == nil {
			base.file, err = images.Cache{Dir: filepath.Join(cache, "lbcluster"), Progress: r.show.Update}.Fetch(ctx, source)
		}
	}
	if err != nil {
		return base, err
	}
	// A file that has changed gets another volume, since disks lie over the old one.
	base.volume = "base-" + fingerprint(base.file) + ".qcow2"
	base.size, err = images.VirtualSize(base.file)
	return base, err
}

// digest stands for a file's content, which is read once. It is empty for a file that is gone: a cluster outlives its images.
func digest(s *state.State, path string) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() && s.Digests[fingerprint(path)] == "" {
		if sum, err := backup.Sum(file); err == nil {
			s.Digests[fingerprint(path)] = sum
		}
	}
	return s.Digests[fingerprint(path)]
}

// imageOf stands for the image that the file gives n. OpenShift updates its nodes itself, so a newer installer changes nothing.
func imageOf(s *state.State, n spec.Node) string {
	switch lb := s.Cluster.LoadBalancer; {
	case isBalancer(n) && spec.IsURL(lb.Image):
		return cmp.Or(strings.ToLower(lb.ImageSHA256), fingerprint(lb.Image))
	case isBalancer(n):
		return digest(s, lb.Image)
	case s.Cluster.NodeImage == "":
		return "installer"
	}
	return digest(s, s.Cluster.NodeImage)
}

// noteImages fills in what version 1 of the state did not record, from the stored file.
func noteImages(s *state.State) {
	for _, n := range s.Cluster.Inventory() {
		if made, known := s.Machines[n.Name]; known && made.Image == "" {
			made.Image = imageOf(s, n)
			s.Machines[n.Name] = made
		}
	}
}

// differences says how n's machine is not what the file asks for, or is empty.
func (at *site) differences(n spec.Node) string {
	made, known := at.Machines[n.Name]
	if !known {
		return ""
	}
	var found []string
	compare := func(key string, was, is int) {
		if was != is {
			found = append(found, fmt.Sprintf("%s %d to %d", key, was, is))
		}
	}
	compare("cpu", made.Size.CPU, n.Size.CPU)
	compare("memory", made.Size.Memory, n.Size.Memory)
	compare("disk_size", made.Size.DiskSize, n.Size.DiskSize)
	compare("generation", made.Generation, n.Generation)
	if image := imageOf(at.State, n); image != "" && made.Image != "" && image != made.Image {
		found = append(found, "another image")
	}
	return strings.Join(found, ", ")
}

func (at *site) lacksPackage(n spec.Node) bool {
	made, known := at.Machines[n.Name]
	if !known || !isBalancer(n) {
		return false
	}
	path, _ := agentPackage(at.Cluster) // without one, there is nothing newer
	return digest(at.State, path) != "" && digest(at.State, path) != made.Package
}
