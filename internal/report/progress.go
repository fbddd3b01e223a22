package report

import (
	"fmt"
	"io"
	"time"

	"github.com/routedlb/routedlb/internal/cli"
)

// Progress shows long work: on one line that changes on a terminal, and as
// plain lines, a second apart at least, elsewhere.
type Progress struct {
	Out   io.Writer
	Style Style

	shown   string
	shownAt time.Time
}

// Update says what is being waited for.
func (p *Progress) Update(text string) {
	text = cli.Printable(text)
	switch {
	case text == p.shown:
		return
	case p.Style.Width > 0:
		fmt.Fprintf(p.Out, "\r%.*s\x1b[K", p.Style.Width-1, text)
	case time.Since(p.shownAt) < time.Second:
		return
	default:
		fmt.Fprintln(p.Out, text)
	}
	p.shown, p.shownAt = text, time.Now()
}

// Done ends the line that changes.
func (p *Progress) Done() {
	if p.Style.Width > 0 && p.shown != "" {
		fmt.Fprintln(p.Out)
	}
	p.shown = ""
}

// Say prints a line that stays.
func (p *Progress) Say(text string) {
	p.Done()
	fmt.Fprintln(p.Out, p.Style.wrap(cli.Printable(text), 0))
}
