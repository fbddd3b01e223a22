package haproxy

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/routedlb/routedlb/internal/suggest"
)

// Probe is a checked health check, as it follows "option" in HAProxy, such as
// "httpchk GET /readyz HTTP/1.0". The zero value only connects.
type Probe struct {
	words   []string
	headers []string // "Name: value"
}

var (
	probeKinds = []string{
		"httpchk", "tcp-check", "ssl-hello-chk", "smtpchk", "mysql-check", "pgsql-check", "redis-check", "ldap-check",
	}
	probesWithWords = []string{"httpchk", "smtpchk", "mysql-check", "pgsql-check"}

	httpMethod  = regexp.MustCompile(`^[A-Za-z]+$`)
	httpTarget  = regexp.MustCompile(`^(\*|(/|https?://)[!-~]*)$`)
	httpVersion = regexp.MustCompile(`^HTTP/[0-9](\.[0-9])?$`)
	httpHeader  = regexp.MustCompile(`^[A-Za-z0-9_-]+: *[!-~][ -~]*$`)
)

const httpchkForm = `write it as "httpchk GET /readyz HTTP/1.0"`

// UnmarshalText checks a health check.
func (p *Probe) UnmarshalText(text []byte) error {
	words, err := splitWords(string(text))
	if err != nil {
		return err
	}
	if len(words) > 1 && words[0] == "option" {
		words = words[1:]
	}
	switch {
	case len(words) == 0:
	case !slices.Contains(probeKinds, words[0]):
		return fmt.Errorf("unknown health check %q; %s", words[0], suggest.Mend(words[0], probeKinds, httpchkForm))
	case len(words) > 1 && !slices.Contains(probesWithWords, words[0]):
		return fmt.Errorf("%s takes no arguments; remove %q", words[0], words[1])
	case words[0] == "httpchk":
		return p.setHTTP(words)
	}
	*p = Probe{words: words}
	return nil
}

// setHTTP also takes headers hidden after the version ("HTTP/1.1\r\nHost:\ a"),
// which older files have and newer versions of HAProxy refuse.
func (p *Probe) setHTTP(words []string) error {
	var headers []string
	target := len(words) - 1
	switch {
	case len(words) > 4:
		return fmt.Errorf("httpchk takes a method, a path and a version, but %q follows them; %s", words[4], httpchkForm)
	case len(words) == 4:
		lines := strings.Split(words[3], "\r\n")
		words[3], headers, target = lines[0], lines[1:], 2
		if !httpVersion.MatchString(words[3]) {
			return fmt.Errorf("%q is not an HTTP version; %s", words[3], httpchkForm)
		}
	}
	if target == 2 && !httpMethod.MatchString(words[1]) {
		return fmt.Errorf("%q is not an HTTP method; %s", words[1], httpchkForm)
	}
	if target > 0 && !httpTarget.MatchString(words[target]) {
		return fmt.Errorf("%q is not a path; %s", words[target], httpchkForm)
	}
	for _, h := range headers {
		if !httpHeader.MatchString(h) {
			return errors.New(`only headers may follow the HTTP version; write them as HTTP/1.1\r\nHost:\ name`)
		}
	}
	*p = Probe{words: words, headers: headers}
	return nil
}

// MarshalText returns the form that UnmarshalText reads.
func (p Probe) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// IsZero reports whether the check only connects.
func (p Probe) IsZero() bool { return len(p.words) == 0 }

func (p Probe) String() string {
	text := joinWords(p.words...)
	for _, h := range p.headers {
		text += `\r\n` + joinWords(h)
	}
	return text
}

// Path returns what an HTTP check asks for, without its query; "" for any other check.
func (p Probe) Path() string {
	if p.IsZero() || p.words[0] != "httpchk" {
		return ""
	}
	if len(p.words) == 1 {
		return "/"
	}
	path, _, _ := strings.Cut(p.words[min(len(p.words)-1, 2)], "?")
	return path
}

func (p Probe) directives() []string {
	if p.IsZero() {
		return nil
	}
	lines := []string{"option " + joinWords(p.words...)}
	if len(p.headers) > 0 {
		send := []string{"http-check", "send"}
		for _, h := range p.headers {
			name, value, _ := strings.Cut(h, ":")
			// The value is a log format, where % starts a variable.
			send = append(send, "hdr", name, strings.ReplaceAll(strings.TrimSpace(value), "%", "%%"))
		}
		lines = append(lines, joinWords(send...))
	}
	return lines
}
