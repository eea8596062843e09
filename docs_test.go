package main

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const longFlag = `(--[a-z][a-z-]*)`

// readManual returns a page, with a man page's flags spelt as they are typed.
func readManual(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return strings.NewReplacer("Fl -", "--", "| -help", "--help").Replace(string(text))
}

// findMatches returns the first group of each match.
func findMatches(text, pattern string) (found []string) {
	for _, match := range regexp.MustCompile("(?m)"+pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

func expectSameNames(t *testing.T, source string, documented, actual []string) {
	t.Helper()
	for _, name := range actual {
		if !slices.Contains(documented, name) {
			t.Errorf("%s lacks %s", source, name)
		}
	}
	for _, name := range documented {
		if !slices.Contains(actual, name) {
			t.Errorf("%s has %s, which does not exist", source, name)
		}
	}
}

func TestDocsListEveryKey(t *testing.T) {
	keys := slices.Collect(maps.Keys(newKeyParsers()))
	for path, entry := range map[string]string{
		"packaging/man/rapira.toml.5": `^\.It Ic (\S+)`,
		"docs/configuration.md":       "^\\| `([a-z]+\\.[a-z_]+)` \\|",
	} {
		expectSameNames(t, path, findMatches(readManual(t, path), entry), keys)
	}
}

func TestDocsListEveryFlagAndCommand(t *testing.T) {
	flags, commands := []string{}, []string{}
	for _, name := range commandNames {
		if name == "help" || name == "version" {
			flags = append(flags, "--"+name)
		} else {
			flags, commands = append(flags, commandFlags(name)...), append(commands, name)
		}
	}
	man, reference := readManual(t, "packaging/man/rapira.1"), readManual(t, "docs/configuration.md")
	expectSameNames(t, "--help", findMatches(usage, longFlag), flags)
	expectSameNames(t, "--help", findMatches(usage, `^  rapira \[?([a-z]+)`), commands)
	expectSameNames(t, "rapira.1", findMatches(man, `^\.It `+longFlag), flags)
	expectSameNames(t, "rapira.1", findMatches(man, `^\.It Cm (\w+)`), commands)
	expectSameNames(t, "configuration.md", findMatches(strings.Join(findMatches(reference, `^(\|.*)`), "\n"), longFlag), flags)
	expectSameNames(t, "configuration.md", findMatches(reference, "^\\| `rapira \\[?([a-z]+)"), commands)
}

func TestDocsListFlagsPerCommand(t *testing.T) {
	man, reference := readManual(t, "packaging/man/rapira.1"), readManual(t, "docs/configuration.md")
	for _, name := range []string{"serve", "work", "status", "reload", "restart"} {
		for source, entry := range map[string][]string{
			"rapira.1":         findMatches(man, `(?s)^\.Cm `+name+`\n(\.(?:Op |--).*?)^\.Nm`),
			"configuration.md": findMatches(reference, "^\\| `rapira "+name+"(.*)"),
		} {
			expectSameNames(t, name+" in "+source, findMatches(strings.Join(entry, "\n"), longFlag), commandFlags(name))
		}
	}
}

func TestManPageDefaultsMatchCode(t *testing.T) {
	man := strings.ReplaceAll(readManual(t, "packaging/man/rapira.toml.5"), `\(dq`, `"`)
	path := t.TempDir() + "/rapira.toml"
	defaults := strings.ReplaceAll(strings.Join(findMatches(man, `^\.It Ic (\S+ No = .*)`), "\n"), " No ", " ")
	if err := os.WriteFile(path, []byte(defaults), 0o644); err != nil {
		t.Fatal(err)
	}
	documented := newConfigBuilder()
	if err := documented.readFile(path, ""); err != nil || defaults == "" {
		t.Fatalf("the defaults %q: %v", defaults, err)
	}
	if got, expected := fmt.Sprintf("%+v", documented.config), fmt.Sprintf("%+v", newConfigBuilder().config); got != expected {
		t.Errorf("rapira.toml.5 gives\n%s\nand the defaults are\n%s", got, expected)
	}
}

func TestDocsListEveryExitStatus(t *testing.T) {
	statuses := strings.Fields(fmt.Sprint(0, 1, exitUsage, exitBoot, exitConfig))
	expectSameNames(t, "--help", findMatches(usage, `^  (\d+) `), statuses)
	expectSameNames(t, "rapira.1", findMatches(readManual(t, "packaging/man/rapira.1"), `^\.It (\d+)$`), statuses)
	expectSameNames(t, "configuration.md", findMatches(readManual(t, "docs/configuration.md"), `^\| (\d+) \|`), statuses)
}

func TestDocsListEveryServedExtension(t *testing.T) {
	table := findMatches(readManual(t, "docs/sites.md"), `^\| Kind \| Extensions \|\n((?:\|.*\n)+)`)
	cells := findMatches(strings.Join(table, ""), `\| ([a-z0-9 ]+) \|$`)
	expectSameNames(t, "sites.md", strings.Fields(strings.Join(cells, " ")), slices.Collect(maps.Keys(defaultMIMETypes)))
}
