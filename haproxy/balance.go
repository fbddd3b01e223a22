package haproxy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/routedlb/routedlb/internal/suggest"
)

// Balance is a checked balancing algorithm. The zero value is roundrobin.
type Balance struct {
	words []string
}

var (
	algorithms     = []string{"roundrobin", "static-rr", "leastconn", "first", "source", "random", "hash", "rdp-cookie"}
	httpAlgorithms = []string{"uri", "url_param", "hdr"}
)

// UnmarshalText checks an algorithm.
func (b *Balance) UnmarshalText(text []byte) error {
	words, err := splitWords(string(text))
	if err != nil || len(words) == 0 {
		return err
	}
	const usual = "use roundrobin, leastconn or source"
	name, _, hasArgument := strings.Cut(words[0], "(")
	length := 1
	if name == "hash" {
		length = 2
	}
	switch {
	case slices.Contains(httpAlgorithms, name):
		return fmt.Errorf("%q reads HTTP requests, and services work at layer 4; %s", name, usual)
	case !slices.Contains(algorithms, name), hasArgument && name != "random" && name != "rdp-cookie":
		return fmt.Errorf("unknown algorithm %q; %s", words[0], suggest.Mend(name, algorithms, usual))
	case len(words) > length:
		return fmt.Errorf("HAProxy would ignore %q after the algorithm; remove it", words[length])
	case len(words) < length:
		return fmt.Errorf("%q needs an expression; write it as \"hash src\"", name)
	}
	b.words = words
	return nil
}

// MarshalText returns the algorithm as HAProxy reads it.
func (b Balance) MarshalText() ([]byte, error) { return []byte(b.String()), nil }

// IsZero reports whether no algorithm was chosen.
func (b Balance) IsZero() bool { return len(b.words) == 0 }

func (b Balance) String() string {
	if b.IsZero() {
		return "roundrobin"
	}
	return joinWords(b.words...)
}

// Sticky reports whether a client keeps to one server.
func (b Balance) Sticky() bool {
	return !b.IsZero() && (b.words[0] == "source" || b.words[0] == "hash")
}
