package importer

import (
	"regexp"
	"slices"
	"strings"

	"github.com/routedlb/routedlb/internal/yamlin"
)

// client-native is not used to read a haproxy.cfg: it drops the options that it
// does not know, and here every loss must be reported.

// directive is one line, cut at blanks. Quotes and backslashes stay as written.
type directive struct {
	line  int
	words []string
	// settled means that it was carried over, or that a note says why not.
	settled bool
}

func (d *directive) is(keywords ...string) bool {
	return len(d.words) >= len(keywords) && slices.Equal(d.words[:len(keywords)], keywords)
}

func (d *directive) from(word int) string {
	return strings.Join(d.words[min(word, len(d.words)):], " ")
}

// shown leaves out the arguments, which may be passwords.
func (d *directive) shown() string {
	if d.is("option") || d.is("timeout") || d.is("stats") || d.is("no") {
		return yamlin.Quote(strings.Join(d.words[:min(2, len(d.words))], " "))
	}
	return yamlin.Quote(d.words[0])
}

type section struct {
	kind, name string
	line       int
	directives []*directive
	// defaults is the section that this one inherits from, if any.
	defaults *section
	used     bool
}

// all returns the directives that start with keywords, inherited ones first.
func (s *section) all(keywords ...string) (found []*directive) {
	if s == nil {
		return nil
	}
	found = s.defaults.all(keywords...)
	for _, d := range s.directives {
		if d.is(keywords...) {
			found = append(found, d)
		}
	}
	return found
}

// take returns the one that counts, or nil, and settles them all.
func (s *section) take(keywords ...string) (last *directive) {
	for _, d := range s.all(keywords...) {
		d.settled, last = true, d
	}
	return last
}

var (
	sectionKinds = strings.Fields(`global defaults listen frontend backend peers resolvers userlist mailers cache ring
		program http-errors log-forward fcgi-app crt-store traces acme`)
	word = regexp.MustCompile(`(?:[^\s#"'\\]|\\.|"(?:[^"\\]|\\.)*"|'[^']*'|["'\\])+|#.*`)
)

func splitSections(text string) []*section {
	var (
		current  = &section{kind: "the lines before the first section", line: 1}
		sections = []*section{current}
		defaults = map[string]*section{}
	)
	for i, line := range strings.Split(text, "\n") {
		words := slices.DeleteFunc(word.FindAllString(line, -1), func(w string) bool { return w[0] == '#' })
		switch {
		case len(words) == 0:
		case slices.Contains(sectionKinds, words[0]):
			current = &section{kind: words[0], line: i + 1}
			if len(words) > 1 && words[1] != "from" {
				current.name = words[1]
			}
			if from := slices.Index(words, "from"); from > 0 && from+1 < len(words) {
				current.defaults = defaults[words[from+1]]
			} else if current.kind != "defaults" {
				current.defaults = defaults[""]
			}
			if sections = append(sections, current); current.kind == "defaults" {
				defaults[""], defaults[current.name] = current, current
			}
		default:
			current.directives = append(current.directives, &directive{line: i + 1, words: words})
		}
	}
	return sections
}
