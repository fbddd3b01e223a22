package yamlin

import (
	"bytes"
)

// The parser takes about 40 times a file's size in memory before any limit can
// be checked. So a large file is skimmed first, in place. The skim knows just
// enough of YAML to count low: what it passes meets the exact checks later.

// skimFrom is the size below which parsing is quick enough anyway.
const skimFrom = 1 << 20

// ListLimits bounds the lists under each key.
type ListLimits map[string]*ListLimit

// ListLimit is the most items in each list, and in all of them.
type ListLimit struct{ Each, InAll int }

// collection is a list or mapping that is open where the skim stands.
type collection struct {
	// column is where a block's entries start, and -1 in brackets.
	column int
	list   bool
	// key holds this collection, and lastKey is its own latest.
	key, lastKey []byte
	items        int
	at           Place
}

type skimmer struct {
	data            []byte
	limits          ListLimits
	at              int
	line, lineStart int
	open            []collection
	values          int
	items           map[*ListLimit]int
	refusal         []Finding
}

func skim(data []byte, limits ListLimits) []Finding {
	s := skimmer{data: data, limits: limits, line: 1, items: map[*ListLimit]int{}}
	for s.at < len(data) && s.refusal == nil {
		s.token()
	}
	return s.refusal
}

func (s *skimmer) place() Place { return Place{s.line, s.at - s.lineStart + 1} }

func (s *skimmer) top() *collection {
	if len(s.open) == 0 {
		return &collection{column: -2}
	}
	return &s.open[len(s.open)-1]
}

func (s *skimmer) inBrackets() bool { return s.top().column == -1 }

func (s *skimmer) blankAt(i int) bool {
	return i >= len(s.data) || s.data[i] == ' ' || s.data[i] == '\n' || s.data[i] == '\t'
}

func (s *skimmer) advance() {
	if s.at++; s.data[s.at-1] == '\n' {
		s.line, s.lineStart = s.line+1, s.at
	}
}

func (s *skimmer) skipLine() {
	for s.at < len(s.data) && s.data[s.at] != '\n' {
		s.at++
	}
}

func (s *skimmer) token() {
	switch c := s.data[s.at]; {
	case s.blankAt(s.at), c == ':' && s.inBrackets():
		s.advance()
	case c == '#':
		s.skipLine()
	case c == '[' || c == '{':
		s.push(-1, c == '[')
		s.at++
	case (c == ']' || c == '}') && s.inBrackets():
		s.open = s.open[:len(s.open)-1]
		s.at++
	case c == ',' && s.inBrackets():
		s.item()
		s.at++
	case c == '-' && s.blankAt(s.at+1) && !s.inBrackets():
		s.enterBlock(s.at-s.lineStart, true)
		s.item()
		s.at++
	case c == '&' || c == '!':
		for !s.blankAt(s.at) && s.data[s.at] != ']' && s.data[s.at] != '}' {
			s.at++
		}
	case (c == '|' || c == '>') && !s.inBrackets():
		s.skipBlockText()
	default:
		s.scalar()
	}
}

func (s *skimmer) count() {
	if s.values++; s.values > MaxValues {
		s.refusal = []Finding{errorAt(s.place(), "the file holds more than the limit of %d values; use fewer, or address ranges", MaxValues)}
	}
}

func (s *skimmer) push(column int, list bool) {
	s.count()
	if s.open = append(s.open, collection{column: column, list: list, key: s.top().lastKey, at: s.place()}); len(s.open) > MaxDepth+1 {
		s.refusal = []Finding{errorAt(s.place(), tooDeep, MaxDepth)}
	}
}

// item is told of each dash or comma, so a list in brackets may count one short.
func (s *skimmer) item() {
	list := s.top()
	limit := s.limits[string(list.key)]
	if !list.list || limit == nil {
		return
	}
	if list.items++; list.items > limit.Each {
		s.refusal = []Finding{errorAt(list.at, "%s has more items than the limit of %d; use fewer", list.key, limit.Each)}
	}
	if s.items[limit]++; s.items[limit] > limit.InAll {
		s.refusal = []Finding{errorAt(list.at, "with these, the file's %s pass the limit of %d in all; use fewer", list.key, limit.InAll)}
	}
}

// enterBlock closes what ends at this column. A list may stand at its own key's column.
func (s *skimmer) enterBlock(column int, list bool) {
	for top := s.top(); top.column > column || top.column == column && top.list && !list; top = s.top() {
		s.open = s.open[:len(s.open)-1]
	}
	if top := s.top(); top.column < column || top.list != list {
		s.push(column, list)
	}
}

func (s *skimmer) skipBlockText() {
	s.count()
	for s.skipLine(); s.at < len(s.data); s.skipLine() {
		for s.at < len(s.data) && s.blankAt(s.at) {
			s.advance()
		}
		if s.at-s.lineStart <= s.top().column {
			return
		}
	}
}

func (s *skimmer) scalar() {
	start, column, brackets := s.at, s.at-s.lineStart, s.inBrackets()
	s.count()
	s.skipQuoted()
	for ; s.at < len(s.data); s.at++ {
		switch c := s.data[s.at]; {
		case c == ':' && (s.blankAt(s.at+1) || brackets && s.data[start] == '"'):
			if !brackets {
				s.enterBlock(column, false)
			}
			s.top().lastKey = bytes.Trim(s.data[start:s.at], `"' `)
			s.at++
			return
		case c == '\n', c == '#' && s.blankAt(s.at-1), brackets && (c == ',' || c == ']' || c == '}'):
			return
		}
	}
}

func (s *skimmer) skipQuoted() {
	quote := s.data[s.at]
	if quote != '"' && quote != '\'' {
		return
	}
	for s.at++; s.at < len(s.data); s.advance() {
		escaped := quote == '"' && s.data[s.at] == '\\' || quote == '\'' && bytes.HasPrefix(s.data[s.at:], []byte("''"))
		if escaped && s.at+1 < len(s.data) {
			s.at++
		} else if s.data[s.at] == quote {
			s.at++
			return
		}
	}
}
