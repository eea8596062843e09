package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	maxTOMLSize  = 1 << 20
	maxTOMLDepth = 16 // of arrays and inline tables, and of the parts of one key

	bareKeyBytes = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
)

type tomlTable struct {
	keys   []string // in the file's order
	values map[string]tomlValue
	origin tableOrigin
}

// A tableOrigin records how a table was defined, which determines how it may be extended.
type tableOrigin int

const (
	impliedTable tableOrigin = iota // the a of [a.b], which can still be defined once
	headerTable                     // [a]
	dottedTable                     // the a of a.b = 1
	inlineTable                     // a = {}, which cannot be extended
)

func newTOMLTable(origin tableOrigin) *tomlTable {
	return &tomlTable{values: map[string]tomlValue{}, origin: origin}
}

// A tomlParser parses its input in one pass, and stops at the first error.
type tomlParser struct {
	rest string
	sourceLine
}

// parseTOML parses a subset of TOML 1.0. Errors for valid TOML outside the subset contain "not supported".
func parseTOML(text string) *tomlTable {
	text = strings.ReplaceAll(strings.TrimPrefix(text, "\uFEFF"), "\r\n", "\n")
	for i, line := range strings.Split(text, "\n") {
		checkTOMLCharacters(sourceLine(i+1), line)
	}
	p := &tomlParser{text, 1}
	root := newTOMLTable(headerTable)
	section := root
	for p.skipLines(); p.rest != ""; p.skipLines() {
		if p.consumeToken("[") {
			section = p.parseTableHeader(root)
		} else {
			p.parseKeyValue(section, 0)
		}
		p.requireSyntax(p.atLineEnd(), "the end of the line")
	}
	return root
}

// checkTOMLCharacters rejects the characters that TOML forbids everywhere, including strings and comments.
func checkTOMLCharacters(lineNumber sourceLine, line string) {
	if !utf8.ValidString(line) || strings.Contains(line, "\x00") {
		lineNumber.fail("this is not UTF-8 text; save the file as UTF-8")
	}
	for _, r := range line {
		if r == '\r' {
			lineNumber.fail("a carriage return is not followed by a line feed; save the file with LF or CRLF line endings")
		}
		if r < ' ' && r != '\t' || r == 0x7f {
			lineNumber.fail("the control character %U is not allowed", r)
		}
	}
}

// requireSyntax fails unless ok, naming the expected token and the character found. It explains typographic spaces and quotes.
func (p *tomlParser) requireSyntax(ok bool, expected string) {
	if ok {
		return
	}
	r, _ := utf8.DecodeRuneInString(p.rest)
	found := strconv.QuoteRune(r)
	switch {
	case p.rest == "":
		found = "the end of the file"
	case r == '\n':
		found = "the end of the line"
	case r > unicode.MaxASCII && unicode.IsSpace(r):
		found = fmt.Sprintf("a no-break or other special space (%U); type a plain space", r)
	case r > unicode.MaxASCII && unicode.Is(unicode.Quotation_Mark, r):
		found = fmt.Sprintf("the curly quote %c; type a straight one", r)
	case r == ';':
		found += "; a comment starts with #"
	}
	p.fail("expected %s, found %s", expected, found)
}

// peekToken skips whitespace and reports whether token is next.
func (p *tomlParser) peekToken(token string) bool {
	p.rest = strings.TrimLeft(p.rest, " \t")
	return strings.HasPrefix(p.rest, token)
}

// consumeToken consumes token if it comes next on this line.
func (p *tomlParser) consumeToken(token string) bool {
	found := p.peekToken(token)
	p.rest = strings.TrimPrefix(p.rest, token)
	return found
}

// consumeWhile consumes and returns the longest prefix that consists of bytes in set.
func (p *tomlParser) consumeWhile(set string) string {
	start := p.rest
	p.rest = strings.TrimLeft(start, set)
	return start[:len(start)-len(p.rest)]
}

// atLineEnd skips whitespace and a comment, and reports whether the line ends there.
func (p *tomlParser) atLineEnd() bool {
	if p.consumeToken("#") {
		comment, _, _ := strings.Cut(p.rest, "\n")
		p.rest = p.rest[len(comment):]
	}
	return p.rest == "" || p.rest[0] == '\n'
}

func (p *tomlParser) skipLines() {
	for p.atLineEnd() && p.consumeToken("\n") {
		p.sourceLine++
	}
}

// parseTableHeader parses [a.b] after its opening bracket, and returns that table.
func (p *tomlParser) parseTableHeader(root *tomlTable) *tomlTable {
	if strings.HasPrefix(p.rest, "[") {
		p.fail("arrays of tables ([[name]]) are not supported; write name = [{ key = value }, { key = value }]")
	}
	parent, name := p.parseKey(root, impliedTable)
	p.requireSyntax(p.consumeToken("]"), "] after the table's name")
	return p.getOrCreateTable(parent, name, headerTable)
}

// parseKeyValue parses key = value into table.
func (p *tomlParser) parseKeyValue(table *tomlTable, depth int) {
	parent, name := p.parseKey(table, dottedTable)
	p.requireSyntax(p.consumeToken("="), "= after the key")
	parent.add(name, p.parseValue(depth))
}

func (t *tomlTable) add(name string, value tomlValue) {
	if first, exists := t.values[name]; exists {
		value.fail("%.80q is already defined on line %d", name, first.sourceLine)
	}
	t.keys = append(t.keys, name)
	t.values[name] = value
}

