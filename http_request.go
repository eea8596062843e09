package main

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
	"unsafe"
)

const (
	maxHeaderBytes = 64 << 10
	maxHeaderCount = 200
)

// A parseState is what the parser expects next.
//
//	stateRequestLine → stateHeaders ┬→ stateBody ────────────────────────────────────────┬→ stateComplete
//	                                └→ stateChunkSize ┬→ stateChunkData → stateChunkEnd ↩ │
//	                                                  └→ stateTrailers ──────────────────┘
type parseState int64

const (
	stateRequestLine parseState = iota
	stateHeaders
	stateBody
	stateChunkSize
	stateChunkData
	stateChunkEnd
	stateTrailers
	stateComplete
)

// A request is one HTTP/1.1 request (RFC 9112), parsed incrementally. It does no I/O.
// Its strings point into buf, and are valid until resetRequest is called.
type request struct {
	buf         []byte // the header section, then the decoded body, then unparsed bytes
	parseOffset int    // the offset of the unparsed bytes
	scanOffset  int    // the offset at which the search for a line ending resumes
	headerEnd   int
	parserPosition

	method, target  string // an absolute-form target is reduced to its path and query
	host            string
	http10          bool
	headers         []header
	headerCount     int
	droppedHeader   string // the name of the last header that was dropped as unsafe
	contentLength   int64  // Content-Length, or -1
	chunked         bool
	closeRequested  bool
	expectsContinue bool
}

// A header's name is in upper case.
type header struct{ name, value string }

// parse consumes the unparsed bytes of buf, which must not be empty.
// It returns the status with which to reject the request, or 0.
func (r *request) parse(cfg *config) int {
	if status := r.parseHeaders(cfg); status != 0 || r.State < stateBody {
		return status
	}
	return r.parseBody(cfg.MaxBodyBytes)
}

func (r *request) parseHeaders(cfg *config) int {
	for r.State < stateBody {
		line, found, valid := r.readLine()
		status := 0
		switch {
		case r.scanOffset > maxHeaderBytes && r.State == stateRequestLine:
			return statusURITooLong
		case r.scanOffset > maxHeaderBytes:
			return statusHeadersTooLarge
		case !valid, r.buf[0] != '\r' && !isInClass(r.buf[0], tokenByte): // rejects a TLS handshake without waiting for a line ending
			return statusBadRequest
		case !found:
			return 0
		case r.State == stateRequestLine && len(line) == 0: // RFC 9112, 2.2
		case r.State == stateRequestLine:
			status = r.parseRequestLine(unsafeString(line))
		case len(line) > 0:
			status = r.parseHeaderLine(line, cfg.RejectUnsafeHeaders)
		default:
			status = r.validateHeaders(cfg.MaxBodyBytes)
		}
		if status != 0 {
			return status
		}
	}
	return 0
}

// readLine consumes one line and returns it without its CRLF. A line that ends in a bare LF is invalid.
func (r *request) readLine() (line []byte, found, valid bool) {
	from := max(r.scanOffset, r.parseOffset)
	end := bytes.IndexByte(r.buf[from:], '\n')
	if end < 0 {
		r.scanOffset = len(r.buf)
		return nil, false, true
	}
	line = r.buf[r.parseOffset : from+end]
	r.parseOffset, r.scanOffset = from+end+1, from+end+1
	if len(line) == 0 || line[len(line)-1] != '\r' {
		return nil, true, false
	}
	return line[:len(line)-1], true, true
}

func (r *request) parseRequestLine(line string) int {
	method, rest, _ := strings.Cut(line, " ")
	target, version, _ := strings.Cut(rest, " ")
	if method == "" || !allInClass(method, tokenByte) || target == "" || !allInClass(target, targetByte) ||
		len(version) != 8 || version[:5] != "HTTP/" || !isInClass(version[5], digitByte) || version[6] != '.' || !isInClass(version[7], digitByte) {
		return statusBadRequest
	}
	if version[5] != '1' {
		return statusVersionNotSupported
	}
	r.method, r.target, r.http10 = method, target, version[7] == '0'
	r.contentLength, r.State = -1, stateHeaders
	if target[0] == '/' || target == "*" && method == "OPTIONS" {
		return 0
	}

	scheme, rest, _ := strings.Cut(target, "://")
	end := strings.IndexAny(rest+"/", "/?")
	r.host, r.target = rest[:end], "/"+strings.TrimPrefix(rest[end:], "/")
	if !equalFold(scheme, "http") && !equalFold(scheme, "https") || r.host == "" || !allInClass(r.host, hostByte) {
		return statusBadRequest
	}
	return 0
}

// splitHeaderLine validates a header line, and converts its name to upper case in place.
func splitHeaderLine(line []byte) (h header, safe, valid bool) {
	classes := tokenByte | safeHeaderNameByte
	colon := 0
	for ; colon < len(line) && line[colon] != ':'; colon++ {
		b := line[colon]
		classes &= byteClasses[b]
		if 'a' <= b && b <= 'z' {
			line[colon] = b - 'a' + 'A'
		}
	}
	if colon == 0 || colon == len(line) || classes&tokenByte == 0 {
		return header{}, false, false
	}
	h = header{unsafeString(line[:colon]), trimOWS(unsafeString(line[colon+1:]))}
	return h, classes&safeHeaderNameByte != 0, allInClass(h.value, valueByte)
}

