package main

import (
	"slices"

	"golang.org/x/sys/unix"
)

// appendTo adds the whole state of c to message. c must not be in connRunning.
func (c *conn) appendTo(message *handoffMessage) {
	header := handoffHeader{
		State: uint8(c.state), CloseAfterResponse: c.closeAfterResponse, IsSpool: c.output.isSpool,
		Deadline: c.deadline, LingerDeadline: c.lingerDeadline, QueuedAt: c.queuedAt, FileRange: c.output.outputRange,
	}
	var request []byte
	if c.req != nil {
		request, header.Position = c.req.buf, c.req.parserPosition
	}
	fds := []int{c.fd}
	if fileFD := max(c.bodyFD, c.output.fileFD); fileFD >= 0 { // endResponse has closed bodyFD if there is output
		fds = append(fds, fileFD)
	}
	message.appendConn(header, request, c.output.memory, fds...)
}

// handOffConns sends conns to the queue of queueFD, connsPerMessage at a time, and closes those that it has sent.
// It returns their number, which is less than len(conns) if the queue is full.
func (t *connTable) handOffConns(queueFD int, conns []*conn, connsPerMessage int) (sentCount int) {
	t.corks.uncorkAll()
	for batch := range slices.Chunk(conns, connsPerMessage) {
		var message handoffMessage
		for _, c := range batch {
			if c.state != connClosed {
				c.appendTo(&message)
			}
		}
		if len(message.fds) > 0 && t.queues.send(queueFD, message) != nil {
			break
		}
		for _, c := range batch {
			t.closeConn(c)
		}
		sentCount += len(batch)
	}
	return sentCount
}

// adoptConns receives one message from the queue of queueFD, and resumes each connection in its previous state.
func (t *connTable) adoptConns(queueFD int) error {
	message, err := receiveHandoff(queueFD, t.fdLimit)
	for len(message.fds) > 0 {
		header, request, output, socketFD, fileFD := message.popConn()
		c := t.addConn(socketFD, header.Deadline)
		c.state, c.closeAfterResponse, c.lingerDeadline = connState(header.State), header.CloseAfterResponse, header.LingerDeadline
		rejectionStatus := 0
		if len(request) > 0 {
			rejectionStatus = t.acquireRequest(c).restoreRequest(request, header.Position)
		}
		if c.state == connWriting {
			c.output = outputBuffer{slices.Clone(output), dupAboveSelectLimit(fileFD), header.FileRange, header.IsSpool}
			c.resetsOnClose = c.closeAfterResponse // the sender may have set it
			t.entry.spooledBytes.Add(c.output.getSpooledBytes())
		} else {
			c.bodyFD = dupAboveSelectLimit(fileFD)
		}
		switch {
		case header.HasFile && fileFD < 0: // the kernel dropped the descriptor
			t.closeConn(c)
		case rejectionStatus != 0 && c.state != connWriting: // the sender is another version of rapira
			t.rejectRequest(c, rejectionStatus)
		case c.state == connWaiting:
			t.pushWaiting(c, header.QueuedAt)
		case c.state == connWriting:
			t.setEpollEvents(c, unix.EPOLLOUT)
		case c.state == connLingering:
			t.setEpollEvents(c, unix.EPOLLIN)
		default:
			t.pushReady(c)
		}
	}
	return err
}
