package tests

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// countContextSwitches sums the context switches of all threads of pids.
func countContextSwitches(t *testing.T, pids []int) (total int) {
	for _, pid := range pids {
		for _, thread := range listThreads(pid) {
			for _, key := range []string{"voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"} {
				n, err := strconv.Atoi(readProcValue(t, fmt.Sprintf("/proc/%d/status", thread), key))
				requireNoError(t, err)
				total += n
			}
		}
	}
	return total
}

func TestIdleWorkersDoNotWakeUp(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newTestAppOptions("pool.processes = 2\nhttp.keepalive_timeout_secs = 600"))
		children := append(s.waitForIdlePool(2), s.waitForOneEngine())
		clients := s.dialMany(2) // the connections stay open
		s.blockWorkers(clients, "warm")
		s.unblockWorkers(clients, "warm")
		last, since := -1, time.Now()
		waitUntil(t, "three seconds without a context switch", func() bool {
			if count := countContextSwitches(t, children); count != last {
				last, since = count, time.Now()
			}
			return time.Since(since) > 3*time.Second
		})
	})
}

func TestEightConcurrentSlowRequestsRunOnEightWorkers(t *testing.T) {
	t.Parallel()
	for _, pool := range []string{"static", "ondemand"} {
		t.Run(pool, func(t *testing.T) {
			t.Parallel()
			s := startServer(t, worker.newTestAppOptions(fmt.Sprintf("pool.processes = 8\npool.mode = %q", pool)))
			var clients []*client
			for round := range 20 {
				if round%2 == 0 { // the later rounds reuse the connections
					clients = s.dialMany(8)
				}
				pids := s.blockWorkers(clients, fmt.Sprint("round", round))
				slices.Sort(pids)
				expectEqual(t, "distinct workers", len(slices.Compact(pids)), 8)
				s.unblockWorkers(clients, fmt.Sprint("round", round))
				for _, c := range clients { // sequential requests tend to put all connections on one worker
					c.getServingPID("/")
				}
			}
		})
	}
}

func TestShortRequestsAreBalancedAcrossPool(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions("pool.processes = 4"))
	s.waitForIdlePool(4)
	load := startLoad(t, s.address, 32, 0)
	s.waitForStatus("each worker to have run a twentieth of the requests", func(st statusReport) bool {
		return st.Handled > 4000 && !slices.ContainsFunc(st.Workers, func(w workerStatus) bool { return w.Handled < st.Handled/20 })
	})
	load.stop()
}

func TestStaticPoolKeepsConfiguredSize(t *testing.T) {
	t.Parallel()
	s := startServer(t, classic.newTestAppOptions("pool.processes = 3"))
	for _, pid := range s.waitForIdlePool(3) {
		requireNoError(t, syscall.Kill(pid, syscall.SIGKILL))
	}
	s.waitForLog("worker crashed", 3)
	s.waitForIdlePool(3)
	expectEqual(t, "worker processes", len(s.listGroupProcesses("rapira-worker")), 3)
}

func TestDynamicPoolStartsMidSpareRangeGrowsUnderLoadAndShrinks(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions("pool.processes = 6\npool.mode = 'dynamic'\npool.min_spare = 1\npool.max_spare = 3"))
	first := s.waitForIdlePool(2)
	clients := s.dialMany(6)
	s.blockWorkers(clients, "burst")
	expectContains(t, "the warning", s.waitForRecord("maximum size"), "pool.processes")
	s.waitForReconcileIntervals(2)
	expectEqual(t, "workers at the maximum size", s.getStatus().Running, 6)
	expectEqual(t, "warnings", len(s.findRecords("maximum size")), 1)

	s.unblockWorkers(clients, "burst")
	last := s.waitForIdlePool(3)
	expectEqual(t, "one of the oldest workers is left", slices.Contains(last, first[0]) || slices.Contains(last, first[1]), false)
	for _, c := range clients {
		c.getServingPID("/")
	}
	s.expectNoErrorRecords()
}

const shortIdleOndemandConfig = "pool.processes = 4\npool.mode = 'ondemand'\npool.process_idle_timeout_secs = 1\nhttp.keepalive_timeout_secs = 600"

func TestOndemandPoolForksOnlyForQueuedRequests(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newTestAppOptions(poolConfigs["ondemand"]+"pool.process_idle_timeout_secs = 600"))
		s.waitForReconcileIntervals(1)
		expectEqual(t, "workers at boot", len(s.listGroupProcesses("rapira-worker")), 0)
		pid := s.dial().getServingPID("/")
		for range 5 {
			s.waitForIdlePool(1)
			expectEqual(t, "worker", s.dial().getServingPID("/"), pid)
		}
	})
}

func TestIdleOndemandPoolShrinksToZeroWithClientsConnected(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newTestAppOptions(shortIdleOndemandConfig))
		clients := s.dialMany(4)
		s.blockWorkers(clients, "burst")
		s.unblockWorkers(clients, "burst")
		for _, c := range append(clients, s.dial()) { // the last connection has sent nothing
			c.expectClosed()
		}
		s.waitForIdlePool(0)
		expectEqual(t, "status afterwards", s.get("/").StatusCode, 200)
		s.expectNoErrorRecords()
	})
}

