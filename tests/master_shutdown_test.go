package tests

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"
)

func (s *server) waitForPortClosed() {
	s.t.Helper()
	waitUntil(s.t, "the port to close", func() bool {
		c, err := tryDial(s.t, s.address)
		if err == nil {
			c.Close()
		}
		return errors.Is(err, syscall.ECONNREFUSED)
	})
}

// expectFinalResponse reads a successful response that closes the connection.
func (c *client) expectFinalResponse() response {
	c.t.Helper()
	r := c.read("GET")
	expectEqual(c.t, "status", r.StatusCode, 200)
	expectEqual(c.t, "Connection: close", r.Close, true)
	c.expectClosed()
	c.Close()
	return r
}

func TestShutdownServesEveryReceivedRequest(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGQUIT} {
			s := startServer(t, m.newTestAppOptions(""))
			idleClient, keptAlive, halfSent := s.dial(), s.dial(), s.dial()
			idleClient.getServingPID("/")
			keptAlive.getServingPID("/")
			halfSent.getServingPID("/")
			halfSent.send("POST / HTTP/1.1\r\nHost: test\r\nContent-Length: 4\r\n\r\nab")
			running, _ := s.blockWorker("held")
			keptAlive.send(formatRequest("GET", "/", ""))
			unaccepted := s.dial()
			unaccepted.send(formatRequest("GET", "/", ""))

			s.signal(sig)
			s.waitForPortClosed()
			idleClient.expectClosed()
			s.releaseBarrier("go")
			running.expectFinalResponse()
			keptAlive.expectFinalResponse()
			unaccepted.expectFinalResponse()
			halfSent.send("cd")
			expectEqual(t, "the upload", halfSent.expectFinalResponse().body, "abcd")
			expectEqual(t, "exit status after "+sig.String(), s.wait(), 0)
			expectEqual(t, "processes left", len(s.listGroupProcesses("")), 0)
			s.expectNoPidfile()
			s.expectNoErrorRecords()
		}
	})
}

func TestShutdownServesRequestsQueuedForBootingWorker(t *testing.T) {
	t.Parallel()
	runForEachPoolMode(t, func(t *testing.T, pool string) {
		s := startServer(t, worker.newTestAppOptions(pool+"pool.max_requests = 1"))
		s.releaseBarrier("hang")
		var waiting []*client
		for range 12 { // exceeds max_requests of the booted workers
			c := s.dial()
			c.send(formatRequest("GET", "/", ""))
			waiting = append(waiting, c)
		}
		s.waitForMarker("hanging")
		s.signal(syscall.SIGTERM)
		s.waitForPortClosed()
		s.resetBarrier("hang")
		for _, c := range waiting {
			expectEqual(t, "status", c.read("GET").StatusCode, 200)
			c.Close()
		}
		expectEqual(t, "exit status", s.wait(), 0)
	})
}

func TestSIGINTToProcessGroupIsOneGracefulShutdown(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions("pool.processes = 2"))
	c, _ := s.blockWorker("held")
	requireNoError(t, syscall.Kill(-s.pid(), syscall.SIGINT))
	s.waitForPortClosed()
	s.releaseBarrier("go")
	c.expectFinalResponse()
	expectEqual(t, "exit status", s.wait(), 0)
	s.expectNoErrorRecords()
}

func TestStartingWorkerIgnoresProcessGroupSignals(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions("pool.processes = 2\npool.max_requests = 1"))
	load := s.startBackgroundLoad()
	stop := startPeriodicTask(t, 3*time.Millisecond, func() {
		for _, p := range s.listGroupProcesses("rapira-worker") {
			syscall.Kill(p.pid, syscall.SIGHUP)
			syscall.Kill(p.pid, syscall.SIGINT)
		}
	})
	load.waitForResponses(100)
	stop()
	expectEqual(t, "crashes", s.getStatus().Crashes, 0)
}

