package haproxy

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	parser "github.com/haproxytech/client-native/v5/config-parser"
	"github.com/haproxytech/client-native/v5/config-parser/common"
	"github.com/haproxytech/client-native/v5/config-parser/params"
	"github.com/haproxytech/client-native/v5/config-parser/parsers/actions"
	tcptypes "github.com/haproxytech/client-native/v5/config-parser/parsers/tcp/types"
	"github.com/haproxytech/client-native/v5/config-parser/types"
)

// document is a configuration file in client-native's model. It keeps errors
// for the end, so that the code which fills it reads like the file.
type document struct {
	model parser.Parser
	err   error
}

type section struct {
	doc  *document
	kind parser.Section
	name string
}

func (d *document) global() section { return section{d, parser.Global, parser.GlobalSectionName} }

func (d *document) add(kind parser.Section, name string) section {
	s := section{d, kind, name}
	s.note("section", d.model.SectionsCreate(kind, name))
	return s
}

func (s section) note(what string, err error) {
	if err != nil {
		s.doc.err = errors.Join(s.doc.err, fmt.Errorf("render %s of %s %s: %w", what, s.kind, s.name, err))
	}
}

func (s section) set(keyword string, data common.ParserData) {
	s.note(keyword, s.doc.model.Set(s.kind, s.name, keyword, data))
}

func (s section) insert(keyword string, data common.ParserData) {
	s.note(keyword, s.doc.model.Insert(s.kind, s.name, keyword, data))
}

func (s section) text(keyword, value string)     { s.set(keyword, types.StringC{Value: value}) }
func (s section) number(keyword string, n int)   { s.set(keyword, types.Int64C{Value: int64(n)}) }
func (s section) option(name string)             { s.set("option "+name, types.SimpleOption{}) }
func (s section) time(k string, d time.Duration) { s.text(k, formatTime(d)) }

// timeout leaves the default in force when d is 0.
func (s section) timeout(name string, d time.Duration) {
	if d != 0 {
		s.set("timeout "+name, types.SimpleTimeout{Value: formatTime(d)})
	}
}

// verbatim sets the lines that client-native's types would not carry whole.
func (s section) verbatim(lines ...string) {
	data := make([]types.UnProcessed, len(lines))
	for i, line := range lines {
		data[i].Value = line
	}
	s.set("", data)
}

const wildcardName = "node"

func (s section) bind(listeners []netip.AddrPort) {
	for _, l := range listeners {
		bind := types.Bind{Path: l.String()}
		switch addr := l.Addr(); {
		case !addr.IsUnspecified():
			// The VIP may not be on lo yet.
			bind.Params = bindWords("transparent")
		case addr.Is6():
			bind.Params = bindWords("v6only name " + wildcardName)
		default:
			bind.Params = bindWords("name " + wildcardName)
		}
		s.insert("bind", bind)
	}
}

func bindWords(words string) []params.BindOption {
	return []params.BindOption{&params.BindOptionWord{Name: words}}
}

// acl spreads prefixes over as many lines as HAProxy's limit on words needs.
func (s section) acl(name, criterion string, prefixes []netip.Prefix) {
	for chunk := range slices.Chunk(prefixes, maxWords) {
		values := make([]string, len(chunk))
		for i, p := range chunk {
			if values[i] = p.String(); p.IsSingleIP() {
				values[i] = p.Addr().String()
			}
		}
		s.insert("acl", types.ACL{Name: name, Criterion: criterion, Value: strings.Join(values, " ")})
	}
}

func (s section) rejectIf(condition string) {
	s.insert("tcp-request", &tcptypes.Connection{Action: &actions.Reject{Cond: "if", CondTest: condition}})
}

func formatTime(d time.Duration) string {
	for _, unit := range []struct {
		size time.Duration
		name string
	}{{time.Hour, "h"}, {time.Minute, "m"}, {time.Second, "s"}} {
		if d%unit.size == 0 {
			return strconv.FormatInt(int64(d/unit.size), 10) + unit.name
		}
	}
	return strconv.FormatInt(max(d.Milliseconds(), 1), 10) + "ms"
}

// coveringPrefixes returns the fewest prefixes that hold exactly addrs. Every
// frontend lists the VIPs, so a pool of them must not cost a word each.
func coveringPrefixes(addrs []netip.Addr) []netip.Prefix {
	var prefixes []netip.Prefix
	for _, addr := range slices.Compact(slices.SortedFunc(slices.Values(addrs), netip.Addr.Compare)) {
		p := netip.PrefixFrom(addr, addr.BitLen())
		for len(prefixes) > 0 {
			last := prefixes[len(prefixes)-1]
			parent := netip.PrefixFrom(p.Addr(), p.Bits()-1).Masked()
			if last.Bits() != p.Bits() || !parent.Contains(last.Addr()) {
				break
			}
			p, prefixes = parent, prefixes[:len(prefixes)-1]
		}
		prefixes = append(prefixes, p)
	}
	return prefixes
}
