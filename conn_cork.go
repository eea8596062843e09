package main

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxCorkWriteGap = 20 * time.Microsecond // between two writes of one stream
	minReadyToCork  = 3                     // so that the worker still has requests to serve when it wakes the clients
	maxCorkDelay    = 800 * time.Microsecond
	maxCorkedConns  = 32
)

// A corkSet holds the connections whose last write used MSG_MORE, so that its data waits in the kernel.
// The data is sent by uncorkAll, which every poll calls, or when the process dies. worker.mu guards all fields.
type corkSet struct {
	corked       []*conn
	corkedAt     monotonicTime // of the first write in corked
	lastOutputAt monotonicTime
}

// shouldCork reports whether a write should wait for those that follow it: the end of a response while
// readyCount other requests are queued, or part of a stream that comes gap after the previous write.
// delay is how long earlier writes have waited. Waking the client is the largest cost of a small write:
// it was a quarter of the CPU time of a small classic request.
func shouldCork(isFinal bool, readyCount, corkedCount int, gap, delay time.Duration) bool {
	if delay+gap > maxCorkDelay || corkedCount == maxCorkedConns {
		return false
	}
	if isFinal {
		return readyCount >= minReadyToCork
	}
	return gap < maxCorkWriteGap
}

// tryCork reports whether the next write to c should use MSG_MORE. If not, it uncorks all connections.
func (s *corkSet) tryCork(c *conn, isFinal bool, readyCount int, now monotonicTime) bool {
	gap := now.sub(s.lastOutputAt)
	s.lastOutputAt = now
	corkedAt := now
	if len(s.corked) > 0 {
		corkedAt = s.corkedAt
	}
	if c.corkUnsupported || !shouldCork(isFinal, readyCount, len(s.corked), gap, now.sub(corkedAt)) {
		s.uncorkAll()
		return false
	}
	s.corkedAt = corkedAt
	if !slices.Contains(s.corked, c) {
		s.corked = append(s.corked, c)
	}
	return true
}

func (s *corkSet) uncorkAll() {
	for _, c := range s.corked {
		if c.state != connClosed {
			// Setting TCP_NODELAY again sends the pending data.
			c.corkUnsupported = unix.SetsockoptInt(c.fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1) == unix.EOPNOTSUPP
		}
	}
	s.corked = s.corked[:0]
}

// tryCork reports whether the next write to c should use MSG_MORE.
func (t *connTable) tryCork(c *conn, isFinal bool) bool {
	// The FIN of a connection that is about to close can share the last packet.
	return isFinal && c.closeAfterResponse || t.corks.tryCork(c, isFinal, len(t.readyQueue), t.now)
}
