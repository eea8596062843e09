package tests

import (
	"crypto/md5"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"
)

const (
	rawPost    = "POST / HTTP/1.1\r\nHost: test\r\n"
	rawChunked = rawPost + "Transfer-Encoding: chunked\r\n\r\n"
)

// expectExecutedTargets checks the targets that echoApp has run. A final request proves that none is still in flight.
func (s *server) expectExecutedTargets(targets ...string) {
	s.t.Helper()
	s.get("/last")
	runs, _ := os.ReadFile(s.path("runs"))
	expectEqual(s.t, "requests that reached PHP", string(runs), strings.Join(append(targets, "/last "), " "))
}

func (c *client) closeWrite() {
	c.t.Helper()
	requireNoError(c.t, c.Conn.(*net.TCPConn).CloseWrite())
}

func computeMD5(text string) string { return fmt.Sprintf("%x", md5.Sum([]byte(text))) }

func encodeChunked(body string, size int) string {
	var text strings.Builder
	for ; body != ""; body = body[min(size, len(body)):] {
		part := body[:min(size, len(body))]
		fmt.Fprintf(&text, "%x;name=value\r\n%s\r\n", len(part), part)
	}
	return text.String() + "0\r\nX-Trailer: 1\r\n\r\n"
}

func TestMalformedRequestIsRejectedBeforePHP(t *testing.T) {
	t.Parallel()
	s := startEchoServer(t, worker, "")
	for name, c := range map[string]struct {
		text   string
		status int
	}{
		"TLS":                  {"\x16\x03\x01\x02\x00", 400},
		"no version":           {"GET /\r\n\r\n", 400},
		"bare LF":              {"GET / HTTP/1.1\nHost: test\n\n", 400},
		"space in the target":  {formatRequest("GET", "/a b", ""), 400},
		"control in a target":  {formatRequest("GET", "/a\x01", ""), 400},
		"no Host":              {"GET / HTTP/1.1\r\n\r\n", 400},
		"two Hosts":            {formatRequest("GET", "/", "", "Host: test"), 400},
		"space before a colon": {formatRequest("GET", "/", "", "Content-Length : 0"), 400},
		"folded header":        {formatRequest("GET", "/", "", "A: b", " c"), 400},
		"NUL in a value":       {formatRequest("GET", "/", "", "A: \x00"), 400},
		"two lengths":          {formatRequest("POST", "/", "a", "Content-Length: 1"), 400},
		"length and chunks":    {formatRequest("POST", "/", "0\r\n\r\n", "Transfer-Encoding: chunked"), 400},
		"chunks in HTTP/1.0":   {"POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400},
		"bad chunk size":       {rawChunked + "z\r\n", 400},
		"overlong chunk":       {rawChunked + "1\r\nab\r\n0\r\n\r\n", 400},
		"long target":          {formatRequest("GET", "/"+buildNumberedText(64<<10), ""), 414},
		"long header section":  {formatRequest("GET", "/", "", "A: "+buildNumberedText(64<<10)), 431},
		"201 headers":          {rawPost + strings.Repeat("A: b\r\n", 200) + "\r\n", 431},
		"large body":           {rawPost + "Content-Length: 8388609\r\n\r\n", 413},
		"unknown expectation":  {formatRequest("GET", "/", "", "Expect: more"), 417},
		"unknown coding":       {rawPost + "Transfer-Encoding: gzip, chunked\r\n\r\n", 501},
		"HTTP/2":               {"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 505},
	} {
		t.Run(name, func(t *testing.T) {
			client := s.dial()
			client.t = t
			client.send(c.text + formatRequest("GET", "/smuggled", ""))
			client.expectRejection(c.status)
		})
	}
	s.expectExecutedTargets()
}

func TestRequestAtEveryLimitIsServed(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		c := startEchoServer(t, m, "http.max_body_size_mb = 1").dial()
		long, body := buildNumberedText(64<<10-100), buildNumberedText(64<<10)
		expectVariables(t, c.do("PUT", "/app.php/"+long, body), "PATH_INFO=/"+long, "body="+computeMD5(body))
		expectVariables(t, c.do("PUT", "/", body, "Cookie: "+long), "HTTP_COOKIE="+long, "body="+computeMD5(body))
		var headers []string
		for n := range 199 {
			headers = append(headers, fmt.Sprintf("F%d: %d", n, n))
		}
		expectVariables(t, c.get("/", headers...), "HTTP_F0=0", "HTTP_F198=198")
		for _, size := range []int{1, 64<<10 - 1, 64<<10 + 1, 1 << 20} {
			body := buildNumberedText(size)
			expectVariables(t, c.do("PUT", "/", body), "body="+computeMD5(body))
			c.send(rawChunked + encodeChunked(body, 1000))
			expectVariables(t, c.read("POST"), "body="+computeMD5(body), fmt.Sprint("CONTENT_LENGTH=", size), "HTTP_X_TRAILER")
		}
	})
}

