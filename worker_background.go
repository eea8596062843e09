package main

import (
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"rapira/phpembed"
)

const (
	// The timer is armed this much later than needed. Under load it is then armed once for many requests, and never fires.
	timerTolerance = 500 * time.Microsecond

	busyPollInterval       = time.Millisecond // between polls on behalf of a script that yields often
	timeLimitCheckInterval = 100 * time.Millisecond
	handoffRetryDelay      = 2 * time.Millisecond
	maxHandoffRetryDelay   = 20 * time.Millisecond

	exitHardTimeout = 124 // the exit status of PHP's own hard timeout
)

// A backgroundTimer wakes the background goroutine. Both goroutines use it without worker.mu.
type backgroundTimer struct {
	fd       int          // a timerfd; immutable
	deadline atomic.Int64 // a monotonicTime, or 0 after the timer has fired
}

func (t *backgroundTimer) armTimer(deadline monotonicTime) {
	t.deadline.Store(int64(deadline))
	unix.TimerfdSettime(t.fd, unix.TFD_TIMER_ABSTIME, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(deadline))}, nil)
}

func (t *backgroundTimer) clearTimer() {
	var expirations [8]byte
	unix.Read(t.fd, expirations[:])
	t.deadline.Store(0)
}

// resumePHP runs PHP until its next event. Meanwhile mu is unlocked, and the timer is armed for the background goroutine.
func (w *worker) resumePHP() phpembed.Event {
	due := w.now.add(slowRequestThreshold)
	w.mu.Unlock()
	// This must follow the unlock: a background goroutine that failed to take mu has cleared the timer.
	if deadline := monotonicTime(w.timer.deadline.Load()); deadline < due || deadline > due.add(timerTolerance) {
		w.timer.armTimer(due.add(timerTolerance))
	}
	event := phpembed.Resume()
	w.mu.Lock()
	w.now = readMonotonicClock()
	return event
}

// runBackgroundPoller runs the event loop while PHP executes a slow request, and otherwise waits for the timer.
// It waits with poll(2) on the epoll descriptor: inside epoll_wait it would consume wake-ups meant for idle workers.
func (w *worker) runBackgroundPoller() {
	fds, timeout := appendPollFDs(nil, w.timer.fd), -1
	for {
		unix.Poll(fds, timeout)
		if fds[0].Revents != 0 {
			w.timer.clearTimer()
		}
		hasNewConn := hasSourceEvent(fds[1:])
		fds, timeout = fds[:1], -1
		if !w.mu.TryLock() {
			continue // PHP is not executing
		}
		if due := w.php.busySince.add(slowRequestThreshold); readMonotonicClock() >= due {
			w.pollWhileBusy(hasNewConn)
			fds, timeout = w.appendBusyFDs(fds), w.computeBusyPollTimeout()
		} else {
			w.timer.armTimer(due)
		}
		w.mu.Unlock()
	}
}

// appendBusyFDs appends the descriptors to wait for while PHP is running: the epoll instance, then sources of connections.
func (w *worker) appendBusyFDs(fds []unix.PollFd) []unix.PollFd {
	if fds = appendPollFDs(fds, w.poller.epollFD); w.php.booted {
		fds = w.acceptor.appendBusySources(fds)
	}
	return fds
}

// hasSourceEvent reports whether poll(2) marked a source among the descriptors of appendBusyFDs.
func hasSourceEvent(fds []unix.PollFd) bool {
	return len(fds) > 0 && slices.ContainsFunc(fds[1:], func(fd unix.PollFd) bool { return fd.Revents != 0 })
}

// pollIfDue polls from the PHP goroutine, for a script that yields so often that the timer never fires.
func (w *worker) pollIfDue() {
	if w.now = readMonotonicClock(); w.now >= max(w.nextBusyPollAt, w.php.busySince.add(slowRequestThreshold)) {
		w.pollWhileBusy(true)
	}
}

// waitWhileBusy blocks the PHP goroutine until an event or a deadline, and then calls pollWhileBusy.
func (w *worker) waitWhileBusy() {
	fds := w.appendBusyFDs(nil)
	unix.Poll(fds, w.computeBusyPollTimeout())
	w.pollWhileBusy(hasSourceEvent(fds))
}

// pollWhileBusy is one iteration of the event loop for a worker that cannot start a request.
// It serves static files and transfers, and offers the requests that need PHP to the other workers.
func (w *worker) pollWhileBusy(mayHaveNewConn bool) {
	w.pollEvents(0)
	if w.phase >= phaseExiting {
		w.balancer.handOffAll(false)
	} else if w.php.booted {
		if mayHaveNewConn {
			w.acceptor.acceptWhileBusy()
		}
		w.routeReadyConns()
		w.balancer.handOffWaitingRequests()
	}
	w.nextBusyPollAt = w.now.add(busyPollInterval)
	if !w.php.lastRequestSlow && w.php.booted && w.phase == phaseServing {
		w.balancer.requestScaleUp(w.scoreboard.summarizePeers(w.entry))
	}
	w.php.lastRequestSlow = true
	w.php.logSlowRequest()
	if !phpembed.EnforceTimeLimit() {
		sendToMaster(phpembed.MsgFailed, "PHP is past max_execution_time and hard_timeout, inside a call that cannot be interrupted")
		w.saveConns(statusGatewayTimeout, false)
		exit(exitHardTimeout)
	}
}

// computeBusyPollTimeout returns the poll timeout in milliseconds while PHP is running.
func (w *worker) computeBusyPollTimeout() int {
	t, delay := &w.table, timeLimitCheckInterval
	switch {
	case w.phase >= phaseExiting:
		if w.balancer.isHandoffPending {
			delay = handoffRetryDelay
		}
	case len(t.readyQueue) > 0: // a pipelined request
		delay = 0
	case len(t.waitingQueue) > 0: // the longer a request has waited, the less a further delay matters
		delay = min(max(w.now.sub(t.waitingQueue[0].queuedAt)/16, handoffRetryDelay), maxHandoffRetryDelay)
	}
	deadline := min(w.computeNextDeadline(), w.now.add(delay))
	if w.acceptor.busyPausedUntil > w.now {
		deadline = min(deadline, w.acceptor.busyPausedUntil)
	}
	return computePollTimeout(w.now, deadline)
}
