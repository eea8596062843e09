package main

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

const httpDateLayout = "Mon, 02 Jan 2006 15:04:05 GMT"

// A fileRange is the status and the part of a file that a request's preconditions and Range header select.
type fileRange struct {
	status         int
	offset, length int64
	contentRange   string
}

// evaluatePreconditions evaluates the conditional headers in the order of RFC 9110, 13.2.2, and then Range.
func evaluatePreconditions(r *request, etag string, modified time.Time, size int64) fileRange {
	modified = modified.Truncate(time.Second)
	match, noneMatch := r.getHeaderList("IF-MATCH"), r.getHeaderList("IF-NONE-MATCH")
	opaqueTag, isWeak := strings.CutPrefix(etag, "W/") // only a script sets a weak one
	if since, ok := parseDate(r.getHeader("IF-UNMODIFIED-SINCE")); match == "" && ok && modified.After(since) ||
		match != "" && match != "*" && (isWeak || !hasETag(match, etag)) {
		return fileRange{status: statusPreconditionFailed}
	}
	if since, ok := parseDate(r.getHeader("IF-MODIFIED-SINCE")); noneMatch == "" && ok && !modified.After(since) ||
		noneMatch == "*" || noneMatch != "" && (hasETag(noneMatch, opaqueTag) || hasETag(noneMatch, "W/"+opaqueTag)) {
		return fileRange{status: statusNotModified}
	}

	// RFC 9110, 14.2 allows a server to ignore Range, which is done for multiple ranges and for an empty file.
	unit, spec, _ := strings.Cut(r.getHeader("RANGE"), "=")
	ifRange := r.getHeader("IF-RANGE")
	if date, _ := parseDate(ifRange); !equalFold(unit, "bytes") || size == 0 || strings.Contains(spec, ",") ||
		ifRange != "" && (isWeak || ifRange != etag) && !date.Equal(modified) {
		return fileRange{status: statusOK, length: size}
	}
	return parseRange(trimOWS(spec), size)
}

// hasETag reports whether the comma-separated list contains etag. Entity tags are case-sensitive.
func hasETag(list, etag string) bool {
	for item := range strings.SplitSeq(list, ",") {
		if trimOWS(item) == etag {
			return true
		}
	}
	return false
}

func parseRange(spec string, size int64) fileRange {
	from, to, found := strings.Cut(spec, "-")
	first, _ := strconv.ParseInt(from, 10, 64) // on overflow, the largest value
	last, _ := strconv.ParseInt(to, 10, 64)
	if from == "" {
		first, last = max(size-last, 0), size
	} else if to == "" {
		last = size
	}
	last = min(last, size-1)
	if !found || !allInClass(from, digitByte) || !allInClass(to, digitByte) || first > last {
		return fileRange{status: statusRangeNotSatisfiable, contentRange: fmt.Sprintf("bytes */%d", size)}
	}
	return fileRange{statusPartialContent, first, last - first + 1, fmt.Sprintf("bytes %d-%d/%d", first, last, size)}
}

func parseDate(text string) (time.Time, bool) {
	if text == "" {
		return time.Time{}, false
	}
	for _, layout := range []string{httpDateLayout, time.RFC850, time.ANSIC} {
		if date, err := time.Parse(layout, text); err == nil {
			return date, true
		}
	}
	return time.Time{}, false
}
