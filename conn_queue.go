package main

import (
	"cmp"
	"slices"
)

// A connection with input passes through one or two queues of its connTable. readyQueue holds those whose input has
// not been routed. A free worker runs their PHP requests directly. A busy worker moves them to waitingQueue,
// which is ordered by arrival and is served first. Either queue may still list a connection that has been closed.

func (t *connTable) hasQueuedConns() bool { return len(t.readyQueue) > 0 || len(t.waitingQueue) > 0 }

func (t *connTable) pushReady(c *conn) {
	if !c.queued {
		c.queued, c.queuedAt = true, t.now
		t.readyQueue = append(t.readyQueue, c)
	}
}

func (t *connTable) popReady() *conn {
	c := t.readyQueue[0]
	t.readyQueue[0] = nil
	if t.readyQueue = t.readyQueue[1:]; len(t.readyQueue) == 0 {
		t.readyQueue = t.readyQueueStorage[:0]
	}
	c.queued = false
	return c
}

// pushWaiting adds c, whose complete request needs PHP and arrived at queuedAt, to waitingQueue.
func (t *connTable) pushWaiting(c *conn, queuedAt monotonicTime) {
	c.state, c.queuedAt, c.deadline = connWaiting, queuedAt, noDeadline
	c.req.droppedHeader = "" // it was logged when the request was first routed
	index, _ := slices.BinarySearchFunc(t.waitingQueue, queuedAt+1, func(other *conn, limit monotonicTime) int {
		return cmp.Compare(other.queuedAt, limit)
	})
	t.waitingQueue = slices.Insert(t.waitingQueue, index, c)
	t.publishWaiting()
}

// removeWaiting removes the count oldest connections from waitingQueue.
func (t *connTable) removeWaiting(count int) {
	clear(t.waitingQueue[:count])
	t.waitingQueue = t.waitingQueue[count:]
	t.publishWaiting()
}

// publishWaiting lets the master count this worker's waiting requests, and peers compare their age.
func (t *connTable) publishWaiting() {
	if len(t.waitingQueue) > 0 {
		t.entry.oldestWaitingAt.Store(int64(t.waitingQueue[0].queuedAt))
	}
	t.entry.waitingCount.Store(int64(len(t.waitingQueue)))
}

// popQueued returns the connection that has waited longest, with its available input read.
func (t *connTable) popQueued() *conn {
	if len(t.waitingQueue) == 0 {
		return t.readNextReady()
	}
	c := t.waitingQueue[0]
	t.removeWaiting(1)
	if c.state == connWaiting {
		c.state = connReady
	}
	return c
}

func (t *connTable) readNextReady() *conn {
	c := t.popReady()
	if c.state == connIdle || c.state == connReading {
		t.readRequest(c)
	}
	return c
}
