package tests

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestBusyWorkerBlocksNoOtherKeepAliveConnection(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newTestAppOptions("pool.processes = 4"))
		clients := s.dialMany(16)
		for round := range 8 {
			for _, c := range clients {
				c.getServingPID("/")
			}
			name := fmt.Sprint("round", round)
			busy := s.blockWorkers(clients[round:round+1], name)[0]
			for i, c := range clients {
				if i != round && c.getServingPID("/") == busy {
					t.Errorf("connection %d was served by the busy worker", i)
				}
			}
			s.unblockWorkers(clients[round:round+1], name)
		}
	})
}

func TestRequestStartedInSaturatedPoolBlocksNoConnectionOnceWorkerIsIdle(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newTestAppOptions("pool.processes = 2"))
		s.waitForIdlePool(2)
		first := s.dialMany(1)
		freed := s.blockWorkers(first, "first")[0]
		second, waiting := s.dialMany(1), s.dial()
		waiting.getServingPID("/?work=3") // the other worker is busy, so this worker accepts both connections
		s.blockWorkers(second, "second")
		s.unblockWorkers(first, "first")
		expectEqual(t, "the worker that served the waiting client", waiting.getServingPID("/"), freed)
		s.unblockWorkers(second, "second")
	})
}

func TestFrequentlyYieldingWorkerHandsOffConnections(t *testing.T) {
	t.Parallel()
	for name, yieldStatement := range map[string]string{"output": "echo '.'; flush();", "log": `Rapira\log('x', Rapira\LogLevel::Trace);`} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startServer(t, worker.newAppOptions(`
				header('X-Pid: '.getmypid());
				for (isset($_GET['hold']) && write_marker('held'); isset($_GET['hold']) && !file_exists(getenv('PHPRC').'/go'); usleep(100)) {
					`+yieldStatement+`
				}`, serverOptions{config: "pool.processes = 2"}))
			s.waitForIdlePool(2)
			clients := s.dialMany(8)
			for _, c := range clients {
				c.getServingPID("/")
			}
			clients[0].send(formatRequest("GET", "/?hold", ""))
			s.waitForMarker("held")
			for _, c := range clients[1:] {
				c.getServingPID("/")
			}
			s.unblockWorkers(clients[:1], "go")
		})
	}
}

func TestUploadsDownloadsAndTimeoutsProgressWhilePHPRuns(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newTestAppOptions("http.keepalive_timeout_secs = 4\nhttp.max_body_size_mb = 32"))
		download := s.beginDownload()
		s.waitForIdlePool(1)
		upload, idle, stalled := s.dial(), s.dial(), s.dial()
		body := strings.Repeat("u", 16<<20) // larger than the socket buffers
		request := formatRequest("POST", "/", body)
		upload.send(request[:100])
		stalled.send(request[:100])
		idle.getServingPID("/")
		s.blockWorker("held")

		upload.send(request[100:])
		download.finishDownload()
		idle.expectClosed()
		expectEqual(t, "status of the stalled upload", stalled.read("POST").StatusCode, 408)
		s.releaseBarrier("go")
		requireNoError(t, upload.tryReadEcho(body))
	})
}

func TestIdleDeadlineSurvivesHandoff(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions("http.keepalive_timeout_secs = 3\npool.max_lifetime_secs = 1"))
	c, startedAt := s.dial(), time.Now()
	c.getServingPID("/")
	c.expectClosed() // would never happen if each handoff restarted the timeout
	expectEqual(t, "the whole timeout elapsed", time.Since(startedAt) >= 3*time.Second, true)
}

// Partially read headers are handed off with their connection, and their total is many times the queue's buffer.
func TestHandoffOfLargePartialRequestsLosesNoConnection(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions(""))
	old := s.waitForIdlePool(1)[0]
	clients := s.dialMany(300)
	request := func(i int) string {
		return formatRequest("POST", "/", fmt.Sprint(1000+i), "Pad: "+strings.Repeat("p", 30_000))
	}
	for i, c := range clients {
		c.getServingPID("/")
		c.send(request(i)[:29_000])
	}
	s.dial().getServingPID("/")
	s.releaseBarrier("hang")
	requireNoError(t, syscall.Kill(old, syscall.SIGQUIT))
	s.waitForMarker("hanging")
	for i, c := range clients {
		c.send(request(i)[29_000:])
	}
	s.resetBarrier("hang")
	for i, c := range clients {
		requireNoError(t, c.tryReadEcho(fmt.Sprint(1000+i)))
	}
	waitForExit(t, old)
	s.expectNoErrorRecords()
}

