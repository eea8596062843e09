package tests

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// Without the shortened backoff, the 16 delays would add up to more than waitTimeout.
func TestCrashingURLDoesNotDelayHealthyRequestsByBackoff(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]string{"static": "", "ondemand": "pool.mode = 'ondemand'"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startServer(t, worker.newTestAppOptions(config))
			// No connection stays open: a crashing worker would hand it off, and a pending connection ends the backoff.
			expectEqual(t, "status before the crashes", s.get("/", "Connection: close").StatusCode, 200)
			for crashCount := 1; crashCount <= 16; crashCount++ {
				s.dial().send(formatRequest("GET", "/?segfault", "", "Connection: close"))
				s.waitForLog("worker crashed", crashCount)
			}
			expectEqual(t, "the last delay", s.listRetryDelays()[15], "25.6s")
			expectEqual(t, "exit status of status during the backoff", s.runControlCommand("status").exitCode, 1)
			s.dial().getServingPID("/")
			expectEqual(t, "exit status of status after the recovery", s.runControlCommand("status").exitCode, 0)
		})
	}
}

func TestCompletedRequestResetsBackoff(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newTestAppOptions(""))
		for crashCount := 1; crashCount <= 4; crashCount++ {
			pid := s.dial().getServingPID("/")
			s.waitForIdlePool(1)
			requireNoError(t, syscall.Kill(pid, syscall.SIGKILL))
			s.waitForLog("worker crashed", crashCount)
		}
		expectEqual(t, "delays", fmt.Sprint(s.listRetryDelays()), "[100ms 100ms 100ms 100ms]")
	})
}

func TestCompletedJobResetsBackoff(t *testing.T) {
	t.Parallel()
	s := startServer(t, newJobOptions(`
		for ($count = 1; Rapira\keep_running(); $count++) {
			usleep(10_000);
			if ($count === 10) {
				throw new RuntimeException('invalid job');
			}
		}`, serverOptions{}))
	s.waitForLog("worker crashed", 6)
	expectEqual(t, "distinct delays", strings.Join(slices.Compact(s.listRetryDelays()), " "), "100ms")
}