// parseKey parses a.b.c, and returns the table a.b and the name c.
func (p *tomlParser) parseKey(table *tomlTable, origin tableOrigin) (*tomlTable, string) {
	name := p.parseKeyPart()
	for parts := 1; p.consumeToken("."); parts++ {
		if table = p.getOrCreateTable(table, name, origin); parts == maxTOMLDepth {
			p.fail("keys of more than %d parts are not supported", maxTOMLDepth)
		}
		name = p.parseKeyPart()
	}
	return table, name
}

func (p *tomlParser) parseKeyPart() string {
	if p.atQuote() {
		return p.parseString()
	}
	name := p.consumeWhile(bareKeyBytes)
	p.requireSyntax(name != "", "a key")
	return name
}

// getOrCreateTable returns the table called name in parent, creating it if necessary. TOML defines a table
// only once: by one header, by the dotted keys of one section, or inline.
func (p *tomlParser) getOrCreateTable(parent *tomlTable, name string, origin tableOrigin) *tomlTable {
	table, exists := parent.values[name].data.(*tomlTable)
	switch {
	case exists && table.origin == impliedTable:
		table.origin = origin
	case exists && origin == impliedTable && table.origin != inlineTable:
	case exists && origin == dottedTable && table.origin == dottedTable:
	default:
		table = newTOMLTable(origin)
		parent.add(name, tomlValue{p.sourceLine, table})
	}
	return table
}

func (p *tomlParser) parseValue(depth int) tomlValue {
	value := tomlValue{sourceLine: p.sourceLine}
	switch {
	case depth > maxTOMLDepth:
		p.fail("values nested more than %d deep are not supported", maxTOMLDepth)
	case p.peekToken(`"""`) || p.peekToken("'''"):
		p.fail("multi-line strings are not supported")
	case p.atQuote():
		value.data = p.parseString()
	case p.consumeToken("["):
		value.data = p.parseArray(depth + 1)
	case p.consumeToken("{"):
		value.data = p.parseInlineTable(depth + 1)
	default:
		value.data = p.parseScalar()
	}
	return value
}

func (p *tomlParser) parseArray(depth int) (items []tomlValue) {
	separator := fmt.Sprintf(", or ] in the array opened on line %d", p.sourceLine)
	for p.skipLines(); !p.consumeToken("]"); p.skipLines() {
		items = append(items, p.parseValue(depth))
		p.skipLines()
		p.requireSyntax(p.consumeToken(",") || p.peekToken("]"), separator)
	}
	return items
}

func (p *tomlParser) parseInlineTable(depth int) *tomlTable {
	table := newTOMLTable(inlineTable)
	for !p.consumeToken("}") {
		p.requireSyntax(len(table.keys) == 0 || p.atLineEnd() || p.consumeToken(","), ", or }")
		if p.atLineEnd() || p.peekToken("}") {
			p.fail("a line break or a trailing comma inside { } is not supported; use a [table]")
		}
		p.parseKeyValue(table, depth)
	}
	return table
}

// parseScalar parses an unquoted value: a boolean or a decimal integer.
func (p *tomlParser) parseScalar() any {
	word := p.consumeWhile(bareKeyBytes + "+.:/")
	p.requireSyntax(word != "", "a value")
	unsigned := strings.TrimLeft(word, "+-")
	isDigits := strings.Trim(unsigned, "0123456789_") == ""
	integer, integerErr := strconv.ParseInt(word, 0, 64) // without a prefix, Go's rule for underscores is TOML's
	_, floatErr := strconv.ParseFloat(unsigned, 64)
	switch {
	case word == "true" || word == "false":
		return word == "true"
	case strings.HasPrefix(word, "0x") || strings.HasPrefix(word, "0o") || strings.HasPrefix(word, "0b"):
		p.fail("hexadecimal, octal and binary integers are not supported")
	case isDigits && len(unsigned) > 1 && unsigned[0] == '0':
		p.fail("the integer %.80s has a leading zero", word)
	case isDigits && integerErr == nil:
	case isDigits && len(unsigned) > 18:
		p.fail("integers beyond 64 bits are not supported")
	case !errors.Is(floatErr, strconv.ErrSyntax):
		p.fail("floats such as %.80s are not supported; write an integer", word)
	case len(word) > 4 && (word[4] == '-' || word[2] == ':') && strings.Trim(word, "0123456789-+:.TtZz") == "":
		p.fail("dates and times are not supported")
	default:
		p.fail("%.80s is not an integer, true or false; text needs quotes", word)
	}
	return integer
}

func (p *tomlParser) atQuote() bool { return p.peekToken(`"`) || p.peekToken("'") }

// parseString parses a "basic" or a 'literal' string.
func (p *tomlParser) parseString() string {
	quote := p.rest[0]
	var text strings.Builder
	for p.rest = p.rest[1:]; p.rest != "" && p.rest[0] != '\n' && p.rest[0] != quote; {
		if p.rest[0] != '\\' || quote == '\'' {
			text.WriteByte(p.rest[0])
			p.rest = p.rest[1:]
			continue
		}
		// TOML's escape sequences are a subset of Go's.
		r, _, rest, err := strconv.UnquoteChar(p.rest, quote)
		if err != nil || !strings.Contains(`btnfr"\uU`, p.rest[1:2]) {
			p.fail(`this backslash escape is not supported; write \\ for a backslash, and / in a path`)
		}
		text.WriteRune(r)
		p.rest = rest
	}
	p.requireSyntax(p.consumeToken(string(quote)), "the closing "+string(quote))
	return text.String()
}
