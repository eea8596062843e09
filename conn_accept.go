package main

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	acceptRetryDelay = 100 * time.Millisecond // a worker that is out of descriptors leaves new connections to its peers
	busyAcceptDelay  = 10 * time.Millisecond
	maxBusyAccepts   = 32 // per source and poll
)

const connLimitMessage = "cannot take new connections for now; raise the limit on open files"

var errTooManyConnections = errors.New("too many open connections")

// An acceptor adds connections to a connTable from the sources that all workers poll:
// the listeners and the handoff queues. worker.mu guards all fields.
type acceptor struct {
	*loopState
	table *connTable

	listeners    []int
	ownListeners bool // the master bound them, so no service manager keeps them for the next master

	isAccepting     bool          // the sources are registered with epoll
	pausedUntil     monotonicTime // after an error
	busyPausedUntil monotonicTime // see acceptWhileBusy

	acceptErrorLog, connLimitErrorLog errorLogLimiter
}

// lowerFDLimit lowers this process's limit on open files, and returns it. The kernel counts a user's descriptors
// in flight against the sender's limit, so at equal limits a full handoff queue would fail the master's spawn requests.
func lowerFDLimit() int {
	var limit unix.Rlimit
	unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	limit.Cur -= min(limit.Cur/4, 256)
	unix.Setrlimit(unix.RLIMIT_NOFILE, &limit)
	return getFDLimit()
}

// setAccepting adds the sources to epoll, or removes them. With EPOLLEXCLUSIVE the kernel wakes one
// worker, and skips those that are not inside epoll_wait.
func (a *acceptor) setAccepting(enable bool) {
	if enable == a.isAccepting {
		return
	}
	a.isAccepting = enable
	for _, fd := range append([]int{a.queues.requestFD, a.queues.connFD}, a.listeners...) {
		if !enable {
			a.table.poller.removeFD(fd)
		} else if err := a.table.poller.addFD(fd, unix.EPOLLIN|unix.EPOLLEXCLUSIVE); err != nil {
			a.acceptErrorLog.logOnce(err, "cannot register a listener with epoll; check fs.epoll.max_user_watches")
			a.pausedUntil = a.now.add(acceptRetryDelay)
			a.setAccepting(false)
			return
		}
	}
	a.entry.acceptingSince.Store(int64(a.now))
}

// updateAccepting registers the sources if this worker has capacity, and reports whether it is at its connection limit.
// A worker that stayed registered at the limit would consume the wake-up meant for a peer.
func (a *acceptor) updateAccepting() (atLimit bool) {
	var err error
	if atLimit = a.isAtConnLimit(); atLimit {
		err = errTooManyConnections
	}
	a.connLimitErrorLog.logOnce(err, connLimitMessage, "limit", a.fdLimit)
	a.setAccepting(!atLimit && a.now >= a.pausedUntil)
	return atLimit
}

// isAtConnLimit reports whether the remaining descriptors are needed for PHP and for files.
func (a *acceptor) isAtConnLimit() bool {
	return a.table.connCount >= max(a.fdLimit/2, a.fdLimit-fdSetSize)
}

func (a *acceptor) isQueue(fd int) bool { return fd == a.queues.requestFD || fd == a.queues.connFD }

func (a *acceptor) isSource(fd int) bool { return a.isQueue(fd) || slices.Contains(a.listeners, fd) }

// acceptConns accepts from a listener, or receives from a handoff queue, up to limit times.
func (a *acceptor) acceptConns(source, limit int) {
	for ; limit > 0 && !a.isAtConnLimit(); limit-- {
		var err error
		if a.isQueue(source) {
			err = a.table.adoptConns(source)
		} else {
			err = a.acceptConn(source)
		}
		switch err {
		case nil:
			a.acceptErrorLog.logOnce(nil, "")
			continue
		case unix.EAGAIN, unix.ECONNABORTED:
		case unix.EINVAL: // shutdownListener was called, for a stop
			a.closeListeners()
		default:
			a.acceptErrorLog.logOnce(err, connLimitMessage, "limit", a.fdLimit)
			a.pausedUntil = a.now.add(acceptRetryDelay)
		}
		return
	}
}

func (a *acceptor) acceptConn(listener int) error {
	fd, err := accept(listener)
	if err == nil {
		a.addNewConn(fd)
	}
	return err
}

// addNewConn takes ownership of fd, and queues the connection because its request has usually arrived.
func (a *acceptor) addNewConn(fd int) {
	a.table.pushReady(a.table.addConn(fd, a.now.add(a.cfg.KeepaliveTimeout)))
}

// appendBusySources appends the sources that this worker polls while PHP is running. It takes connections from
// them only if no worker is idle, so that static files and transfers do not wait for PHP.
func (a *acceptor) appendBusySources(fds []unix.PollFd) []unix.PollFd {
	if a.phase >= phaseExiting || a.now < max(a.pausedUntil, a.busyPausedUntil) || a.isAtConnLimit() {
		return fds
	}
	return appendPollFDs(appendPollFDs(fds, a.queues.connFD), a.listeners...)
}

// acceptWhileBusy takes the pending connections of appendBusySources. A worker that takes none
// pauses, so that in a busy pool each new connection wakes few workers.
func (a *acceptor) acceptWhileBusy() {
	var storage [4]unix.PollFd
	sources := a.appendBusySources(storage[:0])
	if len(sources) == 0 {
		return
	}
	if readyCount, _ := unix.Poll(sources, 0); readyCount <= 0 || a.scoreboard.summarizePeers(a.entry).idleSince != noDeadline {
		a.busyPausedUntil = a.now.add(busyAcceptDelay)
		return
	}
	for _, source := range sources {
		if source.Revents != 0 && a.isSource(int(source.Fd)) {
			a.acceptConns(int(source.Fd), maxBusyAccepts)
		}
	}
}

func (a *acceptor) closeListeners() {
	a.setAccepting(false)
	for _, fd := range a.listeners {
		unix.Close(fd)
	}
	a.listeners = nil
}
