package main

import (
	"os"
	"runtime/debug"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	maxBodyInMemory  = 64 << 10
	initialReadSize  = 4 << 10
	maxReadSize      = 64 << 10
	maxReadsPerEvent = 8 // so that one fast upload does not delay the other connections
	maxFreeRequests  = 16

	// While more than maxUncompactedRequests are in progress, an upload that waits for input keeps at most maxStalledBytes in memory.
	maxUncompactedRequests = 64
	maxStalledBytes        = 8 << 10
	minPeakToReleaseMemory = 256 // requests in progress
)

// readRequest reads and parses the available input of c. Afterwards c is ready, waiting for input, rejected or closed.
func (t *connTable) readRequest(c *conn) {
	if c.state == connReading && !t.parseInput(c) {
		return // the request was pipelined, or another worker had read it
	}
	if c.isCompacted && len(t.requestFreeList) > 0 {
		t.replaceRequest(c, t.popFreeRequest())
	}
	for range maxReadsPerEvent {
		r := t.acquireRequest(c)
		// The buffer grows with the bytes received, never with Content-Length.
		if readSize := min(max(int(r.BodySize), len(r.buf), initialReadSize), maxReadSize); cap(r.buf)-len(r.buf) < readSize/2 {
			r.buf = slices.Grow(r.buf, readSize)
		}
		unused := r.buf[len(r.buf):min(cap(r.buf), len(r.buf)+maxReadSize)]
		n, err := recvNonblocking(c.fd, unused, 0)
		if err == unix.EAGAIN {
			break
		}
		if n == 0 {
			t.closeConn(c)
			return
		}
		r.buf = r.buf[:len(r.buf)+n]
		if c.state == connIdle && string(r.buf) == "\r\n" { // some clients send a CRLF after a body
			break
		}
		// The timeout applies to the header section as a whole, and to each read of the body.
		if c.state == connIdle || r.State >= stateBody {
			t.setDeadline(c, t.now.add(t.cfg.KeepaliveTimeout))
		}
		c.state = connReading
		if !t.parseInput(c) {
			return
		}
		if n < len(unused) {
			break
		}
	}
	if c.state == connReading {
		t.compactRequest(c)
		t.waitReadable(c)
	} else {
		t.keepIdleOrClose(c)
	}
}

// keepIdleOrClose handles an idle connection that has no input. It is closed only if the pool is stopping.
func (t *connTable) keepIdleOrClose(c *conn) {
	t.releaseRequest(c)
	if t.phase >= phaseDraining && t.isPoolStopping() {
		t.closeConn(c)
	} else {
		t.waitReadable(c)
	}
}

// parseInput parses the buffered input of c, and reports whether the request needs more.
func (t *connTable) parseInput(c *conn) bool {
	r := c.req
	wasInHeaders := r.State < stateBody
	status := r.parse(t.cfg)
	if status == 0 && (r.BodySize > maxBodyInMemory || c.bodyFD >= 0) {
		if err := c.spoolBody(); err != nil {
			logs.http.Error("cannot spool a request body", "directory", os.TempDir(), "error", err)
			status = statusInternalServerError
		}
	}
	switch {
	case status != 0:
		t.rejectRequest(c, status)
	case r.State == stateComplete:
		c.state = connReady
	case wasInHeaders && r.State >= stateBody:
		t.setDeadline(c, t.now.add(t.cfg.KeepaliveTimeout))
		if r.expectsContinue {
			const response = "HTTP/1.1 100 Continue\r\n\r\n"
			// If nothing is sent, the client sends the body after its own timeout. A partial write would corrupt the response.
			if n, _ := sendNonblocking(c.fd, []byte(response), 0); n != 0 && n != len(response) {
				t.closeConn(c)
			}
		}
	}
	return c.state == connReading
}

// spoolBody moves the buffered part of the request body to c.bodyFD.
func (c *conn) spoolBody() (err error) {
	if c.bodyFD < 0 {
		if c.bodyFD, err = openTempFile(); err != nil {
			return err
		}
	}
	body := c.req.body()
	if err = writeAt(c.bodyFD, body, c.req.BodySize-int64(len(body))); err == nil {
		c.req.discardBody()
	}
	return err
}

// compactRequest frees the buffer of an upload that waits for input, so that many stalled uploads cost little memory.
func (t *connTable) compactRequest(c *conn) {
	if t.requestCount <= maxUncompactedRequests || c.req.State < stateBody {
		return
	}
	// Spooling a small body is optional, so it leaves most descriptors alone, and a failure keeps the body in memory.
	if c.bodyFD < 0 && len(c.req.body()) > maxStalledBytes && t.connCount < t.fdLimit/4 && c.spoolBody() != nil {
		closeFD(&c.bodyFD)
	}
	if cap(c.req.buf) > 2*len(c.req.buf)+maxStalledBytes {
		t.replaceRequest(c, &request{})
		c.isCompacted = true
	}
}

// replaceRequest copies the request of c into replacement, and frees the original.
func (t *connTable) replaceRequest(c *conn, replacement *request) {
	replacement.restoreRequest(c.req.buf, c.req.parserPosition)
	t.pushFreeRequest(c.req)
	c.req, c.isCompacted = replacement, false
}

// acquireRequest returns c.req, which it allocates on demand so that an idle connection stays small.
func (t *connTable) acquireRequest(c *conn) *request {
	if c.req == nil {
		c.req = t.popFreeRequest()
		t.requestCount++
		t.peakRequestCount = max(t.peakRequestCount, t.requestCount)
	}
	return c.req
}

func (t *connTable) releaseRequest(c *conn) {
	if c.req != nil {
		t.pushFreeRequest(c.req)
		t.requestCount--
		c.req, c.isCompacted = nil, false
	}
}

func (t *connTable) popFreeRequest() (r *request) {
	last := len(t.requestFreeList) - 1
	if last < 0 {
		return &request{}
	}
	r, t.requestFreeList = t.requestFreeList[last], t.requestFreeList[:last]
	return r
}

// pushFreeRequest keeps r for reuse, unless the list is full or r is a compacted copy, whose buffer would have to grow.
func (t *connTable) pushFreeRequest(r *request) {
	if len(t.requestFreeList) < maxFreeRequests && cap(r.buf) >= initialReadSize {
		r.resetRequest(nil)
		t.requestFreeList = append(t.requestFreeList, r)
	}
}

// releaseMemory returns unused buffers to the kernel after a peak. Go's collector would take minutes in an idle process.
func (t *connTable) releaseMemory() {
	if t.peakRequestCount >= minPeakToReleaseMemory && t.requestCount <= t.peakRequestCount/4 {
		t.peakRequestCount = t.requestCount
		debug.FreeOSMemory()
	}
}
