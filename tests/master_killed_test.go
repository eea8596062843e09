package tests

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
)

var defaultLogLevelEnv = []string{"RAPIRA_LOG="}

func TestReloadReplacesIdleWorkersFirstAndDrainsLongRequestsConcurrently(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions("pool.processes = 8\nsupervisor.process_control_timeout_secs = 90"))
	s.waitForIdlePool(8)
	streams := s.dialMany(6)
	busyPIDs := s.blockWorkers(streams, "stream")
	isBusySlot := map[int]bool{}
	for _, w := range s.getStatus().Workers {
		isBusySlot[w.Slot] = slices.Contains(busyPIDs, w.Pid)
	}
	s.signal(syscall.SIGHUP)
	s.waitForStatus("six draining workers beside a complete new pool", func(st statusReport) bool {
		counts := map[string]int{}
		for _, w := range st.Workers {
			counts[fmt.Sprint(w.Generation, w.State)]++
		}
		return counts["1draining"] == 6 && counts["2idle"] == 8 && len(st.Workers) == 14
	})
	for _, record := range s.findRecords("worker is ready")[8:10] {
		var slot int
		_, attrs, _ := strings.Cut(record, " slot=")
		fmt.Sscan(attrs, &slot)
		expectEqual(t, "one of the first two steps replaced a busy worker", isBusySlot[slot], false)
	}
	expectEqual(t, "state", s.getStatus().State, "reloading")
	s.unblockWorkers(streams, "stream")
	s.waitForLog("reload finished", 1)
	s.expectNoErrorRecords()
}

func TestReloadLogsAndPrintsEachKilledRequest(t *testing.T) {
	t.Parallel()
	runForEachPoolMode(t, func(t *testing.T, pool string) {
		options := worker.newTestAppOptions(pool + shortControlTimeoutConfig)
		options.env = defaultLogLevelEnv
		s := startServer(t, options)
		names := []string{"first", "second"}
		for _, name := range names {
			s.dial().send(formatRequest("POST", "/"+name+"?token=secret&hold="+name, ""))
			s.waitForMarker(name)
		}
		out := s.runControlCommand("reload")
		expectEqual(t, "exit status of reload", out.exitCode, 0)
		for _, name := range names {
			expectLineMatches(t, "stderr", out.stderr, fmt.Sprintf(`rapira: killed POST /%s in worker %s: .*process_control_timeout_secs.*`, name, s.waitForMarker(name)))
			expectLineMatches(t, "the log", s.waitForRecord("path=/"+name), `.* ERROR master: request killed .*reason=reload method=POST path=/`+name+`( .*)?`)
		}
		expectEqual(t, "lines on stderr", strings.Count(out.stderr, "\n"), 2)
		expectEqual(t, "the query is disclosed", strings.Contains(out.stderr+s.log(), "secret"), false)
	})
}

func TestReloadLogsAndPrintsKilledJob(t *testing.T) {
	t.Parallel()
	s := startServer(t, newJobOptions(barrierJob, serverOptions{config: shortControlTimeoutConfig, env: defaultLogLevelEnv}))
	pid := s.waitForMarker("begun")
	expectLineMatches(t, "stderr", s.runControlCommand("reload").stderr, `rapira: killed a job of .*job.php in worker `+pid+`: .*`)
	expectLineMatches(t, "the log", s.waitForRecord("job killed"), `.* ERROR master: job killed pid=`+pid+` .*reason=reload script=.*job.php.*`)
}

func TestKilledRequestIsLoggedAtDefaultLevel(t *testing.T) {
	t.Parallel()
	for reason, test := range map[string]struct {
		config  string
		signals []syscall.Signal
	}{
		`"request timeout"`: {"pool.request_terminate_timeout_secs = 1", nil},
		`stop`:              {shortControlTimeoutConfig, []syscall.Signal{syscall.SIGTERM}},
		`"second signal"`:   {"", []syscall.Signal{syscall.SIGTERM, syscall.SIGINT}},
	} {
		t.Run(reason, func(t *testing.T) {
			t.Parallel()
			options := classic.newTestAppOptions(test.config)
			options.env = defaultLogLevelEnv
			s := startServer(t, options)
			s.dial().send(formatRequest("POST", "/report?hold=held", ""))
			pid := s.waitForMarker("held")
			for _, sig := range test.signals {
				s.signal(sig)
			}
			expectLineMatches(t, "the log", s.waitForRecord("request killed"),
				`.* ERROR master: request killed pid=`+pid+` .*reason=`+reason+` method=POST path=/report( .*)?`)
		})
	}
}
