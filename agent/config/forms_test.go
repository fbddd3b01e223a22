package config

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
	"gopkg.in/yaml.v3"
)

func TestFilesAsPeopleSaveThem(t *testing.T) {
	encode := func(e encoding.Encoding) string {
		text, err := e.NewEncoder().String(strings.ReplaceAll(single, "\n", "\r\n"))
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
	var tree any
	if err := yaml.Unmarshal([]byte(edit(t, single, "0123", `"0123"`)), &tree); err != nil {
		t.Fatal(err)
	}
	asJSON, err := json.MarshalIndent(tree, "", "\t")
	if err != nil {
		t.Fatal(err)
	}
	want := load(t, single, Options{}).Nodes
	for name, text := range map[string]string{
		"BOM":               "\uFEFF" + single,
		"CRLF":              strings.ReplaceAll(single, "\n", "\r\n"),
		"CR":                strings.ReplaceAll(single, "\n", "\r"),
		"UTF-16":            encode(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)),
		"UTF-16, no BOM":    encode(unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)),
		"UTF-32":            encode(utf32.UTF32(utf32.LittleEndian, utf32.UseBOM)),
		"Ctrl-Z":            single + "\x1a",
		"Latin-1 comment":   "# Z\xfcrich\n" + single,
		"document marks":    "---\n" + single + "...\n---\n",
		"JSON":              strings.ReplaceAll(string(asJSON), "/", `\/`),
		"quoted values":     edit(t, single, "64998", `"64998"`, "port: 6443", "port: ' 6443 '", "true", `"True"`),
		"Ansible's boolean": edit(t, single, "true", "yes"),
		"one for a list":    edit(t, single, "[192.168.100.240]", "192.168.100.240", "      - name: m0", "        name: m0"),
		"/32":               edit(t, single, "100.240", "100.240/32", "11.10", "11.10/32"),
		"folded text":       edit(t, single, "check inter 1s", ">\n      check\n      inter 1s"),
		"option and all":    edit(t, single, "httpchk", "option httpchk"),
	} {
		if file, err := Parse("f", []byte(text), Options{}); err != nil || !reflect.DeepEqual(file.Nodes, want) || file.Warnings != nil {
			t.Errorf("%s: %+v, %v", name, file, err)
		}
	}
}
