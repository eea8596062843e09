package main

import (
	"bufio"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"
)

const (
	getHeaders     = "GET / HTTP/1.1\r\nHost: h\r\n"
	postHeaders    = "POST / HTTP/1.1\r\nHost: h\r\n"
	chunkedHeaders = postHeaders + "Transfer-Encoding: chunked\r\n\r\n"
)

var parserConfig = &config{MaxBodyBytes: 1000}

// A parsedRequest is a complete request, copied out of the parser's buffer.
type parsedRequest struct {
	method, target, host, body string
	headers                    []header
	http10, closeRequested     bool
	endOffset                  int // the offset in the stream at which the request ends
}

// A parseResult is the parser's output for all bytes of one connection.
type parseResult struct {
	requests    []parsedRequest
	errorStatus int
}

// parseStream drives the parser as a worker does. pick(n), which returns a number below n, chooses the size of each
// read, and whether the body is then spooled and the request handed off.
func parseStream(stream string, pick func(n int) int) (p parseResult) {
	r, readOffset, spooled, pipelined := &request{}, 0, "", false
	for {
		if !pipelined {
			if readOffset == len(stream) {
				return p
			}
			n := 1 + pick(len(stream)-readOffset)
			r.buf, readOffset = append(r.buf, stream[readOffset:readOffset+n]...), readOffset+n
		}
		if p.errorStatus = r.parse(parserConfig); p.errorStatus != 0 {
			return p
		}
		if r.State >= stateBody && pick(4) == 0 {
			spooled += string(r.body())
			r.discardBody()
		}
		if pick(4) == 0 {
			restored := &request{}
			restored.restoreRequest(r.buf, r.parserPosition)
			if r = restored; r.parse(parserConfig) != 0 {
				return parseResult{errorStatus: -1}
			}
		}
		wasComplete := r.State == stateComplete
		if wasComplete {
			m := parsedRequest{
				strings.Clone(r.method), strings.Clone(r.target), strings.Clone(r.host), spooled + string(r.body()),
				nil, r.http10, r.closeRequested, readOffset - len(r.buf) + r.parseOffset,
			}
			for _, f := range r.headers {
				m.headers = append(m.headers, header{strings.Clone(f.name), strings.Clone(f.value)})
			}
			p.requests, spooled = append(p.requests, m), ""
			r.resetRequest(r.pipelinedBytes())
		}
		pipelined = wasComplete && len(r.buf) > 0
	}
}

func splitNone(n int) int    { return n - 1 }
func splitEveryByte(int) int { return 0 }

// splitRandomly picks small numbers more often than large ones.
func splitRandomly(seed uint64) func(int) int {
	random := rand.New(rand.NewPCG(seed, 0))
	return func(n int) int { return random.IntN(min(n, 4<<random.IntN(12))) }
}

var validRequests = []struct{ text, target, host, body string }{
	{getHeaders + "\r\n", "/", "h", ""},
	{"\r\n\r\n" + getHeaders + "\r\n", "/", "h", ""},
	{"GET /old HTTP/1.0\r\n\r\n", "/old", "", ""},
	{"GET / HTTP/1.9\r\nHost: h\r\n\r\n", "/", "h", ""},
	{"OPTIONS * HTTP/1.1\r\nHost: h\r\n\r\n", "*", "h", ""},
	{"M-SEARCH /a?b=c HTTP/1.1\r\nhOsT:\t[::1]:80 \r\n\r\n", "/a?b=c", "[::1]:80", ""},
	{"GET /\xff\"<{|^%zz HTTP/1.1\r\nHost: h\r\n\r\n", "/\xff\"<{|^%zz", "h", ""},
	{"GET http://a:81/b?c HTTP/1.1\r\nHost: h\r\n\r\n", "/b?c", "a:81", ""},
	{"GET HTTPS://a?c HTTP/1.1\r\nHost: h\r\n\r\n", "/?c", "a", ""},
	{"GET http://a HTTP/1.0\r\n\r\n", "/", "a", ""},
	{getHeaders + "Content-Length: 2\r\n\r\nab", "/", "h", "ab"},
	{postHeaders + "Content-Length: 0\r\n\r\n", "/", "h", ""},
	{postHeaders + "content-length: 004\r\n\r\n\r\n\r\n", "/", "h", "\r\n\r\n"},
	{postHeaders + "Content-Length: 1000\r\n\r\n" + strings.Repeat("x", 1000), "/", "h", strings.Repeat("x", 1000)},
	{postHeaders + "Content_Length: 5\r\nTransfer_Encoding: chunked\r\n\r\n", "/", "h", ""},
	{postHeaders + "Expect: 100-Continue\r\nContent-Length: 1\r\n\r\nx", "/", "h", "x"},
	{"POST / HTTP/1.0\r\nExpect: other\r\nContent-Length: 1\r\n\r\nx", "/", "", "x"},
	{chunkedHeaders + "0\r\n\r\n", "/", "h", ""},
	{chunkedHeaders + "1\r\na\r\n0A\r\n0123\r\n6789\r\n000\r\n\r\n", "/", "h", "a0123\r\n6789"},
	{chunkedHeaders + "1;a=\"b;c\";d\r\na\r\n0;e\r\nSum: 1\r\nContent-Length: 9\r\n\r\n", "/", "h", "a"},
	{chunkedHeaders + "1 \t;a\r\na\r\n0\r\n\r\n", "/", "h", "a"},
	{postHeaders + "Transfer-Encoding: \tChunked \r\n\r\n1\r\na\r\n0\r\n\r\n", "/", "h", "a"},
}

