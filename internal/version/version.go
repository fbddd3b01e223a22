// Package version says which build this is.
package version

import "runtime/debug"

// stamped is set by the Makefile through the linker.
var stamped string

// String returns the version that make stamped, or else the module's.
func String() string {
	if stamped != "" {
		return stamped
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