func TestSecondSIGTERMOrSIGINTKillsAllChildren(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT} {
		s := startServer(t, worker.newTestAppOptions("supervisor.process_control_timeout_secs = 600"))
		c, _ := s.blockWorker("held")
		s.signal(syscall.SIGTERM)
		s.waitForPortClosed()
		s.signal(sig)
		expectEqual(t, "exit status", s.wait(), 1)
		c.expectConnAborted()
		s.waitForEmptyGroup()
		s.expectNoPidfile()
	}
}

func TestSIGQUITAndReloadAreIgnoredDuringShutdown(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions(""))
	c, _ := s.blockWorker("held")
	s.signal(syscall.SIGQUIT)
	s.waitForPortClosed()
	for n, sig := range []syscall.Signal{syscall.SIGQUIT, syscall.SIGHUP, syscall.SIGUSR2, syscall.SIGQUIT} {
		s.signal(sig)
		s.signal(syscall.SIGUSR1)
		s.waitForLog("status running=1 idle=0 generation=1", n+1)
	}
	expectContains(t, "rapira reload", s.runControlCommand("reload").stderr, "stopping")
	s.releaseBarrier("go")
	c.expectFinalResponse()
	expectEqual(t, "exit status", s.wait(), 0)
	expectEqual(t, "reloads", len(s.findRecords("reloading")), 0)
}

func TestShutdownEscalatesToSIGTERMThenSIGKILL(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions("pool.processes = 2\n"+shortControlTimeoutConfig))
	endless, _ := s.blockWorker("endless")
	suspended, pid := s.blockWorker("frozen")
	suspendProcess(t, pid) // only SIGKILL can terminate it now
	startedAt := time.Now()
	s.signal(syscall.SIGTERM)
	expectEqual(t, "status", endless.read("GET").StatusCode, 504)
	expectEqual(t, "SIGTERM waited for the control timeout", time.Since(startedAt) >= shortControlTimeout, true)
	suspended.expectConnAborted()
	expectEqual(t, "SIGKILL waited for the kill delay", time.Since(startedAt) >= shortControlTimeout+time.Second, true)
	expectEqual(t, "exit status", s.wait(), 0)
	expectEqual(t, "warnings", len(s.findRecords("has not drained")), 2)
}

func TestDrainDoesNotInterruptSleep(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newTestAppOptions(""))
		c := s.dial()
		c.send(formatRequest("GET", "/?sleep=2", ""))
		s.waitForMarker("asleep")
		s.signal(syscall.SIGQUIT)
		c.expectSlept(2)
		c.Close()
		expectEqual(t, "exit status", s.wait(), 0)
	})
}

func TestShutdownLetsDownloadFinishWithinControlTimeout(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions("http.write_timeout_secs = 600\n"+shortControlTimeoutConfig))
	reader, stalled := s.beginDownload(), s.beginDownload()
	s.signal(syscall.SIGTERM)
	s.waitForPortClosed()
	reader.finishDownload()
	expectEqual(t, "exit status", s.wait(), 0)
	stalled.expectConnAborted()
}

// No other test binds to 127.0.0.7, so the released port stays free for the new master.
func TestNewMasterStartsAfterSIGKILLWhileOldRequestsFinish(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		socket := "unix:" + createTempDirectory(t, nil) + "/http.sock"
		old := startServer(t, m.newTestAppOptions(fmt.Sprintf("pool.processes = 2\nhttp.listen = ['127.0.0.7:0', %q]", socket)))
		first, _ := old.blockWorker("first")
		second, _ := old.blockWorker("second")
		waiting := old.dial()
		waiting.send(formatRequest("GET", "/", ""))
		old.signal(syscall.SIGKILL)
		old.waitForPortClosed()

		next := startServer(t, m.newTestAppOptions(fmt.Sprintf("http.listen = [%q, %q]\nsupervisor.pidfile = %q", old.address, socket, old.path("rapira.pid"))))
		expectEqual(t, "pidfile", old.readPidfile(), fmt.Sprintln(next.pid()))
		old.releaseBarrier("go")
		first.expectFinalResponse()
		second.expectFinalResponse()
		waiting.expectFinalResponse()
		old.waitForEmptyGroup()
		expectEqual(t, "status on the port", next.get("/").StatusCode, 200)
		next.address = socket
		expectEqual(t, "status on the socket", next.get("/").StatusCode, 200)
	})
}

