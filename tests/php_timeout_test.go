package tests

import (
	"strings"
	"testing"
	"time"
)

// busyLoopApp sets the time limit given in the query string, and then consumes the requested seconds of CPU time.
const busyLoopApp = `
	$used = static function (): float {
		$usage = getrusage();
		return $usage['ru_utime.tv_sec'] + $usage['ru_stime.tv_sec'] + ($usage['ru_utime.tv_usec'] + $usage['ru_stime.tv_usec']) / 1e6;
	};
	if (isset($_GET['limit'])) {
		set_time_limit((int) $_GET['limit']);
	}
	for ($end = $used() + (float) ($_GET['spin'] ?? 0); $used() < $end;);
	sleep((int) ($_GET['sleep'] ?? 0));
	echo 'done';`

func TestTimeLimitAppliesPerRequestAndExcludesIdleTime(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(busyLoopApp, serverOptions{ini: "max_execution_time=1"}))
		c := s.dial()
		expectEqual(t, "the 1st request", c.get("/?spin=5").StatusCode, 500)
		for range 48 {
			expectEqual(t, "a quick request", c.get("/").body, "done")
		}
		expectEqual(t, "the 50th request", c.get("/?spin=5").StatusCode, 500)
		c.get("/")
		time.Sleep(5 * time.Second) // the idle time is the test input
		expectEqual(t, "a request after idle time", c.get("/?spin=0.2").body, "done")
		expectEqual(t, "records", strings.Count(s.log(), "Maximum execution time of 1 second exceeded"), 2)
		expectEqual(t, "crashes", s.getStatus().Crashes, 0)
	})
}

func TestTimeLimitCountsCPUTimeOfOneRequest(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		c := startServer(t, m.newAppOptions(busyLoopApp, serverOptions{ini: "max_execution_time=1"})).dial()
		for _, query := range []string{"spin=0.6", "spin=0.6", "sleep=2"} {
			expectEqual(t, query, c.get("/?"+query).body, "done")
		}
	})
}

func TestSetTimeLimitAppliesToCurrentRequestOnly(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		c := startServer(t, m.newAppOptions(busyLoopApp, serverOptions{ini: "max_execution_time=1"})).dial()
		expectEqual(t, "with the limit lifted", c.get("/?limit=0&spin=1.3").body, "done")
		expectEqual(t, "the next request", c.get("/?spin=5").StatusCode, 500)
	})
}

func TestSetTimeLimitWorksWithoutConfiguredLimit(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(busyLoopApp, serverOptions{ini: "max_execution_time=0"}))
		expectEqual(t, "the status", s.get("/?limit=1&spin=5").StatusCode, 500)
	})
}

// php.ini-production sets max_input_time.
func TestMaxInputTimeDoesNotReplaceTimeLimit(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(busyLoopApp, serverOptions{ini: "max_execution_time=1\nmax_input_time=60"}))
		expectEqual(t, "the status", s.get("/?spin=2").StatusCode, 500)
	})
}

func TestWorkerIgnoringTimeLimitExitsAtHardTimeout(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(`echo $_GET ? hash_pbkdf2('sha256', 'a', 'b', 2000000000) : 'good';`,
			serverOptions{ini: "max_execution_time=1\nhard_timeout=1"}))
		s.dial().send(formatRequest("GET", "/?long", ""))
		s.waitForLog("hard_timeout", 1)
		expectEqual(t, "the next request", s.get("/").body, "good")
	})
}

func TestTimeLimitExcludesCPUTimeSpentOnOtherClients(t *testing.T) {
	t.Parallel()
	// The script waits until the worker's other threads have used 1.5 s of CPU time.
	s := startServer(t, classic.newAppOptions(`
		write_marker('started');
		do {
			usleep(100_000);
			$usage = getrusage();
		} while ($usage['ru_utime.tv_sec'] + $usage['ru_stime.tv_sec'] + ($usage['ru_utime.tv_usec'] + $usage['ru_stime.tv_usec']) / 1e6 < 1.5);
		echo 'done';`, serverOptions{ini: "max_execution_time=1", config: "http.max_body_size_mb = 1024"}))
	uploader, c := s.dial(), s.dial()
	uploader.send("POST / HTTP/1.1\r\nHost: test\r\nTransfer-Encoding: chunked\r\n\r\n")
	c.send(formatRequest("GET", "/", ""))
	s.waitForMarker("started")
	chunks := strings.Repeat("1\r\nx\r\n", 10_000)
	defer startPeriodicTask(t, time.Microsecond, func() { uploader.trySend(chunks) })()
	expectEqual(t, "the body", c.read("GET").body, "done")
}
