package haproxy

import (
	"encoding"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func parse[T any, P interface {
	*T
	encoding.TextUnmarshaler
}](t *testing.T, text string) (value T) {
	t.Helper()
	if err := P(&value).UnmarshalText([]byte(text)); err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	return value
}

func TestMistakesAreNamed(t *testing.T) {
	for _, tc := range []struct {
		into       encoding.TextUnmarshaler
		text, want string
	}{
		{new(ServerOptions), "chekc inter 1s", `unknown server option "chekc"; did you mean "check"?`},
		{new(ServerOptions), "check inter", `"inter" has no value`},
		{new(ServerOptions), "inter fall 2", `"inter" has no value`},
		{new(ServerOptions), "inter 1x fall two", "\"inter\" cannot be \"1x\"; give it a time above zero, such as 1s or 500ms\nserver option \"fall\" cannot be \"two\""},
		{new(ServerOptions), "check\n  server x 10.0.0.1:1", "line break"},
		{new(ServerOptions), "check # inter 1s", "would drop everything"},
		{new(ServerOptions), `check "" backup`, "empty word"},
		{new(ServerOptions), `verifyhost "$HOME"`, "environment variables"},
		{new(ServerOptions), "verifyhost 'a", "not closed"},
		{new(ServerOptions), "check\u00a0backup", "U+00A0"},
		{new(ServerOptions), "no-check", "without their own check"},
		{new(ServerOptions), "init-state up", "one of down"},
		{new(Probe), "httpchek GET /", `did you mean "httpchk"?`},
		{new(Probe), "httpchk GET readyz", "not a path"},
		{new(Probe), "httpchk /readyz HTTP/1.0", "not an HTTP method"},
		{new(Probe), "httpchk GET / HTTP/1.0 extra", `"extra" follows`},
		{new(Probe), `httpchk GET /\r\nstats\ enable`, "not a path"},
		{new(Probe), `httpchk GET / HTTP/1.1\r\n\r\nbody`, "only headers"},
		{new(Probe), "allbackups", "unknown health check"},
		{new(Balance), "round-robin", `did you mean "roundrobin"?`},
		{new(Balance), "uri", "layer 4"},
		{new(Balance), "source please", `ignore "please"`},
	} {
		if err := tc.into.UnmarshalText([]byte(tc.text)); err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%q: got %v, want %q", tc.text, err, tc.want)
		}
	}
}

func TestWordsSurviveQuoting(t *testing.T) {
	word := rapid.StringN(1, 8, -1).Filter(func(s string) bool { return !strings.Contains(s, "\x00") })
	rapid.Check(t, func(t *rapid.T) {
		words := rapid.SliceOfN(word, 1, 5).Draw(t, "words")
		line := joinWords(words...)
		if got, err := splitWords(line); err != nil || !slices.Equal(got, words) || strings.ContainsAny(line, "\r\n") {
			t.Fatalf("%q read back as %q, %v", line, got, err)
		}
	})
}

// HAProxy lists its keywords from 2.6 on; an older one is checked by its successors.
func TestTableKnowsTheInstalledHAProxy(t *testing.T) {
	binary := installed(t)
	out, _ := exec.Command(binary.Path, "-dKcfg", "-q", "-c", "-f", "/dev/null").CombinedOutput()
	listed := 0
	for line := range strings.Lines(string(out)) {
		fields := strings.Fields(line)
		if len(fields) < 4 || fields[0] != "server" || slices.Contains(uncheckedKeywords, fields[3]) {
			continue
		}
		listed++
		value, known := serverKeywords[fields[3]]
		// HAProxy lists these two as taking no value, and reads one.
		takesValue := len(fields) > 4 || fields[3] == "usesrc" || fields[3] == "set-proxy-v2-tlv-fmt"
		if !known || (value != nil) != takesValue {
			t.Errorf("HAProxy has %q, and the table differs", fields[3:])
		}
	}
	if listed < 50 && binary.Version >= "2.6" {
		t.Errorf("HAProxy listed only %d options:\n%s", listed, out)
	}
}

func FuzzServerOptions(f *testing.F) {
	for _, seed := range []string{"check inter 1s", `agent-send "a b\n" sni 'str($x)'`, "check inter", `verifyhost a\x20b\`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var first, second ServerOptions
		if first.UnmarshalText([]byte(text)) != nil {
			return
		}
		line := first.String()
		if err := second.UnmarshalText([]byte(line)); err != nil || !slices.Equal(first.list, second.list) || strings.ContainsAny(line, "\r\n") {
			t.Fatalf("%q became %q: %v", text, line, err)
		}
	})
}
