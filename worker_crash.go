package main

import (
	"time"

	"rapira/phpembed"
)

// onFatalSignal saves the connections of a worker whose signal handler is waiting to end the process. It does not return.
func (w *worker) onFatalSignal(isFromMaster bool) {
	if isFromMaster { // the master sends SIGTERM only after a timeout
		w.saveConns(statusGatewayTimeout, w.isPoolStopping())
	} else {
		w.saveConns(statusInternalServerError, false)
	}
	phpembed.ResumeFatalSignal()
	select {}
}

// saveConns ends the current request with status, and hands off every connection. If isShutdownOver, no worker is left
// to take them, so it aborts them. PHP must not be resumed afterwards: the caller keeps mu locked until the process ends.
func (w *worker) saveConns(status int, isShutdownOver bool) {
	deadline := readMonotonicClock().add(phpembed.FatalSignalTimeout)
	sendToMaster(phpembed.MsgBacktrace, phpembed.ReadBacktrace())
	w.beginExit()
	if e, c := &w.encoder, w.encoder.conn; c != nil && c.state != connClosed {
		if e.status == 0 {
			w.table.sendStatus(c, status, "")
		} else {
			w.table.recordResponse(c, status, e.sentBytes)
			w.table.closeConn(c)
		}
	}
	if isShutdownOver {
		w.abortConns("shutdown timeout")
		for !w.queues.isEmpty() && readMonotonicClock() < deadline {
			w.table.adoptConns(w.queues.requestFD)
			w.table.adoptConns(w.queues.connFD)
			w.abortConns("shutdown timeout")
		}
		return
	}
	for w.balancer.handOffAll(true); w.balancer.isHandoffPending && readMonotonicClock() < deadline; w.balancer.handOffAll(true) {
		time.Sleep(handoffRetryDelay)
	}
	w.abortConns("handoff queue full")
}

// abortConns closes every connection, and logs each request that is lost. One whose response has not started gets a 503.
func (w *worker) abortConns(reason string) {
	for c := range w.table.all {
		if c.state == connIdle || c.state == connReading {
			w.table.readRequest(c)
		}
		if c.req != nil {
			path, _ := c.req.splitTarget()
			logs.http.Error("request aborted", "reason", reason, "method", c.req.method, "path", path)
			if c.state < connRunning {
				w.table.rejectRequest(c, statusServiceUnavailable)
			}
		}
		w.table.closeConn(c)
	}
}