func TestKilledMasterLeavesNoIdleWorker(t *testing.T) {
	t.Parallel()
	runForEachPoolMode(t, func(t *testing.T, pool string) {
		s := startServer(t, worker.newTestAppOptions(pool+"supervisor.process_control_timeout_secs = 600"))
		c := s.dial()
		c.getServingPID("/")
		s.signal(syscall.SIGKILL)
		c.expectClosed()
		s.waitForEmptyGroup()
	})
}

func TestKilledMasterReleasesPortOfBootingWorker(t *testing.T) {
	t.Parallel()
	options := worker.newTestAppOptions("http.listen = '127.0.0.7:0'\nsupervisor.process_control_timeout_secs = 600")
	options.files["hang"] = ""
	s := launchServer(t, options)
	booting := parsePID(t, s.waitForMarker("hanging"))
	s.address = strings.TrimPrefix(s.getStatus().Listen[0], "http://")
	s.signal(syscall.SIGKILL)
	s.waitForPortClosed()
	s.resetBarrier("hang")
	waitForExit(t, booting)
	s.waitForEmptyGroup()
}

func TestOrphanedBusyWorkerExitsAtControlTimeout(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions(shortControlTimeoutConfig))
	c, _ := s.blockWorker("held")
	startedAt := time.Now()
	s.signal(syscall.SIGKILL)
	expectEqual(t, "status", c.read("GET").StatusCode, 504)
	expectEqual(t, "the whole timeout elapsed", time.Since(startedAt) >= shortControlTimeout, true)
	s.waitForEmptyGroup()
}

func TestWorkerIgnoresSIGPROFSIGHUPSIGINTAndUserSignals(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		options := m.newTestAppOptions("pool.processes = 2")
		options.ini = "max_execution_time = 30"
		s := startServer(t, options)
		pids := s.waitForIdlePool(2)
		sendSignals := func(more ...syscall.Signal) {
			for _, sig := range append(more, syscall.SIGHUP, syscall.SIGINT, syscall.SIGUSR1, syscall.SIGUSR2) {
				syscall.Kill(pids[0], sig)
				syscall.Kill(pids[1], sig)
			}
		}
		// SIGPROF is not sent at request start, when a libphp linked with -Bsymbolic has its own handler installed.
		clients := s.dialMany(2)
		s.blockWorkers(clients, "held")
		sendSignals(syscall.SIGPROF)
		s.unblockWorkers(clients, "held")
		load := startLoad(t, s.address, 4, 0)
		for range 30 {
			sendSignals()
			load.waitForResponses(10)
		}
		load.stop()
		sendSignals(syscall.SIGPROF)
		expectEqual(t, "workers", fmt.Sprint(s.waitForIdlePool(2)), fmt.Sprint(pids))
		s.expectNoErrorRecords()
	})
}

func TestWorkerDrainsOnSIGQUITAndTerminatesOnSIGTERM(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newTestAppOptions(""))
		c, pid := s.blockWorker("first")
		requireNoError(t, syscall.Kill(pid, syscall.SIGTERM))
		expectEqual(t, "status", c.read("GET").StatusCode, 500)
		expectContains(t, "the record", s.waitForRecord("worker crashed"), "SIGTERM")

		c, pid = s.blockWorker("second")
		requireNoError(t, syscall.Kill(pid, syscall.SIGQUIT))
		s.releaseBarrier("go")
		expectEqual(t, "status", c.read("GET").StatusCode, 200)
		waitForExit(t, pid)
		c.getServingPID("/")
		expectEqual(t, "crashes", s.getStatus().Crashes, 1)
	})
}

func TestKilledMasterLeavesNoEngineHungInStartup(t *testing.T) {
	t.Parallel()
	s := launchServer(t, withPreload(`touch(getenv('PHPRC').'/preloading'); sleep(600);`, worker.newTestAppOptions("")))
	s.waitForMarker("preloading")
	s.signal(syscall.SIGKILL)
	s.waitForEmptyGroup()
}