func TestValidRequestsParseWhenPipelined(t *testing.T) {
	for _, c := range validRequests {
		p := parseStream(c.text+c.text, splitNone)
		if p.errorStatus != 0 || len(p.requests) != 2 {
			t.Errorf("%q twice: %+v", c.text, p)
		}
		for i, m := range p.requests {
			if m.target != c.target || m.host != c.host || m.body != c.body || m.endOffset != (i+1)*len(c.text) {
				t.Errorf("%q: got %+v", c.text, m)
			}
		}
	}
}

var invalidRequests = map[int][]string{
	http.StatusBadRequest: {
		"\x16\x03\x01", " GET", "\n", "GET /\r\n", "GET / HTTP/1.1\n", "GET  / HTTP/1.1\r\n", "GET / HTTP/1.1 \r\n",
		"GET\t/ HTTP/1.1\r\n", "GET /a b HTTP/1.1\r\n", "GET /\x00 HTTP/1.1\r\n", "GET /\x7f HTTP/1.1\r\n", "GET /\r HTTP/1.1\r\n",
		"G(T / HTTP/1.1\r\n", "GET / http/1.1\r\n", "GET / HTTP/1.10\r\n", "GET / HTTP/1\r\n", "GET a HTTP/1.1\r\n", "GET * HTTP/1.1\r\n",
		"CONNECT h:443 HTTP/1.1\r\n", "GET ftp://h/ HTTP/1.1\r\n", "GET http:///a HTTP/1.1\r\n", "GET http://u@h/ HTTP/1.1\r\n",
		"GET http\u017f://h/ HTTP/1.1\r\n",

		"GET / HTTP/1.1\r\n\r\n", "GET http://h/ HTTP/1.1\r\n\r\n", "GET / HTTP/1.1\r\nHost:\r\n\r\n", "GET / HTTP/1.1\r\nHost: a b\r\n\r\n",
		"GET / HTTP/1.1\r\nHost: a/b\r\n\r\n", getHeaders + "Host: h\r\n\r\n", "GET / HTTP/1.0\r\nHost: a\r\nHost: b\r\n\r\n",

		getHeaders + "A: b\n", getHeaders + "\n", getHeaders + "A : b\r\n", getHeaders + "A: b\r\n c\r\n", getHeaders + ": b\r\n", getHeaders + "A\r\n",
		getHeaders + "A: b\rc\r\n", getHeaders + "A: \x00\r\n", getHeaders + "\xc4: b\r\n",

		postHeaders + "Content-Length:\r\n\r\n", postHeaders + "Content-Length: +1\r\n\r\n", postHeaders + "Content-Length: -1\r\n\r\n",
		postHeaders + "Content-Length: 0x1\r\n\r\n", postHeaders + "Content-Length: 1, 1\r\n\r\n",
		postHeaders + "Content-Length: 1\r\nContent-Length: 1\r\n\r\n", postHeaders + "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
		postHeaders + "Transfer-Encoding:\r\n\r\n", postHeaders + "Transfer-Encoding: identity\r\n\r\n",
		postHeaders + "Transfer-Encoding: chunked, gzip\r\n\r\n", postHeaders + "Transfer-Encoding: chunked, chunked\r\n\r\n",
		postHeaders + "Transfer-Encoding: chun\u212aed\r\n\r\n", postHeaders + "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n",
		"POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n",

		chunkedHeaders + "\r\n", chunkedHeaders + "g\r\n", chunkedHeaders + "-1\r\n", chunkedHeaders + "0x1\r\n", chunkedHeaders + " 1\r\n", chunkedHeaders + "1 \r\n",
		chunkedHeaders + "1\n", chunkedHeaders + "1;a\rb\r\n", chunkedHeaders + "1;a\nb\r\n", chunkedHeaders + "00000000000000001\r\n",
		chunkedHeaders + "1\r\nab\r\n", chunkedHeaders + "1\r\na\n", chunkedHeaders + "0\r\n\n", chunkedHeaders + "0\r\nGET / HTTP/1.1\r\n",
		chunkedHeaders + "1;" + strings.Repeat("x", maxChunkLine),
		chunkedHeaders + "0\r\n" + strings.Repeat("A: "+strings.Repeat("x", 1000)+"\r\n", 70),
	},
	http.StatusRequestEntityTooLarge: {
		postHeaders + "Content-Length: 1001\r\n\r\n", postHeaders + "Content-Length: 18446744073709551617\r\n\r\n",
		postHeaders + "Expect: 100-continue\r\nContent-Length: 1001\r\n\r\n",
		chunkedHeaders + "3e9\r\n", chunkedHeaders + "1\r\na\r\n3e8\r\n", chunkedHeaders + "1\r\na\r\nffffffffffffffff\r\n",
	},
	http.StatusRequestURITooLong: {"GET /" + strings.Repeat("a", maxHeaderBytes)},
	http.StatusExpectationFailed: {getHeaders + "Expect: more\r\n\r\n"},
	http.StatusRequestHeaderFieldsTooLarge: {
		getHeaders + "A: " + strings.Repeat("a", maxHeaderBytes), getHeaders + strings.Repeat("A: b\r\n", maxHeaderCount), getHeaders + strings.Repeat("A_B: c\r\n", maxHeaderCount),
	},
	http.StatusNotImplemented:          {postHeaders + "Transfer-Encoding: gzip, chunked\r\n\r\n"},
	http.StatusHTTPVersionNotSupported: {"GET / HTTP/2.0\r\n", "PRI * HTTP/2.0\r\n", "GET / HTTP/0.9\r\n"},
}