func TestErrorResponseReachesClientThatIsStillSending(t *testing.T) {
	t.Parallel()
	s := startEchoServer(t, worker, "http.max_body_size_mb = 1")
	body := buildNumberedText(16 << 20)
	for text, status := range map[string]int{
		formatRequest("POST", "/", body): 413, rawChunked + encodeChunked(body, 8000): 413, formatRequest("GET", "/", "", "A: "+body): 431, "\x00" + body: 400,
	} {
		c := s.dial()
		c.send(text)
		c.expectRejection(status)
	}
	s.expectExecutedTargets()
}

func TestPipelinedRequestsAreServedInOrderUntilMalformedRequest(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		c := startEchoServer(t, m, "").dial()
		large := buildNumberedText(100 << 10)
		c.send(formatRequest("PUT", "/1", large) + "\r\n" + formatRequest("HEAD", "/2", "") + rawChunked + encodeChunked("abc", 1) + formatRequest("GET", "/4", "") + "bad\r\n")
		expectVariables(t, c.read("PUT"), "REQUEST_URI=/1", "body="+computeMD5(large))
		expectEqual(t, "status", c.read("HEAD").StatusCode, 200)
		expectVariables(t, c.read("POST"), "body="+computeMD5("abc"))
		expectVariables(t, c.read("GET"), "REQUEST_URI=/4", "body="+computeMD5(""))
		c.expectRejection(400)
	})
}

func TestConnectionClosesAtClientRequest(t *testing.T) {
	t.Parallel()
	s := startEchoServer(t, worker, "")
	for _, last := range []string{"GET /a HTTP/1.0\r\n\r\n", formatRequest("GET", "/b", "", "Connection: close")} {
		c := s.dial()
		c.send("GET /kept HTTP/1.0\r\nConnection: keep-alive\r\n\r\n")
		r := c.read("GET")
		expectEqual(t, "Connection", r.Header.Get("Connection"), "keep-alive")
		expectVariables(t, r, "SERVER_PROTOCOL=HTTP/1.0", "HTTP_HOST")
		c.send(last + formatRequest("GET", "/too-late", ""))
		expectEqual(t, "Connection: close", c.read("GET").Close, true)
		c.expectClosed()
	}
	s.expectExecutedTargets("/kept", "/a", "/kept", "/b")
}

func TestHalfClosedClientReceivesResponses(t *testing.T) {
	t.Parallel()
	s := startEchoServer(t, worker, "")
	c := s.dial()
	c.send(formatRequest("GET", "/?hold", "") + formatRequest("GET", "/second", ""))
	c.closeWrite()
	s.waitForMarker("held")
	s.releaseBarrier("go")
	expectVariables(t, c.read("GET"), "REQUEST_URI=/?hold")
	expectVariables(t, c.read("GET"), "REQUEST_URI=/second")
	c.expectClosed()
}

func TestEachRequestTargetFormIsAccepted(t *testing.T) {
	t.Parallel()
	s := startEchoServer(t, worker, "")
	c := s.dial()
	expectEqual(t, "OPTIONS *", c.do("OPTIONS", "*", "").StatusCode, 200)
	expectVariables(t, c.get("http://other:81/a?b"), "REQUEST_URI=/a?b", "QUERY_STRING=b", "HTTP_HOST=other:81")
	const odd = "/\xff\"<>{}|\\^`?\xfe%zz"
	expectVariables(t, c.get(odd), "REQUEST_URI="+odd)
	s.expectExecutedTargets("/a?b", odd)
}

func TestExpectContinueGets100Or413(t *testing.T) {
	t.Parallel()
	s := startEchoServer(t, worker, "")
	c := s.dial()
	for framing, body := range map[string]string{"Content-Length: 3": "abc", "Transfer-Encoding: chunked": encodeChunked("abc", 2)} {
		c.send(formatRequest("POST", "/", "", "Expect: 100-continue", framing))
		expectEqual(t, "status", c.read("POST").StatusCode, 100)
		c.send(body)
		expectVariables(t, c.read("POST"), "body="+computeMD5("abc"))
	}
	c.send(formatRequest("POST", "/", "", "Expect: 100-continue", "Content-Length: 8388609"))
	c.expectRejection(413)
}

func TestHeadersReachPHPUnchangedAndDuplicatesAreJoined(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startEchoServer(t, m, "")
		expectVariables(t, s.get("/", "A: \t \xff\"b\"\t%41  \x80 ", "Empty:", "Proxy: http://127.0.0.1:1"), "HTTP_A=\xff\"b\"\t%41  \x80", "HTTP_EMPTY=", "HTTP_PROXY")
		for name, expected := range map[string]string{
			"X-List": "a, b", "Cookie": "a; b", "Authorization": "a", "Proxy-Authorization": "a", "Content-Type": "a", "Referer": "a", "From": "a",
		} {
			variable := "HTTP_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
			expectVariables(t, s.get("/", name+": a", "Between: 1", strings.ToLower(name)+": b"), variable+"="+expected)
		}
	})
}