func (r *request) parseHeaderLine(line []byte, rejectUnsafe bool) int {
	h, safe, valid := splitHeaderLine(line)
	r.headerCount++
	switch {
	case !valid, !safe && rejectUnsafe:
		return statusBadRequest
	case r.headerCount > maxHeaderCount:
		return statusHeadersTooLarge
	case safe:
		r.headers = append(r.headers, h)
	default:
		r.droppedHeader = h.name // X_User and X-User would both become HTTP_X_USER in $_SERVER
	}
	return 0
}

// validateHeaders determines the body's framing, and rejects ambiguous framing, which would allow request smuggling.
func (r *request) validateHeaders(maxBody int64) int {
	var hostCount, lengthCount, codingCount int
	var length, coding, expect string
	keepAlive := !r.http10
	for i := range r.headers {
		switch h := &r.headers[i]; h.name {
		case "HOST":
			hostCount++
			if h.value == "" || !allInClass(h.value, hostByte) {
				return statusBadRequest
			}
			if r.host != "" {
				h.value = r.host // an absolute-form target overrides the Host header
			}
			r.host = h.value
		case "CONTENT-LENGTH":
			lengthCount, length = lengthCount+1, h.value
		case "TRANSFER-ENCODING":
			codingCount, coding = codingCount+1, h.value
		case "CONNECTION":
			r.closeRequested = r.closeRequested || hasToken(h.value, "close")
			keepAlive = keepAlive || hasToken(h.value, "keep-alive")
		case "EXPECT":
			expect = h.value
		}
	}
	if hostCount > 1 || hostCount == 0 && !r.http10 || lengthCount+codingCount > 1 || codingCount > 0 && r.http10 {
		return statusBadRequest
	}
	r.closeRequested = r.closeRequested || !keepAlive
	r.headerEnd, r.BodyEnd, r.State = r.parseOffset, int64(r.parseOffset), stateBody

	if codingCount > 0 {
		otherCodings, finalCoding, _ := strings.CutLast(","+coding, ",")
		if !equalFold(trimOWS(finalCoding), "chunked") || hasToken(otherCodings, "chunked") {
			return statusBadRequest
		}
		if otherCodings != "" {
			return statusNotImplemented
		}
		r.chunked, r.State = true, stateChunkSize
	}
	if lengthCount > 0 {
		if length == "" || !allInClass(length, digitByte) {
			return statusBadRequest
		}
		r.contentLength, _ = strconv.ParseInt(length, 10, 64) // on overflow, the largest value
		if r.RemainingBytes = r.contentLength; r.contentLength > maxBody {
			return statusContentTooLarge
		}
	}
	if expect != "" && !r.http10 {
		if r.expectsContinue = equalFold(expect, "100-continue"); !r.expectsContinue {
			return statusExpectationFailed
		}
	}
	return 0
}

// getHeader returns the value of the first header called name, which must be in upper case.
func (r *request) getHeader(name string) string {
	for _, h := range r.headers {
		if h.name == name {
			return h.value
		}
	}
	return ""
}

// getHeaderList returns the values of all headers called name as one comma-separated list.
func (r *request) getHeaderList(name string) string {
	index := slices.IndexFunc(r.headers, func(h header) bool { return h.name == name })
	if index < 0 {
		return ""
	}
	return joinHeaderValues(r.headers[index], r.headers[index+1:])
}

// isRead reports whether the method is GET or HEAD.
func (r *request) isRead() bool { return r.method == "GET" || r.method == "HEAD" }

// splitTarget returns the target's path and query, both still percent-encoded.
func (r *request) splitTarget() (path, query string) {
	target, _, _ := strings.Cut(r.target, "#")
	path, query, _ = strings.Cut(target, "?")
	return path, query
}

// pipelinedBytes returns the bytes that follow a complete request, without the extra CRLF that some clients send after a body.
func (r *request) pipelinedBytes() []byte {
	return bytes.TrimPrefix(r.buf[r.parseOffset:], []byte("\r\n"))
}

// resetRequest prepares r for the next request, whose first bytes are rest.
func (r *request) resetRequest(rest []byte) {
	*r = request{buf: append(r.buf[:0], rest...), headers: r.headers[:0]}
}

// unsafeString converts b without copying. b must not change while the string is in use.
func unsafeString(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

func (h header) hasSameName(other header) bool { return h.name == other.name }

// joinHeaderValues returns the value of h joined with those of the later headers of the same name.
func joinHeaderValues(h header, later []header) string {
	if !slices.ContainsFunc(later, h.hasSameName) {
		return h.value
	}
	switch h.name {
	case "AUTHORIZATION", "PROXY-AUTHORIZATION", "CONTENT-TYPE", "REFERER", "FROM":
		return h.value
	}
	values := []string{h.value}
	for _, other := range later {
		if h.hasSameName(other) {
			values = append(values, other.value)
		}
	}
	if h.name == "COOKIE" {
		return strings.Join(values, "; ")
	}
	return strings.Join(values, ", ")
}
