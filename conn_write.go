package main

import "golang.org/x/sys/unix"

const (
	maxOutputInMemory = 128 << 10
	maxSendfileSize   = 2 << 20 // per event, so that one fast download does not delay the other connections
)

// An outputBuffer holds output that the socket has not accepted: first memory, then a range of a file.
type outputBuffer struct {
	memory []byte
	fileFD int // a spool file, a static file, or -1
	outputRange
	isSpool bool
}

func (b *outputBuffer) isEmpty() bool { return len(b.memory) == 0 && b.fileFD < 0 }

// writeOutput sends data, and buffers what the socket does not accept. It is for a whole response of
// at most maxOutputInMemory bytes, which always fits. PHP's output goes through worker.writeBlocking.
func (t *connTable) writeOutput(c *conn, data []byte, more bool) {
	if data = data[t.sendOutput(c, data, more):]; len(data) > 0 {
		t.bufferOutput(c, data)
	}
}

// sendOutput writes to the socket unless older output is buffered, and returns the number of bytes consumed.
// If more is set, the kernel delays a final partial packet. On an error it closes c and consumes all of data.
func (t *connTable) sendOutput(c *conn, data []byte, more bool) int {
	if !c.output.isEmpty() {
		return 0
	}
	flags := 0
	if more {
		flags = unix.MSG_MORE
	}
	n, err := sendNonblocking(c.fd, data, flags)
	if err != nil && err != unix.EAGAIN {
		t.closeConn(c)
		return len(data)
	}
	return n
}

// bufferOutput appends to c.output as much of data as the limits allow, and returns the number of bytes consumed.
func (t *connTable) bufferOutput(c *conn, data []byte) int {
	b := &c.output
	if b.isEmpty() {
		t.setDeadline(c, t.now.add(t.cfg.WriteTimeout))
	}
	defer t.setEpollEvents(c, unix.EPOLLOUT)
	if b.fileFD >= 0 || len(b.memory)+len(data) > maxOutputInMemory {
		if n := t.spoolOutput(b, data); n > 0 || b.fileFD >= 0 {
			return n
		}
	}
	n := min(len(data), maxOutputInMemory-len(b.memory))
	b.memory = append(b.memory, data[:n]...)
	return n
}

// writeFile sends length bytes of a file, from offset, after the buffered output. It takes ownership of fd.
func (t *connTable) writeFile(c *conn, fd int, offset, length int64) {
	if c.state == connClosed {
		unix.Close(fd)
		return
	}
	c.output.fileFD, c.output.Offset, c.output.End = dupAboveSelectLimit(fd), offset, offset+length
	t.setDeadline(c, t.now.add(t.cfg.WriteTimeout))
	t.flushOutput(c)
}

// flushOutput makes one write from c.output, and reports whether c is still open.
func (t *connTable) flushOutput(c *conn) bool {
	b := &c.output
	if b.isEmpty() {
		return c.state != connClosed
	}
	var n int
	var err error
	if len(b.memory) > 0 {
		n, err = sendNonblocking(c.fd, b.memory, 0)
		b.memory = b.memory[n:]
	} else {
		n, err = unix.Sendfile(c.fd, b.fileFD, &b.Offset, int(min(b.End-b.Offset, maxSendfileSize)))
	}
	switch {
	case err == unix.EAGAIN:
	case n <= 0: // the client has disconnected, or the file was truncated
		t.closeConn(c)
	case len(b.memory) == 0 && b.Offset == b.End:
		t.discardOutput(c)
		c.deadline = noDeadline
	default:
		t.freeSentBlocks(b)
		t.setDeadline(c, t.now.add(t.cfg.WriteTimeout))
	}
	return c.state != connClosed
}

func (t *connTable) discardOutput(c *conn) {
	if c.output.isSpool {
		t.entry.spooledBytes.Add(-c.output.getSpooledBytes())
	}
	closeFD(&c.output.fileFD)
	c.output = outputBuffer{fileFD: -1}
}

// endResponse is called after the last write of a response.
func (t *connTable) endResponse(c *conn) {
	closeFD(&c.bodyFD)
	switch {
	case c.state == connClosed:
		t.releaseRequest(c)
	case c.output.isEmpty():
		t.finishRequest(c)
	default:
		c.state = connWriting
		t.setEpollEvents(c, unix.EPOLLOUT)
	}
}
