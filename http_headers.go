package main

import (
	"strconv"
	"strings"
)

// appendRuleHeaders appends to the header lines in out those of http.headers that match either path of to.
// A header that out already has is skipped, so a script's own wins, and then the longest pattern.
func appendRuleHeaders(out []byte, rules []headerRule, to routePaths, status int) []byte {
	for _, rule := range rules {
		if !matchesPrefix(rule.Pattern, to.requestPath) && (to.targetPath == to.requestPath || !matchesPrefix(rule.Pattern, to.targetPath)) {
			continue
		}
		// A cache must not keep the 404 for a missing asset as long as it would keep the asset.
		isCachedError := status >= statusBadRequest && (equalFold(rule.Name, "Cache-Control") || equalFold(rule.Name, "Expires"))
		if !isCachedError && !hasHeader(unsafeString(out), rule.Name) {
			out = appendHeader(out, rule.Name, rule.Value)
		}
	}
	return out
}

// appendFileHeaders evaluates r's conditions and range, and appends the status line and the headers that describe file.
// The header lines in extra are included, and replace the generated ETag, Last-Modified and Content-Type.
func appendFileHeaders(out []byte, r *request, file staticFile, extra string) ([]byte, fileRange) {
	etag, hasOwnETag := findHeader(extra, "ETag")
	if !hasOwnETag {
		etag = unsafeString(appendETag(make([]byte, 0, 48), file))
	}
	ownDate, hasOwnDate := findHeader(extra, "Last-Modified")
	if date, ok := parseDate(ownDate); ok {
		file.modified = date
	}
	selected := fileRange{status: statusOK, length: file.size}
	if r.isRead() {
		selected = evaluatePreconditions(r, etag, file.modified, file.size)
	}
	out = appendStatusLine(out, selected.status, "")
	if selected.contentRange != "" {
		out = appendHeader(out, "Content-Range", selected.contentRange)
	}
	if selected.status >= statusBadRequest {
		return appendContentLength(out, 0), selected
	}

	out = append(out, extra...)
	if !hasOwnETag {
		out = appendHeader(out, "ETag", etag)
	}
	if !hasOwnDate {
		out = append(file.modified.AppendFormat(append(out, "Last-Modified: "...), httpDateLayout), "\r\n"...)
	}
	if file.hasVariants {
		out = appendHeader(out, "Vary", "Accept-Encoding")
	}
	if selected.status == statusNotModified {
		return out, selected
	}
	for _, h := range [...]header{{"Content-Type", file.mimeType}, {"Content-Encoding", file.encoding}, {"Accept-Ranges", "bytes"}} {
		if h.value != "" && !hasHeader(extra, h.name) {
			out = appendHeader(out, h.name, h.value)
		}
	}
	return appendContentLength(out, selected.length), selected
}

// appendETag appends an entity tag that changes with the file's mtime, size and encoding.
func appendETag(out []byte, file staticFile) []byte {
	out = strconv.AppendInt(append(out, '"'), file.modified.UnixNano(), 16)
	out = strconv.AppendInt(append(out, '-'), file.size, 16)
	return append(append(out, file.encoding...), '"')
}

func hasHeader(lines, name string) bool {
	_, found := findHeader(lines, name)
	return found
}

// removeHeaders returns a copy of lines without the headers in the comma-separated list of names.
func removeHeaders(lines []byte, names string) (out []byte) {
	for line := range strings.Lines(unsafeString(lines)) {
		if name, _, _ := strings.Cut(line, ":"); !hasToken(names, name) {
			out = append(out, line...)
		}
	}
	return out
}

// findHeader returns the value of the first header called name in lines.
func findHeader(lines, name string) (value string, found bool) {
	for line := range strings.Lines(lines) {
		if len(line) > len(name) && line[len(name)] == ':' && equalFold(line[:len(name)], name) {
			return strings.Trim(line[len(name)+1:], " \t\r\n"), true
		}
	}
	return "", false
}
