package yamlin

import (
	"bytes"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	utf16 "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// ToUTF8 undoes what editors do to a file: wide encodings, byte order marks,
// foreign line ends, and a trailing Ctrl-Z or NUL padding.
func ToUTF8(data []byte) ([]byte, []Finding) {
	if wide := wideEncoding(data); wide != nil {
		decoded, err := wide.NewDecoder().Bytes(data)
		if err != nil {
			return nil, []Finding{errorAt(Place{1, 1}, "the file's encoding is damaged; save it as UTF-8")}
		}
		data = decoded
	}
	data = bytes.TrimLeft(data, "\uFEFF")
	data = bytes.TrimRight(data, "\x00\x1a")
	if bytes.IndexByte(data, '\r') >= 0 {
		data = bytes.ReplaceAll(bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	}
	if !utf8.Valid(data) {
		data = dropLegacyComments(data)
	}
	return data, unreadable(data)
}

func wideEncoding(data []byte) encoding.Encoding {
	if len(data) < 4 {
		return nil
	}
	switch zeros := [4]bool{data[0] == 0, data[1] == 0, data[2] == 0, data[3] == 0}; {
	case zeros[2] && zeros[3] && !zeros[0]:
		return utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)
	case zeros[0] && zeros[1] && !zeros[3]:
		return utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}), zeros[1] && zeros[3]:
		return utf16.UTF16(utf16.LittleEndian, utf16.IgnoreBOM)
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}), zeros[0] && zeros[2]:
		return utf16.UTF16(utf16.BigEndian, utf16.IgnoreBOM)
	}
	return nil
}

// dropLegacyComments blanks bytes of a legacy code page where they cannot
// matter: in comments that no quote on the line could be part of.
func dropLegacyComments(data []byte) []byte {
	var out []byte
	for line := range bytes.Lines(data) {
		before, comment, found := bytes.Cut(line, []byte("#"))
		standsAlone := len(before) == 0 || bytes.HasSuffix(before, []byte(" "))
		if found && standsAlone && bytes.Count(before, []byte(`"`))%2 == 0 && bytes.Count(before, []byte(`'`))%2 == 0 {
			line = append(append(bytes.Clone(before), '#'), bytes.ToValidUTF8(comment, []byte("?"))...)
		}
		out = append(out, line...)
	}
	return out
}

// unreadable finds the first character that the parser would refuse without saying where.
func unreadable(data []byte) []Finding {
	at := Place{1, 1}
	for len(data) > 0 {
		r, size := utf8.DecodeRune(data)
		switch {
		case r == utf8.RuneError && size == 1:
			return []Finding{errorAt(at, "this is not UTF-8 text; save the file as UTF-8")}
		case r == '\n':
			at = Place{at.Line + 1, 0}
		case r != '\t' && unicode.IsControl(r):
			return []Finding{errorAt(at, "the control character %U is not allowed; remove it", r)}
		}
		at.Column++
		data = data[size:]
	}
	return nil
}
