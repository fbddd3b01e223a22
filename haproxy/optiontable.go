package haproxy

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// optionValue describes the word that follows a server option.
type optionValue struct {
	want  string // completes "needs …"
	valid func(string) bool
}

var timePattern = regexp.MustCompile(`^[0-9]{1,10}(us|ms|s|m|h|d)?$`)

var (
	anyWord  = &optionValue{"a value", func(string) bool { return true }}
	timeWord = &optionValue{"a time such as 1s or 500ms", timePattern.MatchString}
	interval = &optionValue{"a time above zero, such as 1s or 500ms", func(w string) bool {
		return timePattern.MatchString(w) && strings.ContainsAny(w, "123456789")
	}}
)

func numberWord(low, high int) *optionValue {
	return &optionValue{fmt.Sprintf("a number from %d to %d", low, high), func(w string) bool {
		n, err := strconv.Atoi(w)
		return err == nil && n >= low && n <= high
	}}
}

func oneOf(words ...string) *optionValue {
	return &optionValue{"one of " + strings.Join(words, ", "), func(w string) bool { return slices.Contains(words, w) }}
}

// serverKeywords holds the server options of HAProxy 2.4 to 3.2; nil means that
// one takes no value. `haproxy -c` judges whether the installed version has it.
var serverKeywords = func() map[string]*optionValue {
	const most = 1<<31 - 1
	table := map[string]*optionValue{}
	add := func(value *optionValue, names string) {
		for name := range strings.FieldsSeq(names) {
			table[name] = value
		}
	}
	add(nil, `agent-check allow-0rtt backup check check-reuse-pool check-send-proxy check-ssl check-via-socks4
		disabled enabled force-sslv3 force-tlsv10 force-tlsv11 force-tlsv12 force-tlsv13 no-agent-check no-backup
		no-check-reuse-pool no-check-send-proxy no-check-ssl no-renegotiate no-send-proxy no-send-proxy-v2
		no-send-proxy-v2-ssl no-send-proxy-v2-ssl-cn no-ssl no-ssl-reuse no-sslv3 no-tfo no-tls-tickets no-tlsv10
		no-tlsv11 no-tlsv12 no-tlsv13 non-stick renegotiate send-proxy send-proxy-v2 send-proxy-v2-ssl
		send-proxy-v2-ssl-cn ssl ssl-reuse stick strict-maxconn tfo tls-tickets`)
	add(anyWord, `addr agent-addr agent-send alpn ca-file check-alpn check-pool-conn-name check-proto check-sni
		ciphers ciphersuites client-sigalgs cookie crl-file crt curves guid hash-key init-addr interface
		log-bufsize log-proto namespace npn pool-conn-name proto proxy-v2-options redir resolve-net resolve-opts
		resolve-prefer resolvers set-proxy-v2-tlv-fmt shard sigalgs sni socks4 source ssl-max-ver ssl-min-ver
		usesrc verifyhost ws`)
	add(interval, "inter fastinter downinter agent-inter")
	add(timeWord, "slowstart tcp-ut pool-purge-delay idle-ping")
	add(numberWord(1, 65535), "port agent-port")
	add(numberWord(1, most), "rise fall error-limit id")
	add(numberWord(0, most), "maxconn minconn maxqueue pool-low-conn")
	add(numberWord(-1, most), "max-reuse pool-max-conn")
	add(numberWord(0, 256), "weight")
	add(oneOf("none", "required"), "verify")
	add(oneOf("none", "layer4", "layer7"), "observe")
	add(oneOf("fastinter", "fail-check", "sudden-death", "mark-down"), "on-error")
	add(oneOf("shutdown-sessions"), "on-marked-down")
	add(oneOf("shutdown-backup-sessions"), "on-marked-up")
	add(oneOf("down", "fully-down"), "init-state") // the others serve before a check has passed
	return table
}()

var serverKeywordNames = slices.Sorted(maps.Keys(serverKeywords))

// uncheckedKeywords would leave a server without a check of its own.
var uncheckedKeywords = []string{"no-check", "track"}

// affectsProbe holds the options that change what a check asks, or whom. The
// rest are timers, or concern only traffic.
var affectsProbe = func() map[string]bool {
	pattern := regexp.MustCompile(`^(no-)?(addr|port|check-.*|ssl|ssl-m..-ver|verify|verifyhost|ca-file|crl-file|crt|` +
		`cipher.*|curves|.*sigalgs|alpn|force-.*|tlsv1.|sslv3|send-proxy.*|proto|source|usesrc|interface|namespace|socks4)$`)
	set := map[string]bool{}
	for name := range serverKeywords {
		set[name] = pattern.MatchString(name)
	}
	return set
}()
