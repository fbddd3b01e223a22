package haproxy

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/routedlb/routedlb/internal/suggest"
)

// ServerOptions are the checked options of a server line, such as
// "check inter 1s". The zero value holds none.
//
// They never meet client-native's option parser, which drops what it does not
// know and loops for ever on a missing value.
type ServerOptions struct {
	list []serverOption
}

type serverOption struct{ name, value string }

func (o serverOption) String() string {
	if o.value == "" {
		return joinWords(o.name)
	}
	return joinWords(o.name, o.value)
}

// UnmarshalText checks every option, and joins the errors of those that are wrong.
func (o *ServerOptions) UnmarshalText(text []byte) error {
	options, err := SalvageServerOptions(string(text))
	if err == nil {
		*o = options
	}
	return err
}

// SalvageServerOptions returns the options of text that are right, beside the errors of the others.
func SalvageServerOptions(text string) (o ServerOptions, err error) {
	words, err := splitWords(text)
	if err != nil {
		return o, err
	}
	var errs []error
	for len(words) > 0 {
		var option serverOption
		if option, words, err = takeOption(words); err == nil {
			o.list = append(o.list, option)
		}
		errs = append(errs, err)
	}
	return o, errors.Join(errs...)
}

func takeOption(words []string) (option serverOption, rest []string, err error) {
	name, rest := words[0], words[1:]
	value, known := lookupKeyword(name)
	// A keyword where a value should be is the next option, not the value.
	hasValue := len(rest) > 0
	if hasValue && value != anyWord {
		_, isKeyword := lookupKeyword(rest[0])
		hasValue = !isKeyword
	}
	switch {
	case known && value == nil:
		return serverOption{name: name}, rest, nil
	case known && !hasValue:
		return option, rest, fmt.Errorf("server option %q has no value; follow it with %s", name, value.want)
	case known && value.valid(rest[0]):
		return serverOption{name, rest[0]}, rest[1:], nil
	case known:
		err = fmt.Errorf("server option %q cannot be %q; give it %s", name, rest[0], value.want)
	case slices.Contains(uncheckedKeywords, name):
		err = fmt.Errorf("server option %q leaves backends without their own check, which routes depend on; remove it", name)
	default:
		err = fmt.Errorf("unknown server option %q; %s", name,
			suggest.Mend(name, serverKeywordNames, `see "Server options" in HAProxy's manual`))
	}
	if hasValue {
		rest = rest[1:]
	}
	return option, rest, err
}

func lookupKeyword(word string) (*optionValue, bool) {
	if strings.HasPrefix(word, "set-proxy-v2-tlv-fmt(") {
		return anyWord, true
	}
	value, known := serverKeywords[word]
	return value, known
}

// MarshalText returns the options as HAProxy reads them.
func (o ServerOptions) MarshalText() ([]byte, error) { return []byte(o.String()), nil }

// IsZero reports whether there are no options.
func (o ServerOptions) IsZero() bool { return len(o.list) == 0 }

func (o ServerOptions) String() string {
	parts := make([]string, len(o.list))
	for i, option := range o.list {
		parts[i] = option.String()
	}
	return strings.Join(parts, " ")
}

// Value returns the value of the option called name, and whether it is there.
// As in HAProxy, the last one counts.
func (o ServerOptions) Value(name string) (string, bool) {
	for _, option := range slices.Backward(o.list) {
		if option.name == name {
			return option.value, true
		}
	}
	return "", false
}

// With returns o followed by later, whose options win.
func (o ServerOptions) With(later ServerOptions) ServerOptions {
	return ServerOptions{slices.Concat(o.list, later.list)}
}

// DetectionTime is the longest that checks take to fail a server that has begun to answer them wrongly.
func (o ServerOptions) DetectionTime() time.Duration {
	inter, fall := o.time("inter", 2*time.Second), 3
	if value, ok := o.Value("fall"); ok {
		fall, _ = strconv.Atoi(value)
	}
	// The bounds, here and in ParseTime, keep absurd values from overflowing.
	return inter + time.Duration(min(fall-1, 1000))*o.time("fastinter", inter)
}

func (o ServerOptions) time(name string, otherwise time.Duration) time.Duration {
	value, _ := o.Value(name)
	if d, err := ParseTime(value); err == nil {
		return d
	}
	return otherwise
}

// ParseTime reads a time as HAProxy does: without a unit, it is in milliseconds.
func ParseTime(value string) (time.Duration, error) {
	if !timePattern.MatchString(value) {
		return 0, fmt.Errorf("%.20q is not a time", value)
	}
	digits := strings.TrimRight(value, "usmhd")
	unit := map[string]time.Duration{
		"us": time.Microsecond, "": time.Millisecond, "ms": time.Millisecond, "s": time.Second, "m": time.Minute, "h": time.Hour, "d": 24 * time.Hour,
	}[value[len(digits):]]
	n, _ := strconv.ParseInt(digits, 10, 64)
	return time.Duration(min(n, int64(1000*time.Hour/unit))) * unit, nil
}

// serverOptions returns what goes on the server's line: always a check, then
// the service's options, then its own.
func (s *Service) serverOptions(server *Server) ServerOptions {
	all := s.Options.With(server.Options)
	if s.ProxyProtocol != 0 {
		all.list = slices.Insert(all.list, 0, serverOption{name: [...]string{1: "send-proxy", 2: "send-proxy-v2"}[s.ProxyProtocol]})
	}
	if _, checked := all.Value("check"); !checked {
		all.list = slices.Insert(all.list, 0, serverOption{name: "check"})
	}
	return all
}

// identity is equal for two servers when a check of one proves the other: the
// same address, port and probe, whatever the names and timers.
func (s *Service) identity(server *Server) string {
	settings := map[string]serverOption{}
	for _, option := range s.serverOptions(server).list {
		if affectsProbe[option.name] {
			settings[strings.TrimPrefix(option.name, "no-")] = option
		}
	}
	parts := make([]string, 0, len(settings))
	for _, option := range settings {
		parts = append(parts, option.String())
	}
	slices.Sort(parts)
	return server.Address.String() + " " + s.Probe.String() + "; " + strings.Join(parts, " ")
}
