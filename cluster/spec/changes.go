package spec

import (
	"reflect"
	"slices"
	"strings"
)

// FixedKeysChanged names the keys that differ, of those that cannot change while the cluster exists.
func (c *Cluster) FixedKeysChanged(next *Cluster) []string {
	keys := changedKeys("", reflect.ValueOf(c), reflect.ValueOf(next))
	whole := ""
	if len(c.Domains) != len(next.Domains) {
		whole = "the number of failure_domains"
	} else if before, after := c.domainNames(), next.domainNames(); !slices.Equal(before, after) &&
		slices.Equal(slices.Sorted(slices.Values(before)), slices.Sorted(slices.Values(after))) {
		whole = "the order of failure_domains"
	}
	var named []string
	for _, key := range keys {
		if whole != "" && strings.HasPrefix(key, "failure_domains") {
			key = whole
		}
		if !slices.Contains(named, key) {
			named = append(named, key)
		}
	}
	return named
}

func (c *Cluster) domainNames() (names []string) {
	for _, d := range c.Domains {
		names = append(names, d.Name)
	}
	return names
}

func changedKeys(key string, a, b reflect.Value) (keys []string) {
	switch kind := a.Kind(); {
	case reflect.DeepEqual(a.Interface(), b.Interface()):
	case kind == reflect.Pointer && !a.IsNil() && !b.IsNil():
		return changedKeys(key, a.Elem(), b.Elem())
	case kind == reflect.Slice && a.Len() == b.Len():
		for i := range a.Len() {
			keys = append(keys, changedKeys(key, a.Index(i), b.Index(i))...)
		}
	case kind == reflect.Struct && a.Type().PkgPath() == reflect.TypeFor[Cluster]().PkgPath():
		for i := range a.NumField() {
			tag := a.Type().Field(i).Tag
			if _, free := tag.Lookup("free"); !free {
				name, _, _ := strings.Cut(tag.Get("yaml"), ",")
				keys = append(keys, changedKeys(strings.TrimPrefix(key+"."+name, "."), a.Field(i), b.Field(i))...)
			}
		}
	default:
		return []string{key}
	}
	return keys
}
