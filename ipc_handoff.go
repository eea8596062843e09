package main

import (
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	maxConnsPerMessage = 120 // two descriptors each and the memfd must not exceed maxFDsPerMessage

	// Every message of the request queue is padded to this size, so that SIOCINQ gives their number.
	requestMessageSize = 2 << 10
	// A larger message of the connection queue has its payload in a memfd. The queue then holds
	// several hundred messages, whatever their connections have buffered.
	maxConnMessageSize = 256
	// The default net.core.wmem_max, so that the queues have the same capacity on every host.
	queueBufferSize = 212992
)

// The first byte of a message says where its payload is.
const (
	payloadInline byte = iota
	payloadInMemfd
)

// handoffQueues is a socket pair that all workers share. Each direction is one queue, named here by the
// descriptor to receive from. Connections travel with SCM_RIGHTS, and the kernel owns them while they are queued.
type handoffQueues struct {
	requestFD int // the request queue: one request that waits for PHP per message, taken only by a free worker
	connFD    int // the connection queue: batches of connections in any state, taken like those of a listener
}

func newHandoffQueues() (q handoffQueues, err error) {
	q.requestFD, q.connFD, err = newChannel()
	unix.SetsockoptInt(q.requestFD, unix.SOL_SOCKET, unix.SO_SNDBUF, queueBufferSize)
	unix.SetsockoptInt(q.connFD, unix.SOL_SOCKET, unix.SO_SNDBUF, queueBufferSize)
	return q, err
}

// A handoffHeader describes one connection. In a payload, the request bytes and then the output bytes follow it.
type handoffHeader struct {
	State                       uint8 // a connState; 0 is connIdle
	CloseAfterResponse, IsSpool bool
	HasFile                     bool // a second descriptor: the request body, or else the output
	RequestBytes, OutputBytes   int32

	Deadline, LingerDeadline, QueuedAt monotonicTime
	Position                           parserPosition
	FileRange                          outputRange
}

// An outputRange is the part of a file that remains to be sent.
type outputRange struct {
	Offset, End int64
	FreedUpTo   int64 // in a spool file, the blocks before this offset are deallocated
}

// A handoffMessage is a batch of connections.
type handoffMessage struct {
	payload []byte
	fds     []int
}

func (m *handoffMessage) appendConn(header handoffHeader, request, output []byte, fds ...int) {
	header.RequestBytes, header.OutputBytes, header.HasFile = int32(len(request)), int32(len(output)), len(fds) > 1
	m.payload, _ = binary.Append(m.payload, binary.NativeEndian, header)
	m.payload, m.fds = append(append(m.payload, request...), output...), append(m.fds, fds...)
}

// popConn removes the first connection. fileFD is -1 if it has no file.
func (m *handoffMessage) popConn() (header handoffHeader, request, output []byte, socketFD, fileFD int) {
	size, _ := binary.Decode(m.payload, binary.NativeEndian, &header)
	rest := m.payload[size:]
	request, rest = rest[:header.RequestBytes], rest[header.RequestBytes:]
	output, m.payload = rest[:header.OutputBytes], rest[header.OutputBytes:]
	socketFD, fileFD, m.fds = m.fds[0], -1, m.fds[1:]
	if header.HasFile && len(m.fds) > 0 {
		fileFD, m.fds = m.fds[0], m.fds[1:]
	}
	return header, request, output, socketFD, fileFD
}

// send adds m to the queue that is received from queueFD, without blocking. The caller still owns m.fds.
func (q handoffQueues) send(queueFD int, m handoffMessage) error {
	senderFD, maxSize := q.requestFD, maxConnMessageSize
	if queueFD == q.requestFD {
		senderFD, maxSize = q.connFD, requestMessageSize
	}
	data, fds := make([]byte, 1, maxSize), m.fds
	if len(m.payload) < maxSize {
		data[0], data = payloadInline, append(data, m.payload...)
	} else {
		memfd, err := createSealedMemfd("handoff", m.payload, unix.F_SEAL_SHRINK)
		if err != nil {
			return err
		}
		defer unix.Close(memfd)
		data[0], fds = payloadInMemfd, slices.Concat([]int{memfd}, fds)
	}
	if queueFD == q.requestFD {
		data = data[:requestMessageSize]
	}
	return unix.Sendmsg(senderFD, data, unix.UnixRights(fds...), nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
}

// receiveHandoff takes one message from queueFD, without blocking. fdLimit is this process's limit on open files.
func receiveHandoff(queueFD, fdLimit int) (handoffMessage, error) {
	// The kernel closes descriptors that exceed the receiver's limit, so the capacity is checked first.
	lowestFreeFD, err := unix.FcntlInt(uintptr(queueFD), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return handoffMessage{}, err
	}
	unix.Close(lowestFreeFD)
	if lowestFreeFD+2*computeConnsPerMessage(fdLimit)+1 > fdLimit {
		return handoffMessage{}, unix.EMFILE
	}
	data := make([]byte, requestMessageSize)
	n, fds, err := receiveFDs(queueFD, data, maxFDsPerMessage, unix.MSG_DONTWAIT)
	if err != nil || len(fds) == 0 {
		return handoffMessage{}, err
	}
	if data[0] == payloadInline {
		return handoffMessage{data[1:n], fds}, nil
	}
	defer unix.Close(fds[0])
	size, _ := unix.Seek(fds[0], 0, unix.SEEK_END)
	payload := make([]byte, size)
	_, err = unix.Pread(fds[0], payload, 0)
	return handoffMessage{payload, fds[1:]}, err
}

// countRequests returns the length of the request queue.
func (q handoffQueues) countRequests() int {
	size, _ := unix.IoctlGetUint32(q.requestFD, unix.SIOCINQ)
	return int(size) / requestMessageSize
}

func (q handoffQueues) isEmpty() bool {
	return pollFD(q.requestFD, unix.POLLIN, 0)|pollFD(q.connFD, unix.POLLIN, 0) == 0
}

// computeConnsPerMessage keeps a message small enough for a receiver whose limit on open files is fdLimit.
func computeConnsPerMessage(fdLimit int) int { return min(max(fdLimit/32, 1), maxConnsPerMessage) }

// sendNewConns sends sockets from which nothing has been read to the connection queue, and closes them.
// It returns those that did not fit.
func (q handoffQueues) sendNewConns(fds []int, deadline monotonicTime) (unsent []int) {
	for batch := range slices.Chunk(fds, computeConnsPerMessage(getFDLimit())) {
		var message handoffMessage
		for _, fd := range batch {
			message.appendConn(handoffHeader{Deadline: deadline}, nil, nil, fd)
		}
		if q.send(q.connFD, message) != nil {
			break
		}
		for _, fd := range batch {
			unix.Close(fd)
		}
		fds = fds[len(batch):]
	}
	return fds
}

// shutdownListener frees the port of a listener in every process that has it open. shutdown(2) resets the connections
// that are not yet accepted, so they are first moved to the connection queue, with deadline as their timeout.
// The caller owns the returned sockets, which did not fit.
func (q handoffQueues) shutdownListener(listener int, deadline monotonicTime) (unsent []int) {
	batchSize := computeConnsPerMessage(getFDLimit())
	for {
		fd, err := accept(listener)
		if err != nil {
			unix.Shutdown(listener, unix.SHUT_RDWR)
			return q.sendNewConns(unsent, deadline)
		}
		if unsent = append(unsent, fd); len(unsent)%batchSize == 0 {
			unsent = q.sendNewConns(unsent, deadline)
		}
	}
}