func TestInvalidRequestsAreRejectedImmediately(t *testing.T) {
	for status, texts := range invalidRequests {
		for _, text := range texts {
			for _, pick := range []func(int) int{splitNone, splitRandomly(1)} {
				if p := parseStream(text, pick); p.errorStatus != status || len(p.requests) > 0 {
					t.Errorf("%.100q: got %+v, expected %d", text, p, status)
				}
			}
		}
	}
}

func TestHeaderSectionAtLimitsIsAccepted(t *testing.T) {
	for _, text := range []string{
		getHeaders + strings.Repeat("A: b\r\n", maxHeaderCount-1) + "\r\n",
		getHeaders + "A: " + strings.Repeat("a", maxHeaderBytes-len(getHeaders+"A: \r\n\r\n")) + "\r\n\r\n",
	} {
		if p := parseStream(text+text, splitNone); len(p.requests) != 2 {
			t.Errorf("a header section of %d bytes got %d", len(text), p.errorStatus)
		}
	}
}

func TestKeepAliveFollowsVersionAndConnectionHeader(t *testing.T) {
	for headers, expected := range map[string]bool{
		getHeaders:                                                     false,
		getHeaders + "Connection: closer\r\n":                          false,
		getHeaders + "Connection: TE ,\tCLOSE\r\n":                     true,
		getHeaders + "Connection: close\r\nConnection: keep-alive\r\n": true,
		"GET / HTTP/1.0\r\n":                                           true,
		"GET / HTTP/1.0\r\nConnection: Keep-Alive\r\n":                 false,
	} {
		if got := parseStream(headers+"\r\n", splitNone).requests[0].closeRequested; got != expected {
			t.Errorf("%q: closeRequested is %v", headers, got)
		}
	}
}

