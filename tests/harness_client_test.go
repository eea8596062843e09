package tests

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"
)

// A client is one connection. It never retries or reconnects, so a lost request always fails the test.
type client struct {
	t testing.TB
	net.Conn
	reader *bufio.Reader
}

type response struct {
	*http.Response
	body string
}

// tryDial connects to host:port or unix:PATH.
func tryDial(t testing.TB, address string) (*client, error) {
	path, isUnix := strings.CutPrefix(address, "unix:")
	network := "tcp"
	if isUnix {
		network = "unix"
	}
	conn, err := net.DialTimeout(network, path, waitTimeout)
	if err != nil {
		return nil, err
	}
	return &client{t, conn, bufio.NewReader(conn)}, nil
}

func (s *server) dial() *client {
	s.t.Helper()
	c, err := tryDial(s.t, s.address)
	requireNoError(s.t, err)
	s.t.Cleanup(func() { c.Close() })
	return c
}

// get sends one request on a new connection.
func (s *server) get(target string, headers ...string) response {
	s.t.Helper()
	return s.do("GET", target, "", headers...)
}

func (s *server) do(method, target, body string, headers ...string) response {
	s.t.Helper()
	c := s.dial()
	defer c.Close()
	return c.do(method, target, body, headers...)
}

// formatRequest serializes a request. Each header is a complete line, such as "Cookie: a=1".
func formatRequest(method, target, body string, headers ...string) string {
	headerSection := fmt.Sprintf("%s %s HTTP/1.1\r\nHost: test\r\n", method, target)
	if body != "" {
		headerSection += fmt.Sprintf("Content-Length: %d\r\n", len(body))
	}
	for _, header := range headers {
		headerSection += header + "\r\n"
	}
	return headerSection + "\r\n" + body
}

func (c *client) trySend(text string) error {
	c.SetDeadline(time.Now().Add(waitTimeout))
	_, err := io.WriteString(c, text)
	return err
}

func (c *client) send(text string) {
	c.t.Helper()
	requireNoError(c.t, c.trySend(text))
}

// tryRead reads the complete response to a request with the given method.
func (c *client) tryRead(method string) (response, error) {
	c.SetDeadline(time.Now().Add(waitTimeout))
	r, err := http.ReadResponse(c.reader, &http.Request{Method: method})
	if err != nil {
		return response{}, err
	}
	body, err := io.ReadAll(r.Body)
	return response{r, string(body)}, err
}

func (c *client) read(method string) response {
	c.t.Helper()
	r, err := c.tryRead(method)
	requireNoError(c.t, err)
	return r
}

func (c *client) do(method, target, body string, headers ...string) response {
	c.t.Helper()
	c.send(formatRequest(method, target, body, headers...))
	return c.read(method)
}

func (c *client) get(target string, headers ...string) response {
	c.t.Helper()
	return c.do("GET", target, "", headers...)
}

// expectClosed fails unless the server closes the connection without sending further bytes.
func (c *client) expectClosed() {
	c.t.Helper()
	c.SetDeadline(time.Now().Add(waitTimeout))
	if rest, err := io.ReadAll(c.reader); err != nil || len(rest) > 0 {
		c.t.Errorf("expected a clean close, got %.200q and error %v", rest, err)
	}
}

func (s *server) dialMany(count int) (clients []*client) {
	s.t.Helper()
	for range count {
		clients = append(clients, s.dial())
	}
	return clients
}

// readHeaders reads the response headers, and leaves the body unread.
func (c *client) readHeaders() *http.Response {
	c.t.Helper()
	r, err := http.ReadResponse(c.reader, nil)
	requireNoError(c.t, err)
	return r
}

// expectConnReusable fails if the last response left unread bytes or closed the connection.
func (c *client) expectConnReusable() {
	c.t.Helper()
	expectEqual(c.t, "the next response", c.get(buildEvalURL(`echo 'next';`)).body, "next")
}

func (c *client) expectRejection(status int) {
	c.t.Helper()
	r := c.read("GET")
	expectEqual(c.t, "status", r.StatusCode, status)
	expectEqual(c.t, "Connection: close", r.Close, true)
	c.expectClosed()
}

// buildNumberedText returns size bytes of non-repeating text, so that a digest detects reordering.
func buildNumberedText(size int) string {
	var text []byte
	for n := 0; len(text) < size; n++ {
		text = fmt.Appendf(text, "%d.", n)
	}
	return string(text[:size])
}

func (c *client) expectConnAborted() {
	c.t.Helper()
	if r, err := c.tryRead("GET"); err == nil {
		c.t.Errorf("expected an aborted connection, got status %d", r.StatusCode)
	}
}

// multipartContentType and buildUploadBody form a request with the form field "field" and the upload "file".
const multipartContentType = "Content-Type: multipart/form-data; boundary=BOUNDARY"

func buildUploadBody(content string) string {
	return "--BOUNDARY\r\nContent-Disposition: form-data; name=\"field\"\r\n\r\nvalue\r\n" +
		"--BOUNDARY\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a.txt\"\r\nContent-Type: text/plain\r\n\r\n" +
		content + "\r\n--BOUNDARY--\r\n"
}

const formContentType = "Content-Type: application/x-www-form-urlencoded"

func parsePort(address string) string {
	_, port, _ := net.SplitHostPort(address)
	return port
}
