// Package report lays out what the agent says for people.
package report

import (
	"fmt"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/routedlb/routedlb/internal/cli"
)

// Style is what the output device can do. The zero value is plain and unwrapped.
type Style struct {
	Color bool
	Width int
}

// StyleFor colours and wraps only on a terminal.
func StyleFor(f *os.File) Style {
	width, _, err := term.GetSize(int(f.Fd()))
	if err != nil {
		return Style{}
	}
	return Style{Color: os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb", Width: width}
}

// tone is an ANSI colour. It only ever repeats what the words say.
type tone string

const (
	plain tone = ""
	good  tone = "32"
	bad   tone = "31"
)

func toneOf(ok bool) tone {
	if ok {
		return good
	}
	return bad
}

type cell struct {
	text string
	tone tone
}

func text(format string, args ...any) cell { return cell{text: fmt.Sprintf(format, args...)} }

func (s Style) paint(c cell) string {
	if !s.Color || c.tone == plain {
		return cli.Printable(c.text)
	}
	return "\x1b[" + string(c.tone) + "m" + cli.Printable(c.text) + "\x1b[0m"
}

// wrap breaks text that starts at column indent, and indents its further lines to there.
func (s Style) wrap(text string, indent int) string {
	room := s.Width - indent
	if s.Width == 0 || room < 16 {
		return text
	}
	var out strings.Builder
	used := 0
	for word := range strings.FieldsSeq(text) {
		length := utf8.RuneCountInString(word)
		if used > 0 && used+1+length > room {
			out.WriteString("\n" + strings.Repeat(" ", indent))
			used = 0
		} else if used > 0 {
			out.WriteByte(' ')
			used++
		}
		out.WriteString(word)
		used += length
	}
	return out.String()
}

// table aligns all columns, and wraps the last.
func (s Style) table(heading string, rows [][]cell) string {
	if len(rows) == 0 {
		return ""
	}
	var titles []cell
	for title := range strings.FieldsSeq(heading) {
		titles = append(titles, cell{text: title})
	}
	rows = append([][]cell{titles}, rows...)
	widths := make([]int, len(titles))
	for _, row := range rows {
		for i, c := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(c.text))
		}
	}
	out := []string{""}
	for _, row := range rows {
		var line strings.Builder
		column, last := 0, len(row)-1
		for i, c := range row[:last] {
			line.WriteString(s.paint(c) + strings.Repeat(" ", widths[i]+2-utf8.RuneCountInString(c.text)))
			column += widths[i] + 2
		}
		line.WriteString(s.paint(cell{s.wrap(row[last].text, column), row[last].tone}))
		out = append(out, strings.TrimRight(line.String(), " "))
	}
	return strings.Join(out, "\n") + "\n"
}

// Count returns "1 VIP" or "2 VIPs".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func age(since, now time.Time) string {
	switch d := max(now.Sub(since), 0); {
	case d < 2*time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf("%dh", d/time.Hour)
	default:
		return fmt.Sprintf("%dd", d/(24*time.Hour))
	}
}

// Table lays out rows of plain text under the words of heading, after an empty line.
func (s Style) Table(heading string, rows [][]string) string {
	cells := make([][]cell, len(rows))
	for i, row := range rows {
		for _, words := range row {
			cells[i] = append(cells[i], cell{text: words})
		}
	}
	return s.table(heading, cells)
}
