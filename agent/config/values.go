package config

import (
	"encoding/binary"
	"fmt"
	"log/slog"
	"math/bits"
	"net/netip"
	"strconv"
	"strings"

	"github.com/routedlb/routedlb/internal/yamlin"
)

// Secret is text that prints and logs as a placeholder.
type Secret string

const hidden = "(hidden)"

func (Secret) String() string { return hidden }

// GoString hides the secret from %#v.
func (Secret) GoString() string { return hidden }

// LogValue hides the secret from slog.
func (Secret) LogValue() slog.Value { return slog.StringValue(hidden) }

// MarshalJSON hides the secret from JSON.
func (Secret) MarshalJSON() ([]byte, error) { return []byte(strconv.Quote(hidden)), nil }

// ASN is an autonomous system number.
type ASN uint32

// UnmarshalText reads 64998, AS64998, or the dotted form 1.10.
func (a *ASN) UnmarshalText(text []byte) error {
	const placeholder = 23456 // RFC 6793 reserves it
	digits := strings.TrimPrefix(strings.ToUpper(string(text)), "AS")
	n, err := strconv.ParseUint(digits, 10, 32)
	if high, low, dotted := strings.Cut(digits, "."); dotted {
		h, highErr := strconv.ParseUint(high, 10, 16)
		l, lowErr := strconv.ParseUint(low, 10, 16)
		if highErr == nil && lowErr == nil {
			n, err = h<<16|l, nil
		}
		if l == 0 && h > 1<<15 {
			return fmt.Errorf("%s could be AS %d or, in dotted form, AS %d; write the one that you mean", text, h, n)
		}
	}
	if err != nil || n == 0 || n == placeholder || n == 1<<32-1 {
		return fmt.Errorf("%s is not a usable AS number; write one from 1 to 4294967294, such as 64998", yamlin.Quote(string(text)))
	}
	*a = ASN(n)
	return nil
}

// RemoteAS is the AS that a neighbour must be in. The zero value is "external":
// any AS but our own.
type RemoteAS struct {
	Number   ASN
	Internal bool
}

// UnmarshalText reads a number, "external" or "internal".
func (r *RemoteAS) UnmarshalText(text []byte) error {
	*r = RemoteAS{Internal: strings.EqualFold(string(text), "internal")}
	if r.Internal || strings.EqualFold(string(text), "external") {
		return nil
	}
	if err := r.Number.UnmarshalText(text); err != nil {
		return fmt.Errorf("%w, or external, or internal", err)
	}
	return nil
}

// MarshalText returns the form that UnmarshalText reads.
func (r RemoteAS) MarshalText() ([]byte, error) {
	switch {
	case r.Internal:
		return []byte("internal"), nil
	case r.Number == 0:
		return []byte("external"), nil
	}
	return fmt.Append(nil, r.Number), nil
}

// AddressRange is one address, or all from First to Last.
type AddressRange struct {
	First, Last netip.Addr
}

// UnmarshalText reads an address, "first-last", or a CIDR.
func (r *AddressRange) UnmarshalText(text []byte) error {
	parsed, err := parseRange(string(text))
	if err != nil {
		return err
	}
	shown := yamlin.Quote(string(text))
	switch {
	case parsed.First.Zone() != "" || parsed.First.IsUnspecified() || parsed.First.IsMulticast() || parsed.First.Is6() && parsed.First.IsLinkLocalUnicast():
		return fmt.Errorf("%s cannot be a backend; give its routable address", shown)
	case parsed.First.Is4() != parsed.Last.Is4() || parsed.Last.Zone() != "":
		return fmt.Errorf("%s mixes IPv4 and IPv6; write a range for each", shown)
	case parsed.Last.Less(parsed.First):
		return fmt.Errorf("%s runs backwards; write the lower address first", shown)
	case parsed.size() > maxRangeSize:
		return fmt.Errorf("%s holds more than the limit of %d addresses; narrow it", shown, maxRangeSize)
	}
	*r = parsed
	return nil
}

func parseRange(text string) (r AddressRange, err error) {
	if p, err := netip.ParsePrefix(text); err == nil && !p.IsSingleIP() {
		if p != p.Masked() {
			return r, fmt.Errorf("%s could be one host or a whole network; write %s or %s", yamlin.Quote(text), p.Addr(), p.Masked())
		}
		return usable(p), nil
	}
	from, to, isRange := strings.Cut(strings.ReplaceAll(text, "–", "-"), "-")
	if r.First, err = yamlin.ParseAddr(strings.TrimSpace(from)); err != nil || !isRange {
		r.First, err = yamlin.ParseAddr(text)
		return AddressRange{r.First, r.First}, err
	}
	if r.Last, err = yamlin.ParseAddr(strings.TrimSpace(to)); err != nil {
		return r, fmt.Errorf("%s does not end in an address; write both in full, as in 192.168.12.10-192.168.12.20", yamlin.Quote(text))
	}
	// A range has no mask, but one that is exactly a /24 or more is surely a network.
	for length := 24; r.First.Is4() && length >= 20; length-- {
		if p := netip.PrefixFrom(r.First, length); p == p.Masked() && lastAddress(p) == r.Last {
			return usable(p), nil
		}
	}
	return r, nil
}

// usable leaves out a network's own address, and in IPv4 its broadcast.
func usable(p netip.Prefix) AddressRange {
	r := AddressRange{p.Addr(), lastAddress(p)}
	if p.Addr().BitLen()-p.Bits() > 1 {
		if r.First = r.First.Next(); p.Addr().Is4() {
			r.Last = r.Last.Prev()
		}
	}
	return r
}

func lastAddress(p netip.Prefix) netip.Addr {
	raw := p.Addr().AsSlice()
	for bit := p.Bits(); bit < len(raw)*8; bit++ {
		raw[bit/8] |= 0x80 >> (bit % 8)
	}
	last, _ := netip.AddrFromSlice(raw)
	return last
}

// MarshalText returns the form that UnmarshalText reads.
func (r AddressRange) MarshalText() ([]byte, error) {
	if r.single() {
		return r.First.MarshalText()
	}
	return []byte(r.First.String() + "-" + r.Last.String()), nil
}

func (r AddressRange) single() bool { return r.First == r.Last }

// size stops one past the limit.
func (r AddressRange) size() int {
	first, last := r.First.As16(), r.Last.As16()
	low, borrow := bits.Sub64(binary.BigEndian.Uint64(last[8:]), binary.BigEndian.Uint64(first[8:]), 0)
	if high, _ := bits.Sub64(binary.BigEndian.Uint64(last[:]), binary.BigEndian.Uint64(first[:]), borrow); high != 0 {
		return maxRangeSize + 1
	}
	return int(min(low, maxRangeSize)) + 1
}

func (r AddressRange) addresses() []netip.Addr {
	var all []netip.Addr
	for a := r.First; a.IsValid() && !r.Last.Less(a); a = a.Next() {
		all = append(all, a)
	}
	return all
}
