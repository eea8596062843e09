package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"
)

// toGoValue converts a parsed value to the types of encoding/json, without line numbers.
func toGoValue(data any) any {
	switch data := data.(type) {
	case *tomlTable:
		table := map[string]any{}
		for _, key := range data.keys {
			table[key] = toGoValue(data.values[key].data)
		}
		return table
	case []tomlValue:
		items := []any{}
		for _, item := range data {
			items = append(items, toGoValue(item.data))
		}
		return items
	case int64:
		return json.Number(fmt.Sprint(data))
	}
	return data
}

func decodeExactJSON(t *testing.T, text []byte, into any) {
	t.Helper()
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(into); err != nil {
		t.Fatal(err)
	}
}

var validTOML = []struct{ text, json string }{
	{"", `{}`},
	{"# only\n\n  # comments", `{}`},
	{"a = 1 # one\nb=true\n\tc\t=\tfalse", `{"a":1,"b":true,"c":false}`},
	{"a = [+1, -0, 1_000, -9223372036854775808]", `{"a":[1,0,1000,-9223372036854775808]}`},
	{`a = "\b\t\n\f\r\"\\\u00e9\U0001F600 # é"`, `{"a":"\b\t\n\f\r\"\\é😀 # é"}`},
	{`a = 'C:\new "x"'`, `{"a":"C:\\new \"x\""}`},
	{`a = ["", '']`, `{"a":["",""]}`},
	{"a = [ # first\n  1,\n\n  [2] # second\n  ,\n]", `{"a":[1,[2]]}`},
	{"a . 'b.c'.\"\" = 1\na.d = 2", `{"a":{"b.c":{"":1},"d":2}}`},
	{"a = {b.c = 1, b.d = {}, e = [\n]}", `{"a":{"b":{"c":1,"d":{}},"e":[]}}`},
	{"[ a . b ]\nc = 1\n[a]\nd = 2", `{"a":{"b":{"c":1},"d":2}}`},
	{"a.b = 1\n[a.c]", `{"a":{"b":1,"c":{}}}`},
	{"\uFEFF[a]\r\nb = [\r\n1,\r\n]\r\n", `{"a":{"b":[1]}}`},
}

func tryParseTOML(text string) (table *tomlTable, err error) {
	if f := recoverConfigError(func() { table = parseTOML(text) }); f != nil {
		err = fmt.Errorf("%d: %s", f.line, f.message)
	}
	return table, err
}

func TestTOMLParsesSubset(t *testing.T) {
	for _, test := range validTOML {
		var expected any
		decodeExactJSON(t, []byte(test.json), &expected)
		if got, err := tryParseTOML(test.text); err != nil {
			t.Errorf("%q: %v", test.text, err)
		} else if !reflect.DeepEqual(toGoValue(got), expected) {
			t.Errorf("%q: got %v, expected %v", test.text, toGoValue(got), expected)
		}
	}
}