func TestOndemandPoolShrinksToOneWorkerUnderLightLoadAfterBurst(t *testing.T) {
	t.Parallel()
	for _, keepAlive := range []bool{false, true} {
		t.Run(fmt.Sprint("keep-alive=", keepAlive), func(t *testing.T) {
			t.Parallel()
			s := startServer(t, worker.newTestAppOptions(strings.Replace(shortIdleOndemandConfig, "idle_timeout_secs = 1", "idle_timeout_secs = 3", 1)))
			clients := s.dialMany(4)
			s.blockWorkers(clients, "burst")
			s.unblockWorkers(clients, "burst")
			sequenceNumber := 0
			waitUntil(t, "the pool to shrink to one", func() bool {
				c := clients[sequenceNumber%4]
				if sequenceNumber++; !keepAlive {
					c = s.dial()
				}
				c.getServingPID("/")
				time.Sleep(250 * time.Millisecond) // each connection sends a request well within the idle timeout
				return s.getStatus().Running == 1
			})
		})
	}
}

var retryInPattern = regexp.MustCompile(`retry_in=(\S+)`)

func (s *server) listRetryDelays() (delays []string) {
	for _, match := range retryInPattern.FindAllStringSubmatch(s.log(), -1) {
		delays = append(delays, match[1])
	}
	return delays
}

func TestRapidCrashesDoubleBackoffAndTenSecondsOfUptimeResetIt(t *testing.T) {
	t.Parallel()
	for name, isRecycled := range map[string]bool{"one worker": false, "recycled workers": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startServer(t, worker.newTestAppOptions(""))
			crashes := 0
			crash := func(wait time.Duration) { // no request is sent, because a completed one would reset the backoff
				crashes++
				pid, startedAt := s.waitForIdlePool(1)[0], time.Now()
				requireNoError(t, syscall.Kill(pid, syscall.SIGKILL))
				s.waitForLog("worker crashed", crashes)
				s.waitForIdlePool(1)
				expectEqual(t, fmt.Sprint("the replacement waited ", wait), time.Since(startedAt) >= wait, true)
			}
			for n := range 4 {
				crash(100 * time.Millisecond << n)
			}
			for range 2 {
				s.waitForReconcileIntervals(5)
				if pid := s.waitForIdlePool(1)[0]; isRecycled {
					requireNoError(t, syscall.Kill(pid, syscall.SIGQUIT))
					s.waitForRecord(fmt.Sprintf("worker retired pid=%d ", pid))
				}
			}
			crash(100 * time.Millisecond)
			expectEqual(t, "delays", fmt.Sprint(s.listRetryDelays()), "[100ms 200ms 400ms 800ms 100ms]")
		})
	}
}

func TestSegfaultLogsOneRecordWithSignalPIDMethodAndPath(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newTestAppOptions(""))
		c := s.dial()
		pid := c.getServingPID("/")
		before := len(s.log())
		c.send(formatRequest("POST", "/orders?segfault&token=secret", ""))
		expectEqual(t, "status", c.read("POST").StatusCode, 500)
		record := s.waitForRecord("worker crashed")
		for _, part := range []string{" ERROR master: ", "SIGSEGV", fmt.Sprint("pid=", pid), "method=POST", "path=/orders "} {
			expectContains(t, "the record", record, part)
		}
		s.dial().getServingPID("/")
		for line := range strings.Lines(s.log()[before:]) {
			if strings.TrimSpace(line) != record && !strings.Contains(line, " INFO ") {
				t.Errorf("a further line: %s", line)
			}
		}
	})
}

func TestBootFailureAfterSuccessfulResponseIsOnlyCrash(t *testing.T) {
	t.Parallel()
	for barrier, cause := range map[string]string{"broken": "the database is down", "hang": "process_control_timeout_secs"} {
		t.Run(barrier, func(t *testing.T) {
			t.Parallel()
			s := startServer(t, worker.newTestAppOptions(shortControlTimeoutConfig))
			pid := s.dial().getServingPID("/")
			s.releaseBarrier(barrier)
			requireNoError(t, syscall.Kill(pid, syscall.SIGQUIT))
			record := s.waitForRecord("failed to boot")
			expectContains(t, "the record", record, cause)
			expectContains(t, "the record", record, " ERROR master: ")
			waiting := s.dial()
			waiting.send(formatRequest("GET", "/", ""))
			s.resetBarrier(barrier)
			expectEqual(t, "status", waiting.read("GET").StatusCode, 200)
		})
	}
}

func TestBootFailureStopsPoolThatServedOnlyErrors(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions(""))
	s.releaseBarrier("broken")
	expectEqual(t, "status", s.get("/?fatal").StatusCode, 500)
	expectEqual(t, "exit status", s.wait(), 70)
	expectContains(t, "the last record", s.waitForRecord("cannot boot"), "the database is down")
}