// newSequenceApp numbers its requests. Each is slow enough for the background goroutine to hand off the other connections.
func newSequenceApp(config string) serverOptions {
	return worker.newAppOptionsWithBoot("function turn(): int { static $n = 0; return ++$n; }", `
		if (isset($_GET['hold'])) { write_marker('held'); wait_for_barrier('go'); }
		usleep(10000);
		echo turn();`, serverOptions{config: config})
}

func (s *server) waitForQueued(count int) {
	s.t.Helper()
	s.waitForStatus(fmt.Sprint(count, " waiting connections"), func(st statusReport) bool { return st.AcceptQueue == count })
}

func TestSaturatedPoolServesKeepAliveClientsInOrder(t *testing.T) {
	t.Parallel()
	s := startServer(t, newSequenceApp(""))
	clients := s.dialMany(9)
	for _, c := range clients {
		c.get("/")
	}
	clients[0].send(formatRequest("GET", "/?hold", "") + strings.Repeat(formatRequest("GET", "/", ""), 20))
	s.waitForMarker("held")
	for i, c := range clients[1:] {
		c.send(formatRequest("GET", "/", ""))
		s.waitForQueued(i + 1)
	}
	s.releaseBarrier("go")
	// The pipelining client has been served once, and its next twenty requests must not run first.
	for i, c := range clients[1:] {
		expectEqual(t, fmt.Sprint("sequence number of client ", i+1), c.read("GET").body, fmt.Sprint(11+i))
	}
}

func TestWorkerAtConnectionLimitStopsAccepting(t *testing.T) {
	runForEachPoolMode(t, func(t *testing.T, pool string) {
		options := worker.newTestAppOptions(pool)
		options.prefix = []string{"prlimit", "--nofile=128"} // allows 48 connections per worker
		s := startServer(t, options)
		for range 80 {
			s.dial().getServingPID("/")
		}
	})
}

// With status 0 the script boots again in the same process. With status 3 the master must start another worker.
func TestShutdownServesAllReceivedRequestsIfScriptEndsAfterEach(t *testing.T) {
	t.Parallel()
	for _, ending := range []string{"exit(0);", "exit(3);"} {
		s := startServer(t, worker.newAppOptions("", serverOptions{files: map[string]string{
			"app.php": prelude + `Rapira\handle_request(static function (): void { write_marker('held'); wait_for_barrier('go'); echo 'ok'; });` + ending,
		}}))
		clients := s.dialMany(10)
		for _, c := range clients {
			c.send(formatRequest("GET", "/", ""))
		}
		s.waitForMarker("held")
		s.signal(syscall.SIGTERM)
		s.waitForLog("stopping", 1)
		s.releaseBarrier("go")
		for _, c := range clients {
			expectEqual(t, "body", c.read("GET").body, "ok")
		}
		expectEqual(t, "exit status", s.wait(), 0)
	}
}

func TestStrayCRLFDoesNotDelayShutdown(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions("supervisor.process_control_timeout_secs = 600\nhttp.keepalive_timeout_secs = 600"))
	c := s.dial()
	c.getServingPID("/")
	c.send("\r\n")
	s.dial().getServingPID("/")
	s.signal(syscall.SIGTERM)
	c.expectClosed()
	expectEqual(t, "exit status", s.wait(), 0)
}

func TestSlowClientsKeepNoRecycledWorkerAlive(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions("pool.max_memory_mb = 10\npool.processes = 2\nhttp.write_timeout_secs = 600"))
	clients := s.dialMany(24)
	for n, c := range clients {
		c.send(formatRequest("GET", "/?keep=12&megabytes=8", ""))
		s.waitForStatus("the worker to be recycled", func(st statusReport) bool { return st.Recycles == n+1 })
	}
	s.waitForIdlePool(2)
	for _, c := range clients {
		expectEqual(t, "bytes downloaded", strings.Count(c.read("GET").body, "d"), 8<<20)
	}
}
