package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"rapira/phpembed"
)

const (
	drainPollInterval = 100 * time.Millisecond // a draining worker checks whether a peer has emptied the handoff queues
	maxPollInterval   = 10 * time.Millisecond  // the longest that a batch of short requests delays a static file
)

// A worker serves HTTP and runs PHP, one request at a time. It has two goroutines. The PHP goroutine (runLoop)
// holds mu at all times except inside phpembed.Resume. The background goroutine (runBackgroundPoller)
// takes mu with TryLock, and so runs the event loop only while PHP is executing.
type worker struct {
	mu    sync.Mutex
	timer backgroundTimer // used by both goroutines, without mu

	// These are immutable after initWorker.
	router        router
	signalEventFD int // becomes readable on SIGQUIT and on a fatal signal

	// mu guards the remaining fields.
	loopState
	poller         poller
	table          connTable
	acceptor       acceptor
	balancer       balancer
	php            interpreter
	encoder        responseEncoder
	spawnRequest   phpembed.SpawnRequest
	batchRemaining int // connections to take from the ready queue before the next poll
	nextBusyPollAt monotonicTime

	exitPermitRetryAt monotonicTime // set while the worker has reached a recycling limit but has no exit permit
}

// runWorker is the main function of a process that the engine has forked. It does not return.
func runWorker(spawnRequest phpembed.SpawnRequest) {
	reserveThreads(4) // for PHP, the background goroutine, the log writer and the runtime
	phpembed.RestoreStderr()
	w := &worker{spawnRequest: spawnRequest}
	if err := w.initWorker(); err != nil {
		sendToMaster(phpembed.MsgFailed, err.Error())
		os.Exit(1)
	}
	w.mu.Lock()
	go w.runBackgroundPoller()
	go func() {
		runtime.LockOSThread()
		w.runLoop()
		w.flushResponses()
		exit(0)
	}()
	// The kernel delivers signals to the main thread first. While it is parked here, they do not interrupt PHP's sleep().
	select {}
}

func (w *worker) initWorker() (err error) {
	var failures [3]error
	w.poller.epollFD, failures[0] = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	w.signalEventFD, failures[1] = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	w.timer.fd, failures[2] = unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err := errors.Join(failures[:]...); err != nil {
		return fmt.Errorf("create the event loop: %w", err)
	}
	phpembed.InstallSignalHandlers(w.signalEventFD)
	phpembed.HookFatalSignals(w.signalEventFD)
	sendToMaster(phpembed.MsgStarted, "") // after this message the master may send signals

	settings, err := readWorkerConfig()
	if err != nil {
		return err
	}
	w.cfg = settings.Config
	startLogging(w.cfg.Log)
	logs.writer.shareLock(phpembed.ParentDeathFD)
	if len(w.cfg.Listen) == 0 { // rapira check
		if err := checkTempDirectory(); err != nil {
			return err
		}
	}
	queues, listeners, err := receiveSockets()
	if err != nil {
		return err
	}
	if w.scoreboard, err = mapScoreboard(phpembed.ScoreboardFD, w.cfg.Processes); err != nil {
		return err
	}
	w.entry = w.scoreboard.entryAt(w.spawnRequest.EntryOffset)
	w.router = newRouter(w.cfg, settings.Release)
	w.encoder.writeBuffer = make([]byte, 0, 2*maxCopiedBody)

	w.queues, w.fdLimit = queues, lowerFDLimit()

	state := &w.loopState
	w.table = connTable{loopState: state, poller: &w.poller, nextExpiry: noDeadline}
	w.acceptor = acceptor{loopState: state, table: &w.table, listeners: listeners, ownListeners: settings.OwnListeners}
	w.balancer = balancer{loopState: state, table: &w.table, consolidateAt: noDeadline}
	w.php = interpreter{loopState: state, cgi: newCGIBuilder(w.cfg, settings.Release), bodyFD: -1}
	return errors.Join(w.poller.addFD(w.signalEventFD, unix.EPOLLIN), w.poller.addFD(phpembed.ParentDeathFD, unix.EPOLLIN))
}

// runLoop resumes PHP and handles its events until PHP has ended.
func (w *worker) runLoop() {
	w.now = readMonotonicClock()
	w.php.submitBoot()
	for {
		event := w.resumePHP()
		output, hasOutput := phpembed.TakeOutput(event)
		if hasOutput {
			w.writePHPOutput(output)
		}
		switch event {
		case phpembed.EventOutput:
			if !output.Complete {
				w.pollIfDue()
			}
		case phpembed.EventLog:
			logPHP(phpembed.LogRecord())
			w.pollIfDue()
		case phpembed.EventAwaitRequest:
			w.endRequest()
			if !w.endScriptIfDue() && !w.waitForRequest() {
				w.stopInterpreter()
			}
		case phpembed.EventRestart, phpembed.EventScriptRestart:
			w.restartScript(event)
		case phpembed.EventScriptEnd:
			sendToMaster(phpembed.MsgExiting, "script ended") // the master then applies the control timeout to destructors
			w.stopInterpreter()
		case phpembed.EventSpawn:
			phpembed.Resume() // with mu locked, so that the background goroutine opens no descriptor
		case phpembed.EventExit:
			return
		}
	}
}

