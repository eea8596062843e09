package main

import (
	"strconv"
	"strings"
	"time"
)

// scriptHeaders holds the values of those response headers of a script that the server interprets.
type scriptHeaders struct {
	status  int
	reason  string
	length  int64 // or -1
	hasDate bool
	close   bool
}

// parseScriptHeaders appends to out the header lines that are passed to the client. It removes those that
// control framing or the connection, which the server generates itself.
func parseScriptHeaders(out []byte, status int, lines string) ([]byte, scriptHeaders) {
	headers := scriptHeaders{status: status, length: -1}
	for lines != "" {
		var line string
		line, lines, _ = strings.Cut(lines, "\n")
		name, value, found := strings.Cut(line, ":")
		value = trimOWS(value)
		switch {
		case !found || name == "" || !allInClass(name, tokenByte) || !allInClass(value, valueByte):
			logs.http.Warn("dropped a response header that cannot be sent", "name", strings.Clone(name))
		case equalFold(name, "Status"):
			code, reason, _ := strings.Cut(value, " ")
			headers.status, _ = strconv.Atoi(code)
			headers.reason = reason
		case equalFold(name, "Content-Length"):
			if n, err := strconv.ParseUint(value, 10, 63); err == nil {
				headers.length = int64(n)
			}
		case equalFold(name, "Connection"):
			headers.close = headers.close || hasToken(value, "close")
		case equalFold(name, "Keep-Alive"), equalFold(name, "Proxy-Connection"), equalFold(name, "TE"),
			equalFold(name, "Trailer"), equalFold(name, "Transfer-Encoding"), equalFold(name, "Upgrade"):
		default:
			headers.hasDate = headers.hasDate || equalFold(name, "Date")
			out = appendHeader(out, name, value)
		}
	}
	if headers.status < 200 || headers.status > 599 {
		logs.http.Warn("sent 500 for a status outside 200-599", "status", headers.status)
		headers.status, headers.reason = statusInternalServerError, ""
	}
	return out, headers
}

func appendStatusLine(out []byte, status int, reason string) []byte {
	if reason == "" {
		reason = reasonPhrases[status]
	}
	out = strconv.AppendInt(append(out, "HTTP/1.1 "...), int64(status), 10)
	return append(append(append(out, ' '), reason...), "\r\n"...)
}

func appendHeader(out []byte, name, value string) []byte {
	return append(append(append(append(out, name...), ": "...), value...), "\r\n"...)
}

func appendContentLength(out []byte, length int64) []byte {
	return append(strconv.AppendInt(append(out, "Content-Length: "...), length, 10), "\r\n"...)
}

// A dateCache holds the value of the Date header for the current second.
type dateCache struct {
	value     string
	expiresAt monotonicTime
}

func (d *dateCache) appendDate(out []byte, now monotonicTime) []byte {
	if now >= d.expiresAt {
		wallTime := time.Now()
		d.value = wallTime.UTC().Format(httpDateLayout)
		d.expiresAt = now.add(time.Second - time.Duration(wallTime.Nanosecond()))
	}
	return appendHeader(out, "Date", d.value)
}
