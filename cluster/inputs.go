package cluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/routedlb/routedlb/cluster/internal/images"
	"github.com/routedlb/routedlb/cluster/internal/names"
	"github.com/routedlb/routedlb/cluster/internal/remote"
	"github.com/routedlb/routedlb/cluster/internal/render"
	"github.com/routedlb/routedlb/cluster/spec"
)

// missingInputs checks only those that this run will use, so that a cluster outlives its installer and images.
func (r *run) missingInputs(ctx context.Context, plan *Plan) (missing []string) {
	check := func(needed bool, look func(*spec.Cluster) error) {
		if !needed {
			return
		}
		if err := look(r.Cluster); err != nil {
			missing = append(missing, err.Error())
		}
	}
	check(!r.Installed, func(*spec.Cluster) error { _, err := installerOf(r.State).Version(ctx); return err })
	check(!r.Booted, checkInstallConfig)
	check(!r.Booted, checkNodeImage)
	check(!r.Booted, checkBalancerImage)
	check(!r.Booted, func(c *spec.Cluster) error { _, err := agentPackage(c); return err })
	check(len(plan.Changes) > 0, checkPrivileges)
	check(len(plan.Changes) > 0, func(c *spec.Cluster) error { return checkBastion(ctx, c) })
	check(!names.Settled(r.State, wantedRecords(r.State, nil)), func(*spec.Cluster) error {
		_, err := names.Prepare(ctx, r.State, wantedRecords(r.State, nil))
		return err
	})
	return missing
}

func checkInstallConfig(c *spec.Cluster) error {
	secret, err := render.PullSecret(c)
	if err == nil {
		_, err = render.InstallConfig(c, secret, "")
	}
	return err
}

func checkNodeImage(c *spec.Cluster) (err error) {
	if c.NodeImage != "" {
		if _, err = images.VirtualSize(c.NodeImage); err != nil {
			err = fmt.Errorf("node_image: %w", err)
		}
	}
	return err
}

func checkBalancerImage(c *spec.Cluster) (err error) {
	switch image := c.LoadBalancer.Image; {
	case image == "":
		err = errors.New("loadbalancer.image is not set; name a CentOS Stream cloud image, by its path or URL")
	case !spec.IsURL(image):
		if _, err = images.VirtualSize(image); err != nil {
			err = fmt.Errorf("loadbalancer.image: %w", err)
		}
	}
	return err
}

func checkBastion(ctx context.Context, c *spec.Cluster) error {
	if c.Bastion == nil {
		return nil
	}
	return remote.CheckBastion(ctx, c.Bastion)
}

func checkPrivileges(c *spec.Cluster) error {
	if len(c.HostRouted()) == 0 {
		return nil
	}
	if os.Geteuid() != 0 {
		return errors.New("routing for the cluster takes root; use sudo")
	}
	if _, err := exec.LookPath("nft"); err != nil {
		return errors.New("routing for the cluster takes nft; install nftables")
	}
	return nil
}

// agentPackage is the file's, or the one that lbcluster's own package brings, or that of `make packages`.
func agentPackage(c *spec.Cluster) (string, error) {
	if path := c.LoadBalancer.Package; path != "" {
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
			return "", fmt.Errorf("loadbalancer.package: there is no file %s; check the path", path)
		}
		return path, nil
	}
	program, _ := os.Executable()
	for _, folder := range []string{"../share/lbcluster", "../dist"} {
		folder = filepath.Join(filepath.Dir(program), folder)
		entries, _ := os.ReadDir(folder)
		for _, entry := range entries {
			if fits, _ := filepath.Match("routedlb-*.x86_64.rpm", entry.Name()); fits {
				return filepath.Join(folder, entry.Name()), nil
			}
		}
	}
	return "", errors.New("this lbcluster came with no package of the agent; run `make packages`, or set loadbalancer.package")
}

// checkResolver asks as the installer will.
func checkResolver(ctx context.Context, c *spec.Cluster) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	found, _ := net.DefaultResolver.LookupHost(ctx, "api."+c.DNSName()+".")
	if slices.Contains(found, c.APIVIP.String()) {
		return nil
	}
	return fmt.Errorf("this machine must resolve api.%s to %s, and does not.\n%s", c.DNSName(), c.APIVIP, render.Resolver(c))
}