var invalidTOML = []struct{ text, expected string }{
	{"a = 1\n\na = 2", `3: "a" is already defined on line 1`},
	{"[a]\n[b]\n[a]", `3: "a" is already defined on line 1`},
	{"a.b = 1\n[a]", `2: "a" is already defined`},
	{"[a.b]\n[a]\nb.c = 1", `3: "b" is already defined`},
	{"a = {}\na.b = 1", `2: "a" is already defined`},
	{"a = {}\n[a.b]", `2: "a" is already defined`},
	{"a = 1\n[a.b]", `2: "a" is already defined`},
	{"a: 1", "1: expected = after the key, found ':'"},
	{"a =\nb = 1", "1: expected a value, found the end of the line"},
	{"a = 1 b = 2", "1: expected the end of the line, found 'b'"},
	{"; note", "1: expected a key, found ';'; a comment starts with #"},
	{"[a", "1: expected ] after the table's name, found the end of the file"},
	{"a = \"b\nc = 1", `1: expected the closing ", found the end of the line`},
	{"a = [\n1\n2]", "3: expected , or ] in the array opened on line 1, found '2'"},
	{"a = {b = 1 c = 2}", "1: expected , or }, found 'c'"},
	{"a = static", "1: static is not an integer, true or false; text needs quotes"},
	{"a = 127.0.0.1:8000", "1: 127.0.0.1:8000 is not an integer"},
	{"a = 1__0", "1: 1__0 is not an integer"},
	{"a = -0x1", "1: -0x1 is not an integer"},
	{"a = 010", "1: the integer 010 has a leading zero"},
	{"a = 1 # \x1b", "1: the control character U+001B"},
	{`a = "\`, "1: this backslash escape is not supported"},
	{`a = "\ud800"`, "1: this backslash escape is not supported"},
	{"\n[[a]]", "2: arrays of tables ([[name]]) are not supported"},
	{`a = """b"""`, "1: multi-line strings are not supported"},
	{"a = '''b'''", "1: multi-line strings are not supported"},
	{"a = 1.5", "1: floats such as 1.5 are not supported"},
	{"a = 1979-05-27T07:32:00Z", "1: dates and times are not supported"},
	{"a = 0o644", "1: hexadecimal, octal and binary integers are not supported"},
	{"a = 9223372036854775808", "1: integers beyond 64 bits are not supported"},
	{"a = {b = 1,}", "1: a line break or a trailing comma inside { } is not supported"},
	{"a = {\nb = 1}", "1: a line break or a trailing comma inside { } is not supported"},
	{"a = " + strings.Repeat("[", 100), "1: values nested more than 16 deep are not supported"},
	{strings.Repeat("a={", 100) + "a=1", "1: values nested more than 16 deep are not supported"},
	{strings.Repeat("a.", 100) + "a = 1", "1: keys of more than 16 parts are not supported"},
}

func TestTOMLErrorsReportLineAndCause(t *testing.T) {
	for _, test := range invalidTOML {
		if _, err := tryParseTOML(test.text); err == nil || !strings.HasPrefix(err.Error(), test.expected) {
			t.Errorf("%q: got %v, expected %s", test.text, err, test.expected)
		}
	}
}

func FuzzTOMLReturnsTableOrOneLineError(f *testing.F) {
	for _, test := range validTOML {
		f.Add(test.text)
	}
	for _, test := range invalidTOML {
		f.Add(test.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var table *tomlTable
		err := recoverConfigError(func() { table = parseTOML(text) })
		if err == nil && table != nil {
			return
		}
		if err == nil || err.line < 1 || int(err.line) > strings.Count(text, "\n")+1 || strings.ContainsAny(err.message, "\r\n") {
			t.Fatalf("%q: %v", text, err)
		}
	})
}

// A tomlGenerator generates random documents from few names, so that table definitions often conflict.
type tomlGenerator struct{ *rand.Rand }

func (w tomlGenerator) pick(choices ...string) string { return choices[w.IntN(len(choices))] }

func (w tomlGenerator) join(maxParts int, separator string, part func() string) string {
	parts := make([]string, 1+w.IntN(maxParts))
	for i := range parts {
		parts[i] = part()
	}
	return strings.Join(parts, separator)
}

func (w tomlGenerator) generateKey() string {
	return w.join(3, w.pick(".", " . "), func() string { return w.pick("a", "a", "b", "b", `"a"`, "'b'", `"\u0061"`, `""`, "1", "c-_") })
}

func (w tomlGenerator) generatePair() string {
	return w.generateKey() + w.pick("=", " = ", "\t=") + w.generateValue()
}

func (w tomlGenerator) generateValue() string {
	switch w.IntN(20) {
	case 0, 1:
		return w.pick("[", "[\n") + w.join(3, w.pick(",", " , ", ", # c\n"), w.generateValue) + w.pick("]", ",]", "\r\n]")
	case 2, 3:
		return "{" + w.join(3, ", ", w.generatePair) + w.pick("}", " }")
	case 4:
		return w.pick("1.5", "1_0.0e+1_0", "1e999", "-inf", "+nan", "0xfF", "0o7", "0b1", "1979-05-27", "07:32:00.5",
			"1979-05-27 07:32:00-07:00", `"""a"""`, "'''\na'''", "9223372036854775808", "-9223372036854775809")
	}
	return w.pick("0", "-0", "+12", "1_000", "9223372036854775807", "true", "false", "[]", "{}",
		`""`, "''", `"a # b"`, `'a\b"'`, `"\t\"\\\u00e9\U0001F600'"`, "'é\t'")
}

func (w tomlGenerator) generateDocument() string {
	text := w.join(6, w.pick("\n", "\r\n", " # é\n\n"), func() string {
		return w.pick(w.generatePair(), w.generatePair(), "["+w.generateKey()+"]")
	})
	for range max(0, w.IntN(5)-2) {
		offset := w.IntN(len(text) + 1)
		const marks = "\"'\\[]{}.,=#_-+ \t\r\n019exuU:\x00\x7f"
		text = text[:offset] + w.pick("", string(marks[w.IntN(len(marks))])) + text[min(offset+w.IntN(2), len(text)):]
	}
	return text
}

const tomllibScript = `
import json, sys, tomllib

def read(text: str) -> dict | None:
    try:
        # The round trip turns dates, inf and nan into text, which JSON can carry.
        return json.loads(json.dumps(tomllib.loads(text), default=str), parse_constant=str)
    except tomllib.TOMLDecodeError:
        return None

json.dump([read(text) for text in json.load(sys.stdin.buffer)], sys.stdout)
`

func TestTOMLMatchesTomllibOrReportsUnsupported(t *testing.T) {
	generator := tomlGenerator{rand.New(rand.NewPCG(1, 2))}
	var texts []string
	for len(texts) < 30000 {
		if text := generator.generateDocument(); utf8.ValidString(text) {
			texts = append(texts, text)
		}
	}
	input, _ := json.Marshal(texts)
	python := exec.Command("python3", "-c", tomllibScript)
	python.Stdin, python.Stderr = bytes.NewReader(input), t.Output()
	output, err := python.Output()
	if err != nil {
		t.Fatalf("python3 with tomllib (3.11 or later): %v", err)
	}
	var reference []any
	decodeExactJSON(t, output, &reference)

	var same, unsupported, invalid int
	for i, text := range texts {
		switch actual, err := tryParseTOML(text); {
		case err == nil && reflect.DeepEqual(toGoValue(actual), reference[i]):
			same++
		case err == nil:
			t.Fatalf("%q: we read %v, tomllib %v", text, toGoValue(actual), reference[i])
		case reference[i] == nil:
			invalid++
		case strings.Contains(err.Error(), "not supported"):
			unsupported++
		default:
			t.Fatalf("%q is valid, but: %v", text, err)
		}
	}
	t.Logf("%d read the same, %d rejected as unsupported, %d rejected by both", same, unsupported, invalid)
	if min(same, unsupported, invalid) < 500 {
		t.Error("one of the three outcomes has fewer than 500 documents")
	}
}
