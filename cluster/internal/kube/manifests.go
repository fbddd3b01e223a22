package kube

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
	strictyaml "sigs.k8s.io/yaml"

	"github.com/routedlb/routedlb/internal/yamlin"
)

// Manifest is an object, and where it was read.
type Manifest struct {
	Folder, File string
	object       *unstructured.Unstructured
}

func (m Manifest) String() string {
	return fmt.Sprintf("%s: %s %s", m.File, m.object.GetKind(), strings.TrimPrefix(m.object.GetNamespace()+"/"+m.object.GetName(), "/"))
}

const crdKind = "CustomResourceDefinition"

func (m Manifest) rank() int { return map[string]int{crdKind: -2, "Namespace": -1}[m.object.GetKind()] }

// ReadManifests returns the objects under folders: CRDs, then namespaces, then the rest as they stand. It reports every file that is wrong.
func ReadManifests(folders []string) (all []Manifest, _ error) {
	var errs []error
	for _, folder := range folders {
		before, failures := len(all), len(errs)
		// With the slash, a link to a folder is followed.
		err := filepath.WalkDir(folder+"/", func(path string, entry fs.DirEntry, err error) error {
			switch hidden := err == nil && path != folder+"/" && strings.HasPrefix(entry.Name(), "."); {
			case err != nil:
				return err
			case hidden && entry.IsDir():
				return fs.SkipDir
			case !hidden && !entry.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))):
				found, err := readManifest(folder, path)
				if all = append(all, found...); err != nil {
					errs = append(errs, err)
				}
			}
			return nil
		})
		if err != nil {
			errs = append(errs, fmt.Errorf("addons: %w; name a folder of manifests", err))
		} else if len(all) == before && len(errs) == failures {
			errs = append(errs, fmt.Errorf("addons: %s holds no manifest; add a .yaml, .yml or .json file, or leave it out", folder))
		}
	}
	slices.SortStableFunc(all, func(a, b Manifest) int { return a.rank() - b.rank() })
	return all, errors.Join(errs...)
}

const mostManifestBytes = 32 << 20

func readManifest(folder, path string) (all []Manifest, _ error) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > mostManifestBytes {
		return nil, fmt.Errorf("%s is not a file of up to 32 MiB; split it, or move it away", path)
	}
	if strings.HasPrefix(strings.ToLower(filepath.Base(path)), "kustomization.") {
		return nil, fmt.Errorf("%s: lbcluster does not run kustomize; put the output of `kubectl kustomize` in a folder, and name that", path)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	text, findings := yamlin.ToUTF8(data)
	if findings != nil {
		return nil, fmt.Errorf("%s:%d:%d: %s", path, findings[0].Line, findings[0].Column, findings[0].Message)
	}
	documents := yaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text)))
	for number := 1; ; number++ {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return all, nil
		}
		if err == nil {
			err = eachObject(document, func(object *unstructured.Unstructured) { all = append(all, Manifest{folder, path, object}) })
		}
		if err != nil {
			return nil, fmt.Errorf("%s, document %d: %w", path, number, err)
		}
	}
}

func eachObject(document []byte, found func(*unstructured.Unstructured)) error {
	text, err := strictyaml.YAMLToJSONStrict(document)
	if err != nil || string(text) == "null" {
		return err
	}
	keep := func(item runtime.Object) error {
		object, _ := item.(*unstructured.Unstructured)
		if object.GetAPIVersion() == "" || object.GetKind() == "" || object.GetName() == "" {
			return errors.New("this is no Kubernetes object; give it apiVersion, kind and metadata.name")
		}
		found(object)
		return nil
	}
	whole := &unstructured.Unstructured{}
	// The decoder's own error would quote the text, which may be a secret.
	if yaml.Unmarshal(text, &whole.Object) == nil && strings.HasSuffix(whole.GetKind(), "List") && whole.IsList() {
		return whole.EachListItem(keep)
	}
	return keep(whole)
}
