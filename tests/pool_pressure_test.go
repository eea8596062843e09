package tests

import (
	"fmt"
	"testing"
)

func TestOndemandPoolForksForEachPendingConnection(t *testing.T) {
	t.Parallel()
	for _, listen := range []string{"127.0.0.1:0", "unix:http.sock"} {
		t.Run(listen, func(t *testing.T) {
			t.Parallel()
			s := startServer(t, worker.newTestAppOptions(fmt.Sprintf("pool.processes = 12\npool.mode = 'ondemand'\npool.process_idle_timeout_secs = 600\nhttp.listen = %q", listen)))
			first, _ := s.blockWorker("first")
			s.releaseBarrier("hang")
			clients := s.dialMany(8)
			for _, c := range clients {
				c.send(formatRequest("GET", "/", ""))
			}
			s.waitForStatus("eight concurrent boots", func(st statusReport) bool { return st.Running >= 1+8 })
			s.waitForReconcileIntervals(1)
			expectEqual(t, "workers", s.getStatus().Running, 1+8)
			s.resetBarrier("hang")
			s.unblockWorkers(append(clients, first), "go")
		})
	}
}

func TestMemoryRecyclingKeepsHalfOfPoolServing(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions("pool.processes = 4\npool.max_memory_mb = 16"))
	s.waitForIdlePool(4)
	s.releaseBarrier("hang")
	clients := s.dialMany(4)
	for i, c := range clients {
		c.send(formatRequest("GET", fmt.Sprint("/?keep=20&hold=leak", i), ""))
		s.waitForMarker(fmt.Sprint("leak", i))
	}
	s.unblockWorkers(clients, "go")
	s.waitForLog("reason=max_memory_mb", 2)
	for _, c := range clients { // no replacement can finish its boot
		c.getServingPID("/")
	}
	expectEqual(t, "recycles while the replacements boot", s.getStatus().Recycles, 2)

	s.resetBarrier("hang")
	s.waitForLog("reason=max_memory_mb", 4) // without a further request
	s.waitForIdlePool(4)
	s.expectNoErrorRecords()
}

// The boots need 8 s of CPU time in total, so on one CPU they would all time out if they ran concurrently.
func TestLargePoolWithCPUBoundBootStarts(t *testing.T) {
	const boot = `
		do {
			$usage = getrusage();
		} while (($usage['ru_utime.tv_sec'] + $usage['ru_stime.tv_sec']) * 1e6 + $usage['ru_utime.tv_usec'] + $usage['ru_stime.tv_usec'] < 125_000);`
	s := startServer(t, worker.newAppOptionsWithBoot(boot, ``, serverOptions{
		config: "pool.processes = 64\n" + shortControlTimeoutConfig, prefix: []string{"taskset", "--cpu-list", getFirstAllowedCPU(t)},
	}))
	s.waitForLog("worker is ready", 64)
	s.expectNoErrorRecords()
}

func getFirstAllowedCPU(t *testing.T) string {
	var cpu int
	_, err := fmt.Sscan(readProcValue(t, "/proc/self/status", "Cpus_allowed_list"), &cpu)
	requireNoError(t, err)
	return fmt.Sprint(cpu)
}

func TestMemoryRecyclingWithSlowClientsDoesNotMultiplyProcesses(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions("pool.processes = 2\npool.max_memory_mb = 10\nhttp.write_timeout_secs = 600"))
	clients := s.dialMany(12)
	for _, c := range clients {
		c.send(formatRequest("GET", fmt.Sprint("/?keep=12&megabytes=", downloadMegabytes), ""))
	}
	s.waitForStatus("every response to be spooled, and a pool of two fresh workers", func(st statusReport) bool {
		return st.Handled == len(clients) && st.Recycles >= 2 && st.Idle == 2 && len(s.listGroupProcesses("rapira-worker")) == 2
	})
	for _, c := range clients {
		c.finishDownload()
	}
}
