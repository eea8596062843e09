package main

import (
	"fmt"
	"mime"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// A siteConfig holds the keys that map URLs to files and scripts.
type siteConfig struct {
	Root         string
	SendfileRoot string            // empty: X-Sendfile is passed to the client
	Deny         []string          // path patterns
	Scripts      []string          // path patterns; empty: every script may run
	MIMETypes    map[string]string // by lower-case extension, without the dot
	Rewrites     []rewriteRule
	Headers      []headerRule // by decreasing length of Pattern
}

// A rewriteRule is one entry of http.rewrites.
type rewriteRule struct {
	From   *regexp.Regexp // matches the decoded path
	To     string         // a URL with references to From's groups, in the syntax of os.Expand
	Status int            // of the redirect, or 0 for an internal rewrite
}

// A headerRule adds one response header for the paths that match Pattern.
type headerRule struct{ Pattern, Name, Value string }

// reservedHeaders control framing or the connection, or are generated for each response, so http.headers cannot set them.
const reservedHeaders = "connection content-length content-range date etag keep-alive last-modified proxy-connection " +
	"status te trailer transfer-encoding upgrade x-sendfile"

// parsePathPattern parses a pattern of http.deny, http.scripts or http.headers.
func (v tomlValue) parsePathPattern() string {
	pattern := v.parseString()
	if pattern[0] != '/' || strings.Contains(pattern, "//") || hasDotSegment(pattern) {
		v.fail("%.80q would never match: start with / and omit //, . and .. segments", pattern)
	}
	return pattern
}

func (v tomlValue) parsePathPatterns() (patterns []string) {
	v.forEachItem(func(item tomlValue) { patterns = append(patterns, item.parsePathPattern()) })
	return patterns
}

// hasDotSegment reports whether the absolute path has a . or .. segment.
func hasDotSegment(path string) bool {
	return strings.Contains(path+"/", "/./") || strings.Contains(path+"/", "/../")
}

func (b *configBuilder) parseScripts(v tomlValue) {
	if b.Scripts = v.parsePathPatterns(); b.Scripts == nil {
		v.fail("needs at least one pattern; omit the key to allow every script")
	}
}

func (b *configBuilder) parseMIMEType(name string, v tomlValue) {
	ext := strings.ToLower(name)
	isInvalid := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_-+", r)
	}
	switch {
	case ext == "" || strings.ContainsFunc(ext, isInvalid):
		v.fail("%.80q is not an extension; write the part of one file name after the last dot, without wildcards", name)
	case isPHPExtension(ext):
		v.fail("%.80q files are PHP source, which is never served", name)
	case b.MIMETypes[ext] != "":
		v.fail("%.80q is a duplicate; extensions are case-insensitive", name)
	}
	b.MIMETypes[ext] = v.parseString()
	mediaType, _, err := mime.ParseMediaType(b.MIMETypes[ext])
	v.requireValue(err == nil && strings.Contains(mediaType, "/"), `a MIME type such as "text/plain"`)
}

func isPHPExtension(ext string) bool {
	return strings.HasPrefix(ext, "php") || strings.HasPrefix(ext, "pht") || ext == "phar" || ext == "inc"
}

// parseHeaderRules parses the headers of one pattern in http.headers.
func (b *configBuilder) parseHeaderRules(pattern string, v tomlValue) {
	tomlValue{v.sourceLine, pattern}.parsePathPattern()
	seen := map[string]bool{}
	v.forEachEntry(func(name string, value tomlValue) {
		lowerName := strings.ToLower(name)
		switch {
		case name == "" || strings.Trim(name, bareKeyBytes) != "":
			value.fail("%.80q is not a header name; use letters, digits, - and _", name)
		case slices.Contains(strings.Fields(reservedHeaders), lowerName):
			value.fail("%s cannot be configured, because the server generates or interprets it", name)
		case seen[lowerName]:
			value.fail("%.80q is a duplicate; header names are case-insensitive", name)
		}
		seen[lowerName] = true
		b.Headers = append(b.Headers, headerRule{pattern, name, value.intToString().parseString()})
	})
}

func (b *configBuilder) parseHeaders(v tomlValue) {
	v.forEachEntry(b.parseHeaderRules)
	slices.SortStableFunc(b.Headers, func(x, y headerRule) int { return len(y.Pattern) - len(x.Pattern) })
}

func (b *configBuilder) parseRewriteRule(v tomlValue) {
	var rule rewriteRule
	v.as[*tomlTable](`a table such as { from = '^/old/(.*)', to = "/new/$1" }`)
	v.forEachEntry(func(name string, value tomlValue) {
		switch name {
		case "from":
			pattern := value.parseString()
			if _, err := regexp.Compile(pattern); err != nil {
				value.fail("from: %.200v", err)
			}
			rule.From = regexp.MustCompile("(?s)" + pattern) // a decoded path can contain a newline
		case "to":
			rule.To = value.parseString()
		case "status":
			status, _ := value.data.(int64)
			value.requireValue(slices.Contains([]int64{301, 302, 307, 308}, status), "a status of 301, 302, 307 or 308")
			rule.Status = int(status)
		default:
			value.fail("unknown key %.80q; a rule has from, to and optionally status", name)
		}
	})
	if rule.From == nil || rule.To == "" {
		v.fail("a rule needs both from and to")
	}
	if err := rule.checkTarget(); err != nil {
		v.fail("to = %.80q: %v", rule.To, err)
	}
	b.Rewrites = append(b.Rewrites, rule)
}

// checkTarget returns an error unless To is a valid URL whose scheme and host are constant.
func (rule rewriteRule) checkTarget() (err error) {
	const placeholder = "$" // valid in a path and a query, and detected below in a host
	target := os.Expand(rule.To, func(name string) string {
		if name != "$" && rule.lookupGroup(name) < 0 {
			err = fmt.Errorf("from has no group %.80q; write $1 or ${name} for a group, and $$ for a dollar sign", name)
		}
		return placeholder
	})
	parsed, parseErr := url.Parse(target)
	switch {
	case err != nil:
		return err
	case parseErr != nil || strings.Contains(rule.To, "${}") || strings.Count(rule.To, "${") > strings.Count(rule.To, "}") ||
		strings.ContainsAny(target, ` \`):
		return fmt.Errorf("this is not a valid URL; percent-encode spaces, backslashes and %% signs")
	case rule.Status == 0 && (target[0] != '/' || parsed.Host != "" || strings.Contains(target, "#")):
		return fmt.Errorf("write a path that starts with / and has no fragment, or set status to redirect")
	case target[0] != '/' && (parsed.Scheme != "http" && parsed.Scheme != "https" || parsed.Host == ""):
		return fmt.Errorf("write a path that starts with /, or an http or https URL")
	case strings.Contains(parsed.Host+parsed.User.String(), placeholder):
		return fmt.Errorf("a group cannot be part of the host; write / after the host")
	case strings.HasPrefix(target, "//") || hasDotSegment(parsed.Path):
		return fmt.Errorf("the path must not start with // or have a . or .. segment")
	}
	return nil
}

// lookupGroup returns the index of From's group with that number or name, or -1.
func (rule rewriteRule) lookupGroup(name string) int {
	if index, err := strconv.Atoi(name); err == nil && 0 <= index && index <= rule.From.NumSubexp() {
		return index
	}
	return rule.From.SubexpIndex(name)
}
