package main

import (
	"bytes"
	"fmt"
	"net/http"
)

// A request is the HTTP request of a case, and the expected response.
type request struct {
	path      string
	headers   []string
	bodyBytes int // a positive value makes the request a POST
	isUpload  bool

	expectedStatus int
	expectedText   string // a substring of the body
	expectedBytes  int    // the length of the body; 0 accepts any length
}

const boundary = "------------------------4f0c7d19b2e6a853"

func newFileRequest(size int) request {
	return request{path: fmt.Sprintf("/%d.pdf", size), expectedBytes: size}
}

func newDownloadRequest(size int) request {
	return request{path: fmt.Sprintf("/?bytes=%d", size), expectedBytes: size}
}

func newPostRequest(size int) request {
	return request{
		path: "/", headers: []string{"Content-Type: application/octet-stream"},
		bodyBytes: size, expectedText: fmt.Sprintf("received %d bytes", size),
	}
}

func newUploadRequest(size int) request {
	r := newPostRequest(size)
	r.headers, r.isUpload = []string{"Content-Type: multipart/form-data; boundary=" + boundary}, true
	return r
}

func makePayload(size int) []byte {
	return bytes.Repeat([]byte("x"), size)
}

// encode returns the request in wire format.
func (r request) encode() []byte {
	method, body := "GET", makePayload(r.bodyBytes)
	if r.isUpload {
		const part = `Content-Disposition: form-data; name="file"; filename="file.bin"`
		body = fmt.Appendf(nil, "--%s\r\n%s\r\n\r\n%s\r\n--%[1]s--\r\n", boundary, part, body)
	}
	var headers []byte
	for _, header := range r.headers {
		headers = fmt.Appendf(headers, "%s\r\n", header)
	}
	if len(body) > 0 {
		method, headers = "POST", fmt.Appendf(headers, "Content-Length: %d\r\n", len(body))
	}
	return fmt.Appendf(nil, "%s %s HTTP/1.1\r\nHost: localhost\r\n%s\r\n%s", method, r.path, headers, body)
}

func (r request) validateResponse(response *http.Response, body []byte) error {
	switch {
	case response.StatusCode != r.expectedStatus:
		return fmt.Errorf("status %d, expected %d: %.200q", response.StatusCode, r.expectedStatus, body)
	case r.expectedBytes > 0 && len(body) != r.expectedBytes:
		return fmt.Errorf("body of %d bytes, expected %d", len(body), r.expectedBytes)
	case !bytes.Contains(body, []byte(r.expectedText)):
		return fmt.Errorf("body does not contain %q: %.200q", r.expectedText, body)
	}
	return nil
}