func TestAmbiguousHeaderIsDroppedOrRejected(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startEchoServer(t, m, "")
		expectVariables(t, s.get("/", "X-User: real", "X_User: forged", "X.User: forged"), "HTTP_X_USER=real", "HTTP_X.USER")
		expectVariables(t, s.get("/", "X_User: forged"), "HTTP_X_USER")
		s.waitForLog("WARN http: dropped a request header", 2)

		s = startEchoServer(t, m, `http.unsafe_field_names = "reject"`)
		expectEqual(t, "status", s.get("/", "X_User: forged").StatusCode, 400)
		s.expectExecutedTargets()
	})
}

func TestChunkedFormIsParsedAndTruncatedFormNeverRuns(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startEchoServer(t, m, "")
		large := buildNumberedText(200 << 10)
		multipart := "--B\r\nContent-Disposition: form-data; name=\"f\"; filename=\"a.txt\"\r\n\r\n" + large +
			"\r\n--B\r\nContent-Disposition: form-data; name=\"last\"\r\n\r\n1\r\n--B--\r\n"
		for _, c := range []struct{ contentType, body, expected string }{
			{"application/x-www-form-urlencoded", "a=1&last=2", "form=a=1&last=2"},
			{"application/x-www-form-urlencoded", "a=" + large + "&last=2", "form=a=" + large + "&last=2"},
			{"multipart/form-data; boundary=B", multipart, "file f=" + computeMD5(large)},
		} {
			contentType := "Content-Type: " + c.contentType
			chunked := formatRequest("POST", "/", "", contentType, "Transfer-Encoding: chunked") + encodeChunked(c.body, 777)
			for _, text := range []string{chunked, formatRequest("POST", "/", c.body, contentType)} {
				truncated := s.dial()
				truncated.send(text[:len(text)-1])
				truncated.closeWrite()
				truncated.expectClosed()
			}
			whole := s.dial()
			whole.send(chunked)
			expectVariables(t, whole.read("POST"), c.expected)
		}
		s.expectExecutedTargets("/", "/", "/")
	})
}

func TestStalledUploadsAreSpooledWithoutBlockingWorker(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startEchoServer(t, m, "pool.processes = 2")
		body := buildNumberedText(200 << 10)
		text := formatRequest("PUT", "/", body)
		var stalled []*client
		for range 4 {
			c := s.dial()
			c.send(text[:len(text)-1])
			stalled = append(stalled, c)
		}
		s.waitForSpoolFiles(len(stalled))
		named, _ := os.ReadDir(s.path("tmp"))
		expectEqual(t, "named files in TMPDIR", len(named), 0)
		s.expectExecutedTargets()
		for _, c := range stalled {
			c.send(text[len(text)-1:])
			expectVariables(t, c.read("PUT"), "body="+computeMD5(body))
		}
		s.waitForSpoolFiles(0)
	})
}

func TestKeepAliveTimeoutBoundsIdleTimeHeadersAndStalledBody(t *testing.T) {
	t.Parallel()
	s := startEchoServer(t, worker, "http.keepalive_timeout_secs = 1")
	startedAt := time.Now()
	idleClient, stalled, trickling := s.dial(), s.dial(), s.dial()
	stalled.send(rawPost + "Content-Length: 2\r\n\r\na")
	trickling.send(rawPost)
	go func() {
		for range time.Tick(100 * time.Millisecond) {
			if _, err := io.WriteString(trickling, "a"); err != nil {
				return
			}
		}
	}()
	used := s.dial()
	used.get("/")
	idleClient.expectClosed()
	expectEqual(t, "the timeout elapsed", time.Since(startedAt) >= time.Second, true)
	used.expectClosed()
	stalled.expectRejection(408)
	trickling.expectRejection(408)
	s.expectExecutedTargets("/")
}

func TestSteadyUploadAndSlowScriptDoNotTimeOut(t *testing.T) {
	t.Parallel()
	s := startEchoServer(t, worker, "http.keepalive_timeout_secs = 3\nhttp.write_timeout_secs = 1")
	steady := s.dial()
	steady.send(formatRequest("POST", "/", "", "Expect: 100-continue", "Content-Length: 40"))
	steady.read("POST")
	slow := s.dial()
	slow.send(formatRequest("GET", "/?hold", ""))
	s.waitForMarker("held")
	for range 40 {
		time.Sleep(100 * time.Millisecond)
		steady.send("a")
	}
	s.releaseBarrier("go")
	expectEqual(t, "status", slow.read("GET").StatusCode, 200)
	expectVariables(t, steady.read("POST"), "body="+computeMD5(strings.Repeat("a", 40)))
}
