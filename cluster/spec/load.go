package spec

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/routedlb/routedlb/agent/config"
	"github.com/routedlb/routedlb/internal/yamlin"
)

// Load reads and checks the file at path. Its error is config.Problems.
func Load(path string) (*Cluster, config.Problems, error) {
	data, err := config.Read(path)
	if err != nil {
		return nil, nil, err
	}
	return Parse(path, data)
}

// Parse checks data, which came from path, and returns warnings too. Its error is config.Problems.
func Parse(path string, data []byte) (*Cluster, config.Problems, error) {
	root, findings := yamlin.Parse(data, yamlin.LimitsOf(&Cluster{}))
	k := checker{yamlin.NewDecoder(), &Cluster{}}
	if root != nil {
		k.Defaults = setDefaults
		k.Decode(root, k.c, "the file")
		k.fillIn(filepath.Dir(path))
		k.check()
	}
	var problems config.Problems
	for _, f := range slices.Concat(findings, k.Findings) {
		problems = append(problems, config.Problem{File: path, Line: f.Line, Column: f.Column, Message: f.Message, Warning: f.Warning})
	}
	slices.SortStableFunc(problems, func(a, b config.Problem) int { return cmp.Or(a.Line-b.Line, a.Column-b.Column) })
	if slices.ContainsFunc(problems, func(p config.Problem) bool { return !p.Warning }) {
		return nil, nil, problems
	}
	return k.c, problems, nil
}

// IsURL tells an image to download from one on disk.
func IsURL(image string) bool {
	return strings.HasPrefix(image, "https://") || strings.HasPrefix(image, "http://")
}

// fillIn derives the defaults that depend on other keys.
func (k checker) fillIn(dir string) {
	c := k.c
	c.BaseDomain = strings.TrimSuffix(c.BaseDomain, ".")
	if !c.APIIntVIP.IsValid() {
		c.APIIntVIP = c.APIVIP
	}
	if _, given := k.Place(&c.ID); !given {
		digest := fnv.New32a()
		digest.Write([]byte(c.Name))
		c.ID = uint8(digest.Sum32() % 251)
	}
	paths := append(c.upkeepPaths(), &c.PullSecretFile, &c.NodeImage, &c.TrustBundleFile, &c.LoadBalancer.Package)
	// A bare name is a program in PATH.
	if strings.Contains(c.Installer, "/") {
		paths = append(paths, &c.Installer)
	}
	if !IsURL(c.LoadBalancer.Image) {
		paths = append(paths, &c.LoadBalancer.Image)
	}
	for i := range c.Domains {
		if d := &c.Domains[i]; d.Router != nil {
			paths = append(paths, &d.Router.PasswordFile)
		} else if d.Bridge == "" {
			d.Bridge = fmt.Sprintf("lbc%02x-%d", c.ID, i)
		}
	}
	home, _ := os.UserHomeDir()
	for _, path := range paths {
		if rest, atHome := strings.CutPrefix(*path, "~/"); atHome {
			*path = filepath.Join(home, rest)
		} else if *path != "" && !filepath.IsAbs(*path) && !IsURL(*path) {
			*path, _ = filepath.Abs(filepath.Join(dir, *path))
		}
	}
}
