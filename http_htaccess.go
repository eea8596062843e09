package main

import (
	"bufio"
	"bytes"
	"io"
	"os"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/sys/unix"
)

// An htaccessVerdict is all that is interpreted of an .htaccess file.
type htaccessVerdict int

const (
	htaccessInherits htaccessVerdict = iota // it neither grants nor denies all, so the parent directory decides
	htaccessDenies                          // it denies all access unconditionally, and grants nothing
	htaccessGrants                          // it grants some access, under conditions that are not evaluated
)

func readHtaccess(path string) (htaccessVerdict, error) {
	if statFileType(path) != unix.S_IFREG {
		return htaccessInherits, nil
	}
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	return parseHtaccess(file)
}

// parseHtaccess recognizes the access directives of Apache 2.2 (Order, Allow, Deny) and 2.4 (Require).
// "Order Allow,Deny" denies every request that no Allow directive matches.
func parseHtaccess(file io.Reader) (htaccessVerdict, error) {
	verdict := htaccessInherits
	conditionDepth := 0 // the number of open sections from the outermost conditional one
	lines := bufio.NewScanner(file)
	lines.Split(scanAnyLine)
	for lines.Scan() {
		words := strings.FieldsFunc(strings.ToLower(lines.Text()), func(r rune) bool {
			return unicode.IsSpace(r) || strings.ContainsRune("\"'>\uFEFF", r)
		})
		if len(words) == 0 {
			continue
		}
		directive := strings.Join(words[:min(len(words), 3)], " ")
		switch {
		case strings.HasPrefix(directive, "</"):
			conditionDepth = max(conditionDepth-1, 0)
		case directive[0] == '<' && (conditionDepth > 0 || !isUnconditionalSection(words)):
			conditionDepth++
		case directive == "require all denied" || directive == "deny from all" || directive == "order allow,deny":
			if conditionDepth == 0 {
				verdict = htaccessDenies
			}
		case directive == "allow from none" && len(words) == 3: // an idiom that grants nothing: no client has that host name
		case words[0] == "allow" || words[0] == "require" && !strings.HasPrefix(directive, "require not "):
			return htaccessGrants, nil
		}
	}
	return verdict, lines.Err()
}

// scanAnyLine is bufio.ScanLines, but also ends a line at a carriage return.
func scanAnyLine(data []byte, atEOF bool) (advance int, line []byte, err error) {
	if end := bytes.IndexAny(data, "\r\n"); end >= 0 {
		return end + 1, data[:end], nil
	}
	return bufio.ScanLines(data, atEOF)
}

// isUnconditionalSection reports whether the section that words open applies to every request,
// or only selects between the syntaxes of Apache 2.2 and 2.4.
func isUnconditionalSection(words []string) bool {
	argument := words[len(words)-1]
	switch words[0] {
	case "<ifversion", "<requireall", "<requireany":
		return true
	case "<ifmodule":
		return strings.Contains(argument, "authz") || strings.Contains(argument, "access") || strings.Contains(argument, "version")
	case "<files", "<filesmatch":
		if words[0] == "<files" && !slices.Contains(words, "~") { // a wildcard pattern, in which .* matches only dotfiles
			return argument == "*" || argument == "*.*"
		}
		return argument == "." || slices.Contains([]string{"*", ".*", ".+", "(.*)"}, strings.Trim(argument, "^$"))
	}
	return false
}
