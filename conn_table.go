package main

import (
	"time"

	"golang.org/x/sys/unix"
)

const (
	lingerTimeout      = 2 * time.Second        // between reads from a client that has its last response
	expiryScanInterval = 100 * time.Millisecond // the minimum, because each scan visits every connection
	scratchBufferSize  = 128 << 10
)

// A connTable owns a worker's client connections and advances their state machines.
// None of its methods blocks. worker.mu guards all fields.
type connTable struct {
	*loopState
	poller *poller
	corks  corkSet

	conns      []*conn // indexed by descriptor
	connCount  int
	nextExpiry monotonicTime // no conn.deadline is checked before this

	waitingQueue      []*conn // see conn_queue.go
	readyQueue        []*conn
	readyQueueStorage [256]*conn

	requestFreeList  []*request
	requestCount     int // connections that have a request buffer
	peakRequestCount int // since memory was last released
	scratchBuffer    []byte
	spoolGrant       int64 // see computeSpoolGrant
	spoolErrorLog    errorLogLimiter
	date             dateCache
}

// addConn takes ownership of fd.
func (t *connTable) addConn(fd int, deadline monotonicTime) *conn {
	c := &conn{fd: dupAboveSelectLimit(fd), bodyFD: -1, output: outputBuffer{fileFD: -1}}
	for c.fd >= len(t.conns) {
		t.conns = append(t.conns, nil)
	}
	t.conns[c.fd] = c
	t.connCount++
	t.setDeadline(c, deadline)
	return c
}

// findConn returns the connection whose socket is fd, or nil.
func (t *connTable) findConn(fd int) *conn {
	if fd < len(t.conns) {
		return t.conns[fd]
	}
	return nil
}

// all iterates over the open connections.
func (t *connTable) all(yield func(*conn) bool) {
	for _, c := range t.conns {
		if c != nil && !yield(c) {
			return
		}
	}
}

// closeConn closes this process's descriptors for c. The client is unaffected if c was handed off.
func (t *connTable) closeConn(c *conn) {
	if c.state == connClosed {
		return
	}
	// close(2) leaves the epoll entry while a copy of the descriptor exists, as in a subprocess before its exec.
	if c.epollEvents != 0 {
		t.poller.removeFD(c.fd)
	}
	unix.RawSyscall(unix.SYS_CLOSE, uintptr(c.fd), 0, 0)
	t.conns[c.fd] = nil
	t.connCount--
	t.discardOutput(c)
	closeFD(&c.bodyFD)
	if c.state != connRunning { // otherwise endResponse releases it
		t.releaseRequest(c)
	}
	c.state = connClosed
}

func (t *connTable) setDeadline(c *conn, deadline monotonicTime) {
	c.deadline = deadline
	t.nextExpiry = min(t.nextExpiry, deadline)
}

// setEpollEvents sets the events for which epoll reports c. It closes c if that fails.
func (t *connTable) setEpollEvents(c *conn, events uint32) {
	var err error
	switch {
	case events == c.epollEvents:
		return
	case events == 0:
		err = t.poller.removeFD(c.fd)
	case c.epollEvents == 0:
		err = t.poller.addFD(c.fd, events)
	default:
		err = t.poller.modifyFD(c.fd, events)
	}
	c.epollEvents = events
	if err != nil {
		logs.http.Error("cannot register a connection with epoll", "error", err)
		t.closeConn(c)
	}
}

// handleEvent advances c after epoll has reported events for it.
func (t *connTable) handleEvent(c *conn, events uint32) {
	switch c.state {
	case connIdle:
		if t.pushReady(c); t.phase >= phaseExiting {
			t.setEpollEvents(c, 0) // its input stays unread while the connection queue is full
		}
	case connReading:
		if t.readRequest(c); c.state == connReady {
			t.pushReady(c)
		}
	case connReady, connWaiting:
		t.setEpollEvents(c, 0)
	case connRunning:
		if events&(unix.EPOLLERR|unix.EPOLLHUP) != 0 {
			t.closeConn(c)
		} else if t.flushOutput(c) && c.output.isEmpty() {
			t.setEpollEvents(c, 0)
		}
	case connWriting:
		if t.flushOutput(c) && c.output.isEmpty() {
			t.finishRequest(c)
		}
	case connLingering:
		t.discardInput(c)
	}
}

// finishRequest closes c or prepares it for its next request, after the last byte of a response is sent.
func (t *connTable) finishRequest(c *conn) {
	if c.resetsOnClose {
		c.setResetOnClose(false)
	}
	pipelined := c.req.pipelinedBytes()
	switch {
	case c.closeAfterResponse && c.req.State == stateComplete && c.req.closeRequested && len(pipelined) == 0:
		t.releaseRequest(c)
		t.closeConn(c)
	case c.closeAfterResponse:
		// close(2) with unread input sends a reset, which may discard the response at the client.
		unix.Shutdown(c.fd, unix.SHUT_WR)
		t.releaseRequest(c)
		c.state = connLingering
		t.setDeadline(c, t.now.add(lingerTimeout))
		c.lingerDeadline = t.now.add(t.cfg.KeepaliveTimeout)
		t.setEpollEvents(c, unix.EPOLLIN)
	case len(pipelined) > 0:
		c.req.resetRequest(pipelined)
		c.state = connReading
		t.setDeadline(c, t.now.add(t.cfg.KeepaliveTimeout))
		t.pushReady(c)
	default:
		t.releaseRequest(c)
		c.state = connIdle
		t.setDeadline(c, t.now.add(t.cfg.KeepaliveTimeout))
		t.waitReadable(c)
	}
}

// waitReadable registers c for input. In a pool stop an idle c is queued instead, to be read once more and closed.
func (t *connTable) waitReadable(c *conn) {
	if t.phase >= phaseDraining && c.state == connIdle && t.isPoolStopping() {
		t.pushReady(c)
	} else {
		t.setEpollEvents(c, unix.EPOLLIN)
	}
}

func (t *connTable) discardInput(c *conn) {
	if n, err := recvNonblocking(c.fd, t.getScratchBuffer(), 0); n > 0 {
		t.setDeadline(c, min(t.now.add(lingerTimeout), c.lingerDeadline))
	} else if err != unix.EAGAIN {
		t.closeConn(c)
	}
}

// expireConns ends the connections whose deadline has passed.
func (t *connTable) expireConns() {
	t.nextExpiry = noDeadline
	for c := range t.all {
		switch {
		case c.deadline > t.now || c.queued:
			t.nextExpiry = min(t.nextExpiry, c.deadline)
		case !c.output.isEmpty() && t.retryWrite(c):
		case c.state == connReading:
			t.rejectRequest(c, statusRequestTimeout)
		default:
			t.closeConn(c)
		}
	}
	t.nextExpiry = max(t.nextExpiry, t.now.add(expiryScanInterval))
}

// retryWrite reports whether one more write makes progress. Epoll reports nothing until a third of the
// socket's buffer is free, which for a slow client may take longer than http.write_timeout_secs.
func (t *connTable) retryWrite(c *conn) bool {
	t.handleEvent(c, 0)
	return c.deadline > t.now
}

// getScratchBuffer returns a buffer whose content is valid until the next call of a connTable method
// that reads. It is allocated on first use, so an idle worker does not have it.
func (t *connTable) getScratchBuffer() []byte {
	if t.scratchBuffer == nil {
		t.scratchBuffer = make([]byte, scratchBufferSize)
	}
	return t.scratchBuffer
}
