package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// A sourceLine is a line number in the configuration file, or 0 for a flag.
type sourceLine int

// A configError aborts the parsing of a configuration. As in text/template, it is raised with panic,
// and recoverConfigError recovers it.
type configError struct {
	line    sourceLine
	message string
}

func (line sourceLine) fail(format string, args ...any) {
	panic(&configError{line, fmt.Sprintf(format, args...)})
}

func recoverConfigError(parse func()) (err *configError) {
	defer func() {
		recovered := recover()
		if err, _ = recovered.(*configError); recovered != nil && err == nil {
			panic(recovered)
		}
	}()
	parse()
	return nil
}

// A tomlValue is a string, an int64, a bool, a []tomlValue or a *tomlTable, with its line number.
// Its parse methods convert it to a key's type, or panic with a configError.
type tomlValue struct {
	sourceLine
	data any
}

func (v tomlValue) requireValue(ok bool, expected string) {
	if ok {
		return
	}
	switch data := v.data.(type) {
	case string:
		v.fail("must be %s, not the string %.80q", expected, data)
	case []tomlValue:
		v.fail("must be %s, not an array", expected)
	case *tomlTable:
		v.fail("must be %s, not a table", expected)
	}
	v.fail("must be %s, not %v", expected, v.data)
}

func (v tomlValue) as[T any](expected string) T {
	data, ok := v.data.(T)
	v.requireValue(ok, expected)
	return data
}

func (v tomlValue) parseInt(minimum, maximum int64) int {
	n, ok := v.data.(int64)
	v.requireValue(ok && minimum <= n && n <= maximum, fmt.Sprintf("an integer from %d to %d", minimum, maximum))
	return int(n)
}

func (v tomlValue) parseSeconds(minimum int64) time.Duration {
	return time.Duration(v.parseInt(minimum, 86400)) * time.Second
}

func (v tomlValue) parseMegabytes(minimum int64) int64 {
	return int64(v.parseInt(minimum, 1<<20)) << 20
}

// parseString rejects control characters, which usually come from a backslash in a path such as "app\new".
func (v tomlValue) parseString() string {
	text := v.as[string]("a string in quotes")
	if text == "" {
		v.fail("must not be empty")
	}
	if strings.ContainsFunc(text, unicode.IsControl) {
		v.fail("%.80q contains a control character; in double quotes, a backslash starts an escape", text)
	}
	return text
}

// intToString converts an integer value to a decimal string, and returns other values unchanged.
func (v tomlValue) intToString() tomlValue {
	if n, ok := v.data.(int64); ok {
		v.data = strconv.FormatInt(n, 10)
	}
	return v
}

func (v tomlValue) parseEnum(choices ...string) string {
	choice, _ := v.data.(string)
	v.requireValue(slices.Contains(choices, choice), `"`+strings.Join(choices, `" or "`)+`"`)
	return choice
}

// forEachItem calls parse for each item of an array, or once for any other value.
func (v tomlValue) forEachItem(parse func(tomlValue)) {
	items, isArray := v.data.([]tomlValue)
	if !isArray {
		items = []tomlValue{v}
	}
	for _, item := range items {
		parse(item)
	}
}

func (v tomlValue) forEachEntry(parse func(string, tomlValue)) {
	table := v.as[*tomlTable]("a table")
	for _, name := range table.keys {
		parse(name, table.values[name])
	}
}