// checkFraming compares the result for the split stream with that for the unsplit stream, and the latter with net/http's.
func checkFraming(t *testing.T, stream string, pick func(int) int) (accepted int) {
	stream += "\r\n" // when an incomplete line is rejected may depend on the split
	p := parseStream(stream, splitNone)
	if split := parseStream(stream, pick); !reflect.DeepEqual(p, split) {
		t.Fatalf("%q\nat once: %+v\nsplit:   %+v", stream, p, split)
	}
	start := 0
	for _, m := range p.requests {
		if err := compareWithNetHTTP(stream[start:m.endOffset], m); err != nil {
			t.Fatalf("%q: %v", stream[start:m.endOffset], err)
		}
		start = m.endOffset
	}
	return len(p.requests)
}

func compareWithNetHTTP(text string, m parsedRequest) error {
	// net/http skips no empty lines and is stricter about URLs. Neither affects framing.
	line, rest, _ := strings.Cut(strings.TrimLeft(text, "\r\n"), "\r\n")
	words := strings.Split(line, " ")
	if len(words) != 3 || words[1][0] == '/' && words[1] != m.target {
		return fmt.Errorf("the target was read as %q", m.target)
	}
	reader := bufio.NewReaderSize(strings.NewReader(words[0]+" / "+words[2]+"\r\n"+rest), 2*len(text)+maxChunkLine)
	r, err := http.ReadRequest(reader)
	if err != nil {
		return err
	}
	body, err := io.ReadAll(r.Body)
	if err != nil && (strings.Contains(rest, " ;") || strings.Contains(rest, "\t;") || len(rest) > maxChunkLine) {
		return nil // RFC 9112 allows space before a chunk extension, and net/http has lower limits on them
	}
	if err != nil || string(body) != m.body || reader.Buffered() > 0 || r.Method != m.method {
		return fmt.Errorf("net/http reads %s with body %q, error %v and %d bytes left; we read %+v", r.Method, body, err, reader.Buffered(), m)
	}
	for _, f := range m.headers {
		isConsumed := f.name == "HOST" || f.name == "TRANSFER-ENCODING" || f.name == "TRAILER" || f.name == "CONNECTION"
		if !isConsumed && !slices.Contains(r.Header.Values(f.name), f.value) {
			return fmt.Errorf("net/http has %q for %s, and we have %q", r.Header.Values(f.name), f.name, f.value)
		}
	}
	return nil
}

func TestRequestSurvivesSplitSpoolAndHandoffAtEveryByte(t *testing.T) {
	for _, c := range validRequests {
		checkFraming(t, c.text+"\r\n"+c.text, splitEveryByte)
	}
}

func TestMutatedPipelinesAreRejectedOrMatchNetHTTP(t *testing.T) {
	mutations := []string{"", "\r", "\n", "\r\n", " ", "\t", "0", "1", ";", ":", ",", "\x00", "Content-Length: 1\r\n", "Transfer-Encoding: chunked\r\n"}
	accepted := 0
	for seed := range uint64(10000) {
		random := rand.New(rand.NewPCG(seed, 1))
		stream := ""
		for range 3 {
			stream += validRequests[random.IntN(len(validRequests))].text
		}
		for range random.IntN(3) {
			at := random.IntN(len(stream))
			stream = stream[:at] + mutations[random.IntN(len(mutations))] + stream[at+random.IntN(2):]
		}
		accepted += checkFraming(t, stream, splitRandomly(seed))
	}
	if accepted < 10000 {
		t.Errorf("only %d requests were accepted, so little was compared", accepted)
	}
}

func FuzzRequestFramingMatchesNetHTTP(f *testing.F) {
	for _, c := range validRequests {
		f.Add(c.text+getHeaders+"\r\n", uint64(len(c.text)))
	}
	for _, text := range invalidRequests[http.StatusBadRequest] {
		f.Add(text[:min(len(text), 200)]+"\r\n0\r\n\r\n", uint64(0))
	}
	f.Fuzz(func(t *testing.T, stream string, seed uint64) {
		checkFraming(t, stream, splitRandomly(seed))
	})
}
