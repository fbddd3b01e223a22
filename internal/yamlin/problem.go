// Package yamlin reads YAML as people write it into tagged structs. It goes on
// after a mistake, so that all are reported at once, and remembers where each
// value stood, so that later checks can point there too.
package yamlin

import (
	"fmt"

	"gopkg.in/yaml.v3"
)

// Place is a position in a file, counted from 1.
type Place struct{ Line, Column int }

// PlaceOf returns where n starts.
func PlaceOf(n *yaml.Node) Place { return Place{n.Line, n.Column} }

// Finding is one thing wrong with a file. Its message gives the cause and the mend.
type Finding struct {
	Place
	Message string
	Warning bool
}

func errorAt(at Place, format string, args ...any) Finding {
	return Finding{Place: at, Message: fmt.Sprintf(format, args...)}
}

// Quote makes a user's text safe and short enough for a message.
func Quote(text string) string {
	const longest = 60
	if runes := []rune(text); len(runes) > longest {
		return fmt.Sprintf("%q…", string(runes[:longest]))
	}
	return fmt.Sprintf("%q", text)
}