// endRequest is called when PHP has finished a request or a boot. After the first boot it starts accepting.
func (w *worker) endRequest() {
	if w.php.endRequest(); w.php.lastRequestSlow {
		w.batchRemaining = 0 // poll first: the handoff queue may have older requests
	}
	if w.php.booted {
		return
	}
	w.php.booted = true
	if w.now >= w.getLifetimeDeadline() { // the boot took longer than pool.max_lifetime_secs
		w.spawnRequest.LifetimeDeadline = int64(w.now.add(w.cfg.MaxLifetime))
	}
	w.acceptor.setAccepting(w.phase == phaseServing)
	w.entry.setState(entryIdle, w.now)
	sendToMaster(phpembed.MsgReady, "")
}

// waitForRequest runs the event loop until it has submitted a request to PHP. It returns false if the worker must exit.
func (w *worker) waitForRequest() bool {
	for !w.shouldExit() {
		if w.batchRemaining == 0 || !w.table.hasQueuedConns() {
			w.waitForWork()
			w.batchRemaining = len(w.table.readyQueue) + len(w.table.waitingQueue)
			continue
		}
		if w.now.sub(w.poller.polledAt) > maxPollInterval {
			w.waitForWork()
			w.routeReadyConns()
			w.balancer.handOffWaitingRequests()
			continue
		}
		if w.balancer.rebalanceConns(); !w.table.hasQueuedConns() {
			continue
		}
		w.batchRemaining--
		c := w.table.popQueued()
		if c.state == connReady && w.dispatchRequest(c) {
			return true
		}
	}
	return false
}

// dispatchRequest responds to a complete request, or submits it to PHP and returns true.
func (w *worker) dispatchRequest(c *conn) bool {
	path, _ := c.req.splitTarget()
	w.entry.setRequest(c.req.method, path)
	w.entry.setState(entryBusy, w.now)
	target, needsPHP := w.routeRequest(c)
	if needsPHP {
		c.state, c.deadline = connRunning, noDeadline
		w.encoder.beginResponse(c, target.routePaths)
		w.php.submitRequest(c, target)
	}
	return needsPHP
}

// routeReadyConns responds to the queued requests that do not need PHP, and moves the others to the waiting queue.
func (w *worker) routeReadyConns() {
	for range len(w.table.readyQueue) {
		if c := w.table.readNextReady(); c.state == connReady {
			if _, needsPHP := w.routeRequest(c); needsPHP {
				w.table.pushWaiting(c, c.queuedAt)
			}
		}
	}
	w.table.corks.uncorkAll()
}

// waitForWork polls once. It blocks, until an event or the next deadline, only if no connection is queued.
func (w *worker) waitForWork() {
	state := entryIdle
	if w.acceptor.updateAccepting() {
		state = entryAtConnLimit
	}
	deadline := w.now
	if !w.table.hasQueuedConns() {
		w.table.releaseMemory()
		if w.entry.state.Load() != state {
			w.entry.setState(state, w.now)
			w.balancer.scheduleConsolidation()
			if state == entryAtConnLimit {
				w.balancer.requestScaleUp(w.scoreboard.summarizePeers(w.entry))
			}
		}
		deadline = min(w.computeNextDeadline(), w.balancer.consolidateAt, w.computeRecycleDeadline())
		if w.now < w.acceptor.pausedUntil {
			deadline = min(deadline, w.acceptor.pausedUntil)
		}
	}
	if w.phase >= phaseDraining {
		deadline = min(deadline, w.now.add(drainPollInterval))
	}
	w.pollEvents(computePollTimeout(w.now, deadline))
	if w.now >= w.balancer.consolidateAt {
		w.balancer.consolidateIdleConns()
	}
}

// computeNextDeadline returns the earliest deadline that applies whether or not PHP is running.
func (w *worker) computeNextDeadline() monotonicTime {
	deadline := noDeadline
	if w.table.connCount > 0 {
		deadline = w.table.nextExpiry
	}
	if w.masterDiedAt != 0 {
		deadline = min(deadline, w.masterDiedAt.add(w.cfg.ControlTimeout))
	}
	return deadline
}

// pollEvents waits for up to timeout milliseconds, advances transfers, and queues the connections that have a request.
func (w *worker) pollEvents(timeout int) {
	w.table.corks.uncorkAll()
	events := w.poller.waitEvents(timeout)
	w.now = w.poller.polledAt
	for _, event := range events {
		fd := int(event.Fd)
		switch c := w.table.findConn(fd); {
		case c != nil:
			w.table.handleEvent(c, event.Events)
		case fd == w.signalEventFD:
			w.onSignal()
		case fd == phpembed.ParentDeathFD:
			w.onMasterDeath()
		case !w.acceptor.isSource(fd): // closed by an earlier event of this batch
		case w.php.isRunning || w.phase >= phaseExiting:
			w.acceptor.setAccepting(false) // otherwise each poll would report the same pending connection
		case fd == w.queues.requestFD:
			w.acceptor.acceptConns(fd, 1) // a second request would have to wait for the first
		default:
			w.acceptor.acceptConns(fd, len(events)) // one per event, so that active connections do not starve new ones
		}
	}
	if w.now >= w.table.nextExpiry {
		w.table.expireConns()
	}
	if w.masterDiedAt != 0 && w.now >= w.masterDiedAt.add(w.cfg.ControlTimeout) {
		method, path := w.entry.getCurrentRequest()
		logs.master.Warn("exiting: the master is gone, and the control timeout has passed", "method", method, "path", path)
		w.saveConns(statusGatewayTimeout, true)
		exit(1)
	}
}
