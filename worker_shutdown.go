package main

import (
	"golang.org/x/sys/unix"

	"rapira/phpembed"
)

// isDrained reports, in a pool stop, whether neither this worker nor a handoff queue holds an unserved request.
func (w *worker) isDrained() bool {
	if w.table.hasQueuedConns() || !w.queues.isEmpty() {
		return false
	}
	for c := range w.table.all {
		if c.state == connReading || c.state == connWriting && len(c.req.pipelinedBytes()) > 0 {
			return false
		}
	}
	return true
}

// onSignal handles SIGQUIT and fatal signals.
func (w *worker) onSignal() {
	var count [8]byte
	unix.Read(w.signalEventFD, count[:])
	switch isFatal, isFromMaster := phpembed.PendingFatalSignal(); {
	case isFatal:
		w.onFatalSignal(isFromMaster)
	case w.isPoolStopping():
		w.advancePhase(phaseDraining)
	case !w.php.booted:
		exit(0) // it has no connections, and a hung boot must not delay the next reload
	default:
		sendToMaster(phpembed.MsgExiting, "QUIT") // the sender may not have been the master
		w.closeIdleConns()
		w.beginExit()
	}
}

// closeIdleConns closes the unused connections of an ondemand worker that has reached its idle timeout.
// If it handed them off, the master would start another worker for them.
func (w *worker) closeIdleConns() {
	idleDuration := w.now.sub(monotonicTime(w.entry.stateSince.Load()))
	if w.cfg.PoolMode != poolOndemand || w.entry.state.Load() != entryIdle || idleDuration < w.cfg.IdleTimeout {
		return
	}
	for c := range w.table.all {
		lastResponseAt := c.deadline.add(-w.cfg.KeepaliveTimeout) // another worker may have sent that response
		if c.state == connIdle && w.now.sub(lastResponseAt) >= w.cfg.IdleTimeout && pollFD(c.fd, unix.POLLIN, 0) == 0 {
			w.table.closeConn(c)
		}
	}
}

// onMasterDeath frees the port at once, so that a service manager can start a new master.
func (w *worker) onMasterDeath() {
	w.poller.removeFD(phpembed.ParentDeathFD)
	w.masterDiedAt = w.now
	if w.acceptor.ownListeners {
		for _, listener := range w.acceptor.listeners {
			for _, fd := range w.queues.shutdownListener(listener, w.now.add(w.cfg.KeepaliveTimeout)) {
				w.acceptor.addNewConn(fd)
			}
		}
	}
	w.advancePhase(phaseDraining)
}

// advancePhase stops accepting, and queues each connection that waits for input, so that it is read once more.
func (w *worker) advancePhase(phase workerPhase) {
	w.phase = max(w.phase, phase)
	phpembed.SetDraining()
	w.acceptor.closeListeners()
	for c := range w.table.all {
		if c.state == connIdle || c.state == connReading {
			w.table.pushReady(c)
		}
	}
}

func (w *worker) beginExit() {
	if w.phase < phaseExiting {
		w.advancePhase(phaseExiting)
	}
}

// stopInterpreter ends PHP's loop. The connections are handed off first, because the application may be slow to shut down.
func (w *worker) stopInterpreter() {
	w.beginExit()
	w.balancer.handOffAll(false)
	w.php.submitShutdown()
}

// flushResponses returns when a worker whose PHP has ended has no connection left. That takes
// time only in a pool stop, where it finishes its own downloads, or while the connection queue is full.
func (w *worker) flushResponses() {
	w.beginExit()
	if w.balancer.handOffAll(false); w.table.connCount > 0 {
		w.entry.setState(entryTransferring, w.now)
	}
	for w.table.connCount > 0 {
		w.waitWhileBusy()
	}
}
