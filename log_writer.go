package main

import (
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// If writing one record takes longer than logWriteTimeout, the reader of stderr is considered stalled.
const logWriteTimeout = 250 * time.Millisecond

// Queued lines are joined into one write until it has this many bytes.
const maxLogBatch = 16 << 10

// A logWriter writes from its own goroutine, because a write to a full pipe blocks. Callers wait for a slow reader.
// While the reader is stalled they do not wait, and entries that do not fit in queue are dropped and counted.
type logWriter struct {
	queue   chan logEntry
	stalled atomic.Bool
	dropped atomic.Int64
	lockFD  atomic.Int64 // see shareLock; -1 until then
}

// A logEntry is a line to write, or a channel to close when all earlier entries are written.
type logEntry struct {
	line []byte
	done chan struct{}
}

func newLogWriter(fd int) *logWriter {
	// The runtime opens two file descriptors for its first timer, and aborts if it cannot. Force that before RLIMIT_NOFILE can be reached.
	time.AfterFunc(time.Hour, func() {}).Stop()
	w := &logWriter{queue: make(chan logEntry, 256)}
	w.lockFD.Store(-1)
	go func() {
		var batch []byte
		for entry := range w.queue {
			batch = append(batch[:0], entry.line...)
			for entry.done == nil && len(w.queue) > 0 && len(batch) < maxLogBatch {
				entry = <-w.queue
				batch = append(batch, entry.line...)
			}
			w.writeLines(fd, batch)
			w.stalled.Store(false)
			if entry.done != nil {
				close(entry.done)
			}
		}
	}()
	return w
}

// shareLock makes each write hold a flock on the parent-death pipe, because the kernel interleaves writes to a pipe that
// exceed PIPE_BUF. flock needs an open file description per holder, hence the reopening. An fcntl lock would not, but it
// would make the kernel's deadlock detection fail OPcache's own lock.
func (w *logWriter) shareLock(parentDeathFD int) {
	unix.Fchmod(parentDeathFD, 0o444) // the master permits the reopening to supervisor.user
	fd, _ := unix.Open("/proc/self/fd/"+strconv.Itoa(parentDeathFD), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	w.lockFD.Store(int64(fd))
}

// writeLines avoids os.File.Write, which raises SIGPIPE when stderr is a broken pipe.
func (w *logWriter) writeLines(fd int, lines []byte) {
	if len(lines) == 0 {
		return
	}
	lockFD := int(w.lockFD.Load())
	for unix.Flock(lockFD, unix.LOCK_EX) == unix.EINTR {
	}
	defer unix.Flock(lockFD, unix.LOCK_UN)
	for len(lines) > 0 {
		switch n, err := unix.Write(fd, lines); err {
		case nil:
			lines = lines[n:]
		case unix.EAGAIN, unix.EINTR:
			pollFD(fd, unix.POLLOUT, -1)
		default:
			return
		}
	}
}

func (w *logWriter) enqueueLine(line []byte) {
	if !w.enqueueEntry(logEntry{line: line}) {
		w.dropped.Add(1)
	}
}

func (w *logWriter) enqueueEntry(entry logEntry) bool {
	select {
	case w.queue <- entry:
		return true
	default:
	}
	if w.stalled.Load() {
		return false
	}
	select {
	case w.queue <- entry:
		return true
	case <-time.After(logWriteTimeout):
		w.stalled.Store(true)
		return false
	}
}

// flushEntries waits until all queued lines are written, or the reader is stalled.
func (w *logWriter) flushEntries() {
	done := make(chan struct{})
	if w.stalled.Load() || !w.enqueueEntry(logEntry{done: done}) {
		return
	}
	select {
	case <-done:
	case <-time.After(logWriteTimeout):
		w.stalled.Store(true)
	}
}

// resetDroppedCount returns and resets the number of dropped lines. It returns 0 while the reader is stalled.
func (w *logWriter) resetDroppedCount() int64 {
	if w.dropped.Load() == 0 || w.stalled.Load() {
		return 0
	}
	return w.dropped.Swap(0)
}
