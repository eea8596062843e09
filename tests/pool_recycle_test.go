package tests

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestMaxRequestsHasPerWorkerJitterOfUpToHalf(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newTestAppOptions("pool.max_requests = 10"))
		c := s.dial()
		first := c.getServingPID("/")
		var lifetimes []int
		for pid, count := first, 1; len(lifetimes) < 20; count++ {
			if next := c.getServingPID("/"); next != pid {
				lifetimes, pid, count = append(lifetimes, count), next, 0
			}
		}
		if slices.Min(lifetimes) < 10 || slices.Max(lifetimes) > 15 || slices.Min(lifetimes) == slices.Max(lifetimes) {
			t.Errorf("expected differing counts from 10 to 15, got %v", lifetimes)
		}
		s.expectGracefulExit(first, "max_requests")
	})
}

func TestMaxRequestsOfTenFailsNoKeepAlivePost(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newTestAppOptions("pool.processes = 2\npool.max_requests = 10"))
		startLoad(t, s.address, 8, 0).waitForResponses(600)
		expectEqual(t, "the worker was recycled", s.getStatus().Recycles >= 600/15-2, true)
	})
}

func TestMaxMemoryRecyclesWorkerBetweenRequests(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions("pool.max_memory_mb = 28"))
	c := s.dial()
	leaking := c.getServingPID("/?keep=10")
	expectEqual(t, "worker under the limit", c.getServingPID("/?keep=10"), leaking)
	expectEqual(t, "worker that passes the limit", c.getServingPID("/?keep=10"), leaking)
	expectEqual(t, "the worker was replaced", c.getServingPID("/") != leaking, true)
	s.expectGracefulExit(leaking, "max_memory_mb")
}

func TestMaxMemoryInClassicModeUsesRequestPeak(t *testing.T) {
	t.Parallel()
	s := startServer(t, classic.newTestAppOptions("pool.max_memory_mb = 28"))
	c := s.dial()
	pid := c.getServingPID("/")
	for _, target := range []string{"/?keep=10", "/?keep=10", "/?keep=10", "/?keep=30"} {
		expectEqual(t, "worker", c.getServingPID(target), pid)
	}
	expectEqual(t, "the worker was replaced", c.getServingPID("/") != pid, true)
	s.expectGracefulExit(pid, "max_memory_mb")
}

func TestMaxLifetimeRecyclesIdleWorkerAndWaitsForBusyWorker(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		startedAt := time.Now()
		s := startServer(t, m.newTestAppOptions("pool.max_lifetime_secs = 2"))
		c := s.dial()
		s.expectGracefulExit(c.getServingPID("/"), "max_lifetime_secs")
		expectEqual(t, "the worker reached its lifetime", time.Since(startedAt) >= 2*time.Second, true)
		s.expectGracefulExit(c.getServingPID("/?sleep=3"), "max_lifetime_secs")
		c.getServingPID("/")
	})
}

func TestMaxRequestsIsNotExceededWhilePeersBoot(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions("pool.processes = 2\npool.max_requests = 1"))
	pids := s.waitForIdlePool(2)
	s.releaseBarrier("hang")
	c := s.dial()
	for range pids {
		s.expectGracefulExit(c.getServingPID("/"), "max_requests")
	}
}

func TestOndemandLeavesRecycledSlotFree(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions(poolConfigs["ondemand"]+"pool.max_requests = 1"))
	r := s.get("/", "Connection: close")
	s.expectGracefulExit(parsePID(t, r.Header.Get("X-Pid")), "max_requests")
	s.waitForReconcileIntervals(1)
	expectEqual(t, "workers", s.getStatus().Running, 0)
	expectEqual(t, "total workers started", len(s.findRecords("worker is ready")), 1)
}

func TestSlowDownloadDoesNotDelayWorkerReplacement(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newTestAppOptions("pool.max_requests = 1\nhttp.write_timeout_secs = 600\n"+shortControlTimeoutConfig))
		old := s.waitForIdlePool(1)[0]
		slow := s.beginDownload()
		expectEqual(t, "a new worker serves", s.dial().getServingPID("/") != old, true)
		s.mustReload()
		s.waitForReconcileIntervals(6) // only a shutdown applies the control timeout to a transfer
		slow.finishDownload()
		slow.getServingPID("/")
		waitForExit(t, old)
		s.expectGracefulExit(old, "max_requests")
	})
}

