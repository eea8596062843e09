package main

import (
	"os"
	"time"

	"rapira/phpembed"
)

const (
	// A request that runs this long is slow: the worker's other requests are then handed off.
	slowRequestThreshold = time.Millisecond
	opcacheCheckInterval = time.Second
)

// An interpreter is the Go side of a worker's PHP: what it is running, and since when.
// Only the PHP goroutine uses cgi. worker.mu guards the other fields.
type interpreter struct {
	*loopState
	cgi *cgiBuilder

	isRunning       bool          // PHP is booting, handling a request or shutting down
	busySince       monotonicTime // when that began
	lastRequestSlow bool          // the current request, or else the previous one, passed slowRequestThreshold
	slowLogged      bool          // logSlowRequest has logged the current request
	booted          bool          // PHP has asked for its first request
	requestCount    int64
	run             scriptRun
	bodyFD          int // the request body's file, which PHP may read after the response has ended; or -1

	nextOpcacheCheckAt monotonicTime
	opcacheReported    bool // msgOpcacheRestartPending has been sent
}

func (i *interpreter) markRunning(state entryState) {
	i.entry.setState(state, i.now)
	i.isRunning, i.busySince, i.lastRequestSlow, i.slowLogged = true, i.now, false, false
}

// submitBoot prepares PHP to run the worker script from its start.
func (i *interpreter) submitBoot() {
	i.markRunning(entryStarting)
	i.cgi.submitBoot()
}

// submitRequest prepares PHP to handle the request of c, and takes ownership of c.bodyFD.
func (i *interpreter) submitRequest(c *conn, target route) {
	i.cgi.submitRequest(c.req, target, c.getAddresses(i.cfg), c.bodyFD)
	i.bodyFD, c.bodyFD = c.bodyFD, -1
	i.requestCount++
	i.markRunning(entryBusy)
	if i.cfg.ExecutionMode == modeWorker && i.now >= i.nextOpcacheCheckAt && !i.opcacheReported {
		i.nextOpcacheCheckAt = i.now.add(opcacheCheckInterval)
		phpembed.RequestOpcacheCheck()
	}
}

// submitShutdown makes Rapira\handle_request() return false, or ends the classic loop.
func (i *interpreter) submitShutdown() {
	i.entry.setRequest("", "")
	i.markRunning(entryBusy)
	phpembed.SetStopping()
}

// endRequest is called when PHP has finished a request or a boot.
func (i *interpreter) endRequest() {
	i.isRunning = false
	i.lastRequestSlow = i.lastRequestSlow || i.now.sub(i.busySince) >= slowRequestThreshold
	closeFD(&i.bodyFD)
	if memory := phpembed.MemoryUsage(); memory != i.entry.memory.Load() {
		i.entry.memory.Store(memory)
	}
	if !i.opcacheReported && phpembed.IsOpcacheRestartPending() {
		i.opcacheReported = true
		sendToMaster(msgOpcacheRestartPending, "")
	}
}

// logSlowRequest logs the current request once, when it has run for pool.request_slowlog_timeout_secs.
func (i *interpreter) logSlowRequest() {
	elapsed := i.now.sub(i.busySince)
	if i.cfg.SlowlogTimeout == 0 || elapsed < i.cfg.SlowlogTimeout || i.slowLogged {
		return
	}
	i.slowLogged = true
	if method, path := i.entry.getCurrentRequest(); method != "" {
		logs.php.Error("slow request", "pid", os.Getpid(), "method", method, "path", path,
			"elapsed", elapsed.Round(time.Millisecond), "backtrace", phpembed.ReadBacktrace())
	}
}
