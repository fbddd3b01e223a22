package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/routedlb/routedlb/internal/yamlin"
)

// Problem is one error or warning. Its message gives the cause and the mend.
type Problem struct {
	File string `json:"file"`
	// Line and Column count from 1, and are 0 for a problem with no one place.
	Line    int    `json:"line"`
	Column  int    `json:"column"`
	Message string `json:"message"`
	Warning bool   `json:"warning"`
}

func (p Problem) String() string {
	var text strings.Builder
	switch {
	case p.Line > 0:
		fmt.Fprintf(&text, "%s:%d:%d: ", p.File, p.Line, p.Column)
	case p.File != "":
		text.WriteString(p.File + ": ")
	}
	if p.Warning {
		text.WriteString("warning: ")
	}
	return text.String() + p.Message
}

// Problems is the error of a file that cannot be used: all that is wrong with
// it, warnings included, in the order of the file.
type Problems []Problem

func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}

func (ps Problems) anyError() bool {
	return slices.ContainsFunc(ps, func(p Problem) bool { return !p.Warning })
}

// newProblems reports a mistake in a shared value once, not once for each alias.
func newProblems(file string, findings []yamlin.Finding) Problems {
	type mistake struct {
		at   yamlin.Place
		what string
	}
	seen := map[mistake]bool{}
	var ps Problems
	for _, f := range findings {
		m := mistake{f.Place, f.Message}
		if strings.HasPrefix(m.what, `service "`) {
			_, m.what, _ = strings.Cut(m.what, `": `)
		}
		if !seen[m] {
			seen[m] = true
			ps = append(ps, Problem{file, f.Line, f.Column, f.Message, f.Warning})
		}
	}
	slices.SortStableFunc(ps, func(a, b Problem) int { return cmp.Or(a.Line-b.Line, a.Column-b.Column) })
	return ps
}
