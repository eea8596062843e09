package main

import (
	"bufio"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/textproto"
	"strings"
	"testing"
)

// captureHTTPLog replaces the http target's logger for the length of a test.
func captureHTTPLog(t testing.TB) *strings.Builder {
	var text strings.Builder
	before := logs.http
	logs.http = slog.New(slog.NewTextHandler(&text, nil))
	t.Cleanup(func() { logs.http = before })
	return &text
}

func TestScriptHeadersExcludeFraming(t *testing.T) {
	plain := scriptHeaders{status: 200, length: -1}
	for _, c := range []struct {
		lines, encoded string
		headers        scriptHeaders
		warns          bool
	}{
		{"a:b\nA: \tc \nEmpty:\nHigh: \xff\n", "a: b\r\nA: c\r\nEmpty: \r\nHigh: \xff\r\n", plain, false},
		{"Transfer-Encoding: gzip\nkeep-alive: 1\nUPGRADE: h2c\nTE: a\nTrailer: b\nProxy-Connection: c\nConnection: keep-alive\n", "", plain, false},
		{"Connection: a, Close\n", "", scriptHeaders{status: 200, length: -1, close: true}, false},
		{"content-length: 12\n", "", scriptHeaders{status: 200, length: 12}, false},
		{"Content-Length: -1\nContent-Length: 1x\nContent-Length: 9223372036854775808\n", "", plain, false},
		{"date: then\n", "date: then\r\n", scriptHeaders{status: 200, length: -1, hasDate: true}, false},
		{"Status: 404\n", "", scriptHeaders{status: 404, length: -1}, false},
		{"status: 599 Very odd\n", "", scriptHeaders{status: 599, reason: "Very odd", length: -1}, false},
		{"Status: 199 Low\n", "", scriptHeaders{status: 500, length: -1}, true},
		{"Status: 600\n", "", scriptHeaders{status: 500, length: -1}, true},
		{"Status: fine\n", "", scriptHeaders{status: 500, length: -1}, true},
		{"No colon\n: a\nA b: c\nA: b\rc\nA: \x00\nStatus: 201 a\rb\nGood: 1\n", "Good: 1\r\n", plain, true},
	} {
		log := captureHTTPLog(t)
		encoded, headers := parseScriptHeaders(nil, 200, c.lines)
		if string(encoded) != c.encoded || headers != c.headers || (log.Len() > 0) != c.warns {
			t.Errorf("%q: got %q and %+v, and logged %q", c.lines, encoded, headers, log)
		}
	}
}

func TestScriptHeadersCannotInjectLines(t *testing.T) {
	captureHTTPLog(t)
	random := rand.New(rand.NewPCG(5, 6))
	for range 10000 {
		lines := joinRandom(random, 12, "A", "A: b", ":", " ", "\t", "\r", "\n", "\n", "\x00", "\xff", "Content-Length: 1", "Transfer-Encoding: chunked", "Status: 201 ")
		encoded, headers := parseScriptHeaders(nil, 200, lines)
		text := string(appendStatusLine(nil, headers.status, headers.reason)) + string(encoded) + "\r\n"
		reader := textproto.NewReader(bufio.NewReader(strings.NewReader(text)))
		reader.ReadLine()
		header, err := reader.ReadMIMEHeader()
		if err != nil || reader.R.Buffered() > 0 || header["Content-Length"] != nil || header["Transfer-Encoding"] != nil ||
			strings.ContainsAny(strings.ReplaceAll(text, "\r\n", ""), "\r\n\x00") {
			t.Fatalf("%q became %q: %v", lines, text, err)
		}
	}
}

func TestReasonPhrasesMatchNetHTTP(t *testing.T) {
	renamed := map[int]bool{413: true, 414: true, 416: true, 422: true} // by RFC 9110
	for status := 200; status <= 599; status++ {
		if phrase := reasonPhrases[status]; phrase != "" && !renamed[status] && phrase != http.StatusText(status) {
			t.Errorf("%d is %q, expected %q", status, phrase, http.StatusText(status))
		}
	}
}
