package haproxy

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

// maxWords keeps a line below HAProxy's 64, with room for its keyword.
const maxWords = 56

// splitWords cuts text into words as HAProxy would cut a line: at blanks, with
// quotes and backslashes. What HAProxy would read as a new line, a comment or
// an environment variable is refused.
func splitWords(text string) ([]string, error) {
	text = strings.TrimSpace(text)
	if err := refuseInvisible(text); err != nil {
		return nil, err
	}
	var (
		words  []string
		word   []byte
		inWord bool
		quote  byte
	)
	for i := 0; i < len(text); i++ {
		c := text[i]
		switch {
		case quote == 0 && (c == ' ' || c == '\t'):
			if inWord {
				words, word, inWord = append(words, string(word)), nil, false
			}
			continue
		case quote != 0 && c == quote:
			quote = 0
		case quote == 0 && (c == '"' || c == '\''):
			quote = c
		case quote == 0 && c == '#':
			return nil, errors.New(`HAProxy would drop everything after "#"; remove the comment, or write \#`)
		case quote == '"' && c == '$':
			return nil, errors.New("environment variables are not expanded; write the value, or use single quotes")
		case quote != '\'' && c == '\\':
			escaped, length := unescape(text[i+1:])
			word, i = append(word, escaped), i+length
		default:
			word = append(word, c)
		}
		inWord = true
	}
	if quote != 0 {
		return nil, fmt.Errorf("a %c quote is not closed; close it", quote)
	}
	if inWord {
		words = append(words, string(word))
	}
	return words, refuseCutShort(words)
}

func refuseInvisible(text string) error {
	for _, r := range text {
		switch {
		case r == '\n' || r == '\r':
			return errors.New("holds a line break; write it on one line")
		case r != '\t' && !unicode.IsPrint(r):
			return fmt.Errorf("holds the invisible character %U; retype it", r)
		}
	}
	return nil
}

// refuseCutShort refuses what would make HAProxy stop reading before the end.
func refuseCutShort(words []string) error {
	if len(words) > maxWords {
		return fmt.Errorf("has more than %d words; shorten it", maxWords)
	}
	for _, w := range words {
		if w == "" || strings.Contains(w, "\x00") {
			return errors.New("holds an empty word, at which HAProxy stops reading; remove it")
		}
	}
	return nil
}

// unescape reads what follows a backslash. It returns the byte meant, and how
// much of rest it used.
func unescape(rest string) (byte, int) {
	if rest == "" {
		return '\\', 0
	}
	if i := strings.IndexByte(`rnt #\'"$`, rest[0]); i >= 0 {
		return "\r\n\t #\\'\"$"[i], 1
	}
	if len(rest) >= 3 && rest[0] == 'x' {
		if b, err := strconv.ParseUint(rest[1:3], 16, 8); err == nil {
			return byte(b), 3
		}
	}
	return '\\', 0
}

// joinWords writes words so that HAProxy reads back exactly those, on one line.
func joinWords(words ...string) string {
	var line strings.Builder
	for i, w := range words {
		if i > 0 {
			line.WriteByte(' ')
		}
		for _, c := range []byte(w) {
			switch {
			case c <= ' ' || c > '~':
				fmt.Fprintf(&line, `\x%02x`, c)
			case strings.IndexByte(`#\'"`, c) >= 0:
				line.Write([]byte{'\\', c})
			default:
				line.WriteByte(c)
			}
		}
	}
	return line.String()
}