func TestHandedOffDownloadIsBoundedByWriteTimeout(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions("pool.max_requests = 1\nhttp.write_timeout_secs = 1"))
	old := s.waitForIdlePool(1)[0]
	stalled := s.beginDownload()
	waitForExit(t, old)
	s.waitForStatus("the handoff", func(st statusReport) bool { return st.Idle == 1 && st.AcceptQueue == 0 })
	s.waitForSpoolFiles(0)
	stalled.expectConnAborted()
}

func TestSlowUploadSurvivesRecyclesAndReloads(t *testing.T) {
	t.Parallel()
	var numbers strings.Builder
	for n := 0; numbers.Len() < 300_000; n++ {
		fmt.Fprint(&numbers, n, " ")
	}
	body := numbers.String()
	chunked := fmt.Sprintf("%x;a=b\r\n%s\r\n%x\r\n%s\r\n0\r\nTrailer: x\r\n\r\n", 1000, body[:1000], len(body)-1000, body[1000:])
	for name, request := range map[string]string{
		"sized":   formatRequest("POST", "/", body),
		"chunked": formatRequest("POST", "/", "", "Transfer-Encoding: chunked") + chunked,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			runForEachPoolMode(t, func(t *testing.T, pool string) {
				s := startServer(t, worker.newTestAppOptions(pool+"pool.max_requests = 1"))
				slow, other, sent := s.dial(), s.dial(), 0
				// The upload pauses in the request line, the headers, a buffered body, a spooled body, and before the last byte.
				for _, end := range []int{7, 30, 66, 5000, 200_000, len(request) - 3} {
					slow.send(request[sent:end])
					sent = end
					for range 4 {
						other.getServingPID("/")
					}
					s.mustReload()
				}
				slow.send(request[sent:])
				requireNoError(t, slow.tryReadEcho(body))
				s.expectNoErrorRecords()
			})
		})
	}
}

func TestPipelinedRequestsSurviveRecyclesInOrder(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newTestAppOptions("pool.processes = 2\npool.max_requests = 2"))
		c, all := s.dial(), ""
		for n := range 30 {
			all += formatRequest("POST", "/", fmt.Sprint("request ", n))
		}
		c.send(all)
		for n := range 30 {
			requireNoError(t, c.tryReadEcho(fmt.Sprint("request ", n)))
		}
	})
}

// startProxyWithoutRetries starts nginx with upstream keep-alive, so that a lost upstream connection becomes a 502.
func startProxyWithoutRetries(t *testing.T, upstream string) *server {
	return startNginx(t, fmt.Sprintf(`
		upstream app {
			server %s max_fails=0;
			keepalive 32;
			keepalive_requests 1000000;
		}
		server {
			listen $LISTEN;
			keepalive_requests 1000000;
			location / {
				proxy_pass http://app;
				proxy_http_version 1.1;
				proxy_set_header Connection "";
				proxy_next_upstream off;
			}
		}`, upstream))
}

func TestNoKeepAlivePostIsLostToRecyclesAndReloads(t *testing.T) {
	t.Parallel()
	requests := int64(3000)
	if os.Getenv("RAPIRA_LONG") == "1" {
		requests = 200_000
	}
	for _, route := range []string{"direct", "nginx"} {
		for name, pool := range poolConfigs {
			// The subtests run sequentially, because each starts PHP three times per second.
			t.Run(route+"/"+name, func(t *testing.T) {
				s := startServer(t, worker.newTestAppOptions(pool+"pool.max_requests = 50"))
				address := s.address
				if route == "nginx" {
					address = startProxyWithoutRetries(t, s.address).address
				}
				stopReloading := startPeriodicTask(t, 300*time.Millisecond, func() { s.cmd.Process.Signal(syscall.SIGHUP) })
				load := startLoad(t, address, 16, 0)
				load.waitForResponses(requests)
				s.waitForStatus("two reloads to take effect", func(st statusReport) bool { return st.Generation > 2 })
				load.stop()
				stopReloading()

				st := s.waitForStatus("the last reload to end", func(st statusReport) bool { return st.State == "ready" })
				expectEqual(t, "requests run", int64(st.Handled), load.completedCount.Load())
				expectEqual(t, "crashes", st.Crashes, 0)
				s.expectNoErrorRecords()
				t.Logf("%d requests served, across %d recycles and %d reloads", st.Handled, st.Recycles, len(s.findRecords("reloading")))
			})
		}
	}
}
