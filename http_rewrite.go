package main

import (
	"net/url"
	"os"
	"strings"
)

// findRewrite applies the first rule of http.rewrites that matches urlPath. It returns the rule's target, with query
// appended to the target's own, and the rule's status. The target is empty if no rule matches.
func (rt *router) findRewrite(urlPath, query string) (target string, status int) {
	for _, rule := range rt.site.Rewrites {
		if groups := rule.From.FindStringSubmatch(urlPath); groups != nil {
			return appendQuery(expandTarget(rule, groups), query), rule.Status
		}
	}
	return "", 0
}

// expandTarget replaces the references in rule.To with groups, percent-encoded for the part of the URL that they are in.
func expandTarget(rule rewriteRule, groups []string) string {
	expand := func(template string, escape func(string) string) string {
		return os.Expand(template, func(name string) string {
			if name == "$" {
				return name
			}
			return escape(groups[rule.lookupGroup(name)])
		})
	}
	pathEnd := strings.IndexAny(rule.To+"?", "?#")
	path := expand(rule.To[:pathEnd], escapePath)
	if strings.HasPrefix(path, "//") { // in Location, this would name a host
		path = "/" + strings.TrimLeft(path, "/")
	}
	return path + expand(rule.To[pathEnd:], escapeValue)
}

func escapePath(path string) string { return (&url.URL{Path: path}).EscapedPath() }

// escapeValue encodes text for a query or a fragment. A space becomes %20, because + does not mean a space in a fragment.
func escapeValue(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

// appendQuery adds query to target, after target's own query and before its fragment.
func appendQuery(target, query string) string {
	if query == "" {
		return target
	}
	end := strings.IndexByte(target+"#", '#')
	separator := "?"
	if strings.Contains(target[:end], "?") {
		separator = "&"
	}
	return target[:end] + separator + query + target[end:]
}