func TestOndemandPoolExits70IfFirstWorkerCannotBoot(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions(poolConfigs["ondemand"]))
	s.releaseBarrier("broken")
	c := s.dial()
	c.trySend(formatRequest("GET", "/", ""))
	expectEqual(t, "exit status", s.wait(), 70)
	expectContains(t, "the last record", s.waitForRecord("cannot boot"), "the database is down")
}

func TestFatalErrorIsOne500AndNoCrash(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions(""))
	otherClient, failingClient := s.dial(), s.dial()
	for range 12 { // with backoff, the last respawn would be delayed by 25 s
		otherClient.getServingPID("/")
		expectEqual(t, "status", failingClient.get("/?fatal").StatusCode, 500)
	}
	failingClient.getServingPID("/")
	expectEqual(t, "crashes", s.getStatus().Crashes, 0)
	expectEqual(t, "delays", len(s.listRetryDelays()), 0)
}

func TestConnectionSurvivesFailedRebootAfterFatalError(t *testing.T) {
	t.Parallel()
	for _, barrier := range []string{"broken", "hang"} {
		t.Run(barrier, func(t *testing.T) {
			t.Parallel()
			s := startServer(t, worker.newTestAppOptions(shortControlTimeoutConfig))
			otherClient := s.dial()
			pid := otherClient.getServingPID("/")
			s.releaseBarrier(barrier)
			expectEqual(t, "status", s.get("/?fatal").StatusCode, 500)
			waitForExit(t, pid)
			s.resetBarrier(barrier)
			otherClient.getServingPID("/")
		})
	}
}

func TestWatchdogTerminatesRequestAndRespawnsWorkerImmediately(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newTestAppOptions("pool.request_terminate_timeout_secs = 2"))
		s.waitForReconcileIntervals(2) // idle time does not count
		c, startedAt := s.dial(), time.Now()
		c.send(formatRequest("POST", "/report?hold=held", ""))
		expectEqual(t, "status", c.read("POST").StatusCode, 504)
		expectEqual(t, "the whole timeout elapsed", time.Since(startedAt) >= 2*time.Second, true)
		record := s.waitForRecord("request_terminate_timeout_secs")
		for _, part := range []string{" WARN ", "master: ", "pid=" + s.waitForMarker("held"), "method=POST", "path=/report"} {
			expectContains(t, "the record", record, part)
		}

		suspended, pid := s.blockWorker("frozen")
		suspendProcess(t, pid) // only SIGKILL can terminate it now
		suspended.expectConnAborted()
		s.dial().getServingPID("/")
		expectEqual(t, "delays", len(s.listRetryDelays()), 0)
	})
}

func TestWatchdogIsSuspendedDuringShutdownOrReload(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{syscall.SIGQUIT, syscall.SIGHUP} {
		t.Run(sig.String(), func(t *testing.T) {
			t.Parallel()
			s := startServer(t, worker.newTestAppOptions("pool.request_terminate_timeout_secs = 3"))
			c, _ := s.blockWorker("held")
			s.signal(sig)
			s.waitForReconcileIntervals(5)
			s.releaseBarrier("go")
			expectEqual(t, "status", c.read("GET").StatusCode, 200)
		})
	}
}

func TestWorkersKeepServingWhileDeadEngineIsReplaced(t *testing.T) {
	t.Parallel()
	runForEachPoolMode(t, func(t *testing.T, pool string) {
		s := startServer(t, worker.newTestAppOptions(pool+"pool.max_requests = 20"))
		load := s.startBackgroundLoad()
		engine := s.waitForOneEngine()
		requireNoError(t, syscall.Kill(engine, syscall.SIGKILL))
		expectContains(t, "the record", s.waitForRecord("engine died"), "SIGKILL")
		load.waitForResponses(200) // exceeds max_requests of the dead engine's workers
		load.stop()
		expectEqual(t, "the engine is a new one", s.waitForOneEngine() != engine, true)
	})
}

func TestHungEngineIsReplaced(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions("pool.max_requests = 1\n"+shortControlTimeoutConfig))
	suspendProcess(t, s.waitForOneEngine())
	c := s.dial()
	old := c.getServingPID("/")
	expectEqual(t, "a new worker serves", c.getServingPID("/") != old, true)
}

func TestListenerStaysNonBlockingWhileWorkersAreSpawned(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions("pool.processes = 3\npool.max_requests = 5"))
	load := s.startBackgroundLoad()
	for range 3 {
		s.mustReload()
		load.waitForResponses(20)
		listeners := listTCPPeerPorts(t, s.pid())
		expectEqual(t, "the master's TCP sockets", len(listeners), 1)
		for fd := range listeners { // O_NONBLOCK belongs to the open file description, which all processes share
			flags, err := strconv.ParseInt(readProcValue(t, fmt.Sprintf("/proc/%d/fdinfo/%s", s.pid(), fd), "flags"), 8, 64)
			requireNoError(t, err)
			expectEqual(t, "O_NONBLOCK", flags&syscall.O_NONBLOCK, syscall.O_NONBLOCK)
		}
	}
}
