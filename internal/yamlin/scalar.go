package yamlin

import (
	"encoding"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"gopkg.in/yaml.v3"
)

func isScalar(v reflect.Value) bool {
	_, textual := v.Addr().Interface().(encoding.TextUnmarshaler)
	return textual || v.Kind() != reflect.Struct && v.Kind() != reflect.Slice
}

func (d *Decoder) scalar(n *yaml.Node, v reflect.Value, f field) {
	if n.Kind == yaml.SequenceNode && len(n.Content) == 1 && !f.has("secret") {
		d.value(n.Content[0], v, f)
		return
	}
	var err error
	switch {
	case n.Kind != yaml.ScalarNode:
		err = errors.New("must be one value, not a list or a mapping; check the indentation, or put the text in quotes")
	case f.has("secret") && IsNull(n) && (n.Value != "" || n.Anchor != ""):
		err = errors.New("YAML reads this as no value at all; put it in quotes, or remove the key")
	case f.has("secret"):
		v.SetString(n.Value)
	default:
		err = setScalar(strings.TrimSpace(n.Value), v, f)
	}
	if err == nil {
		return
	}
	errs := []error{err}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		errs = joined.Unwrap()
	}
	for _, err := range errs {
		d.report(n, f.key+": "+err.Error())
	}
}

func setScalar(text string, v reflect.Value, f field) (err error) {
	if strings.ContainsAny(text, "“”‘’") {
		return errors.New("holds typographic quotes, as a word processor makes them; retype them as plain ones")
	}
	switch target := v.Addr().Interface().(type) {
	case *netip.Addr:
		*target, err = ParseAddr(text)
	case *netip.Prefix:
		*target, err = ParsePrefix(text)
	case encoding.TextUnmarshaler:
		err = target.UnmarshalText([]byte(text))
	case *bool:
		*target, err = parseBool(text)
	case *time.Duration:
		*target, err = parseDuration(text, f)
	case *string:
		*target = text
	default:
		err = setNumber(text, v, f)
	}
	return err
}

// parseBool takes every spelling that Ansible does.
func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on", "y", "t", "1":
		return true, nil
	case "false", "no", "off", "n", "f", "0":
		return false, nil
	}
	return false, fmt.Errorf("%s is neither true nor false; write one of those", Quote(text))
}

func tagNumber(f field, name string) (int64, bool) {
	n, err := strconv.ParseInt(f.tag.Get(name), 10, 64)
	return n, err == nil
}

// wholeNumber has no leading zero, which is octal to Ansible and decimal to people.
var wholeNumber = regexp.MustCompile(`^[+-]?(0|[1-9][0-9_]*)(\.0+)?$`)

func setNumber(text string, v reflect.Value, f field) error {
	low, _ := tagNumber(f, "min")
	high, bounded := tagNumber(f, "max")
	if !bounded && v.CanUint() {
		high = 1<<v.Type().Bits() - 1
	} else if !bounded {
		high = math.MaxInt32
	}
	digits, _, _ := strings.Cut(strings.ReplaceAll(text, "_", ""), ".")
	n, err := strconv.ParseInt(digits, 10, 64)
	switch {
	case err != nil || !wholeNumber.MatchString(text):
		return fmt.Errorf("%s is not a plain whole number; write one from %d to %d, with no leading zero", Quote(text), low, high)
	case n < low || n > high:
		return fmt.Errorf("%d is out of range; write a number from %d to %d", n, low, high)
	case v.CanUint():
		v.SetUint(uint64(n))
	default:
		v.SetInt(n)
	}
	return nil
}

// parseDuration also takes days.
func parseDuration(text string, f field) (time.Duration, error) {
	if on, err := parseBool(text); f.has("off") && err == nil && !on {
		return 0, nil
	} else if f.has("true") && err == nil && text != "1" {
		text = f.tag.Get("true")
	}
	compact := strings.ReplaceAll(text, " ", "")
	d, err := time.ParseDuration(compact)
	if days, failure := strconv.ParseUint(strings.TrimSuffix(compact, "d"), 10, 16); failure == nil && strings.HasSuffix(compact, "d") {
		d, err = time.Duration(days)*24*time.Hour, nil
	}
	if err != nil {
		return 0, fmt.Errorf("%s is not a time; write it with a unit, as in 300ms, 9s or 2h", Quote(text))
	}
	low, _ := time.ParseDuration(f.tag.Get("min"))
	high, _ := time.ParseDuration(f.tag.Get("max"))
	if (d < low || d > high) && (d != 0 || !f.has("off")) {
		return 0, fmt.Errorf("%s is out of range; write a time from %s to %s", text, f.tag.Get("min"), f.tag.Get("max"))
	}
	return d, nil
}

// ParseAddr reads one address, also when written as a /32 or /128, or in brackets.
func ParseAddr(text string) (netip.Addr, error) {
	bare := strings.TrimSuffix(strings.TrimPrefix(text, "["), "]")
	if addr, err := netip.ParseAddr(bare); err == nil {
		return addr.Unmap(), nil
	}
	if p, err := netip.ParsePrefix(bare); err == nil {
		if !p.IsSingleIP() {
			return netip.Addr{}, fmt.Errorf("%s is a network, and one address is needed; write %s", Quote(text), p.Addr())
		}
		return p.Addr().Unmap(), nil
	}
	mend := "write one such as 192.168.11.10 or fd00::10 (names are not resolved)"
	if _, err := netip.ParseAddrPort(text); err == nil {
		mend = "give the port under its own key"
	} else if strings.ContainsAny(text, ", ") {
		mend = "write several as a list: [first, second]"
	}
	return netip.Addr{}, fmt.Errorf("%s is not an IP address; %s", Quote(text), mend)
}

// ParsePrefix reads a network, or one address as a network of its own.
func ParsePrefix(text string) (netip.Prefix, error) {
	if p, err := netip.ParsePrefix(text); err == nil && !p.Addr().Is4In6() {
		if p != p.Masked() {
			return p, fmt.Errorf("%s could be one host or a whole network; write %s or %s", Quote(text), p.Addr(), p.Masked())
		}
		return p, nil
	}
	if addr, err := ParseAddr(text); err == nil && addr.Zone() == "" {
		return netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	return netip.Prefix{}, fmt.Errorf("%s is not a network; write one such as 192.168.0.0/16", Quote(text))
}
