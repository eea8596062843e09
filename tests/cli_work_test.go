package tests

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

func TestJobHasCLIEnvironment(t *testing.T) {
	t.Parallel()
	s := startServer(t, newJobOptions(`
		echo json_encode([PHP_SAPI, $argc, $argv, $_SERVER['argv'] === $argv, ini_get('max_execution_time'), getenv('COLOUR')]), "\n";
		fwrite(STDOUT, getcwd()."\n");
		fwrite(STDERR, "written to STDERR\n");
		Rapira\log('from a job', Rapira\LogLevel::Warning);
		try {
			Rapira\handle_request(fn () => null);
		} catch (Throwable) {
			echo "no requests here\n";
		}`+idleJob,
		serverOptions{args: []string{"--processes", "two words"}, ini: "max_execution_time=1\noutput_buffering=4096", env: []string{"COLOUR=blue"}}))
	s.waitForOutput("\n", 3)
	expectEqual(t, "stdout", s.stdout.String(), `["cli",3,["job.php","--processes","two words"],true,"0","blue"]`+"\n"+s.dir+"\nno requests here\n")
	s.waitForLog("written to STDERR\n", 1)
	s.waitForLog("WARN app: from a job", 1)
	expectEqual(t, "listeners", len(s.getStatus().Listen), 0)
}

func TestJobsShareOneOPcache(t *testing.T) {
	t.Parallel()
	s := startServer(t, newJobOptions(`
		echo 'misses='.opcache_get_status(false)['opcache_statistics']['misses']."\n";`+idleJob, serverOptions{config: "pool.processes = 3"}))
	s.waitForOutput("\n", 3)
	expectEqual(t, "stdout", s.stdout.String(), strings.Repeat("misses=1\n", 3))
	expectEqual(t, "running", s.getStatus().Running, 3)
}

func TestJobWithoutKeepRunningIsReadyAfterOneSecond(t *testing.T) {
	t.Parallel()
	s := startServer(t, newJobOptions(`wait_for_barrier('never');`, serverOptions{}))
	expectEqual(t, "can serve", s.getStatus().CanServe, true)
}

func TestJobBootFailureExits70WithError(t *testing.T) {
	t.Parallel()
	s := launchServer(t, newJobOptions(`this is not PHP`, serverOptions{}))
	expectEqual(t, "exit status", s.wait(), 70)
	expectContains(t, "stderr", s.log(), "syntax error")
}

func TestJobExitZeroIsRecycleAndNonzeroIsCrash(t *testing.T) {
	t.Parallel()
	for _, outcome := range []struct{ code, record string }{
		{`exit(0);`, "INFO master: worker retired"},
		{`exit(3);`, "exit status 3"},
		{`throw new RuntimeException('no database');`, "no database"},
		{`posix_kill(getmypid(), 9);`, "signal SIGKILL"},
	} {
		t.Run(outcome.code, func(t *testing.T) {
			t.Parallel()
			s := startServer(t, newJobOptions(`
				while (Rapira\keep_running()) {
					if (@unlink('end')) { `+outcome.code+` }
					usleep(5000);
				}`, serverOptions{}))
			s.releaseBarrier("end")
			s.waitForLog("worker is ready", 2)
			st, isRecycle := s.getStatus(), outcome.code == `exit(0);`
			expectEqual(t, "recycles and crashes", st.Recycles+st.Crashes, 1)
			expectEqual(t, "counted as a recycle", st.Recycles == 1, isRecycle)
			expectEqual(t, "logged as a crash", strings.Contains(s.log(), "ERROR master: worker crashed"), !isRecycle)
			expectContains(t, "stderr", s.log(), outcome.record)
		})
	}
}

func TestRepeatedImmediateJobExitIsThrottled(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"with no job":    ``,
		"after one read": `Rapira\keep_running();`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startServer(t, newJobOptions(`echo hrtime(true), "\n";`+script, serverOptions{}))
			s.waitForOutput("\n", 5)
			var first, fifth, between int64
			_, err := fmt.Sscan(s.stdout.String(), &first, &between, &between, &between, &fifth)
			requireNoError(t, err)
			if fifth-first < 1e9 { // the restart delays are 100, 200, 400 and 800 ms
				t.Errorf("five starts within %d ms", (fifth-first)/1e6)
			}
			expectEqual(t, "crashes", s.getStatus().Crashes, 0)
		})
	}
}

func TestMaxRequestsCountsJobs(t *testing.T) {
	t.Parallel()
	s := startServer(t, newJobOptions(`
		for ($jobs = 0; Rapira\keep_running(); $jobs++) { usleep(1000); }
		echo Rapira\keep_running() ? 'revived' : $jobs, "\n";`, serverOptions{config: "pool.max_requests = 10"}))
	s.waitForOutput("\n", 10)
	total := 0
	for _, line := range strings.Split(s.stdout.String(), "\n")[:10] {
		jobs, _ := strconv.Atoi(line)
		if total += jobs; jobs < 10 || jobs > 15 {
			t.Errorf("a worker did %q jobs, expected 10 to 15", line)
		}
	}
	st := s.waitForStatus("ten recycles", func(st statusReport) bool { return st.Recycles >= 10 })
	expectEqual(t, "all jobs are counted", st.Handled >= total, true)
	expectEqual(t, "crashes", st.Crashes, 0)
	s.waitForLog("reason=max_requests", 10)
}

func TestMemoryAndLifetimeLimitsRecycleWorkerBetweenJobs(t *testing.T) {
	t.Parallel()
	for key, script := range map[string]string{
		"max_memory_mb = 16":    `for ($leak = []; Rapira\keep_running(); usleep(5000)) { $leak[] = str_repeat('x', 1 << 20); } $over = memory_get_usage(true) > 16 << 20;`,
		"max_lifetime_secs = 1": idleJob + `$over = true;`,
	} {
		t.Run(key, func(t *testing.T) {
			t.Parallel()
			s := startServer(t, newJobOptions(script+`write_marker('left', json_encode($over));`, serverOptions{config: "pool." + key}))
			expectEqual(t, "exited its loop at the limit", s.waitForMarker("left"), "true")
			s.waitForLog("reason="+strings.Fields(key)[0], 1)
			s.waitForLog("worker is ready", 2)
			expectEqual(t, "crashes", s.getStatus().Crashes, 0)
		})
	}
}

func TestShutdownLetsCurrentJobFinish(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGINT} {
		t.Run(sig.String(), func(t *testing.T) {
			t.Parallel()
			s := startServer(t, newJobOptions(barrierJob, serverOptions{}))
			pid := s.waitForMarker("begun")
			requireNoError(t, syscall.Kill(-s.pid(), sig)) // signals the process group, as a terminal does
			s.waitForStatus("the shutdown", func(st statusReport) bool { return st.State == "stopping" })
			s.releaseBarrier("go")
			expectEqual(t, "exit status", s.wait(), 0)
			s.waitForMarker("ended-" + pid)
			s.waitForMarker("left-" + pid)
		})
	}
}

func TestShutdownInterruptsSleepOfJobWithoutKeepRunning(t *testing.T) {
	t.Parallel()
	s := startServer(t, newJobOptions(`write_marker('pid', (string) getmypid()); echo sleep(3600) > 0 ? 'woken' : 'slept';`, serverOptions{}))
	pid := s.waitForMarker("pid")
	waitUntil(t, "the sleep", func() bool {
		stat, _ := os.ReadFile("/proc/" + pid + "/stat")
		return strings.Contains(string(stat), ") S ")
	})
	s.signal(syscall.SIGTERM)
	expectEqual(t, "exit status", s.wait(), 0)
	expectEqual(t, "stdout", s.stdout.String(), "woken")
}

func TestReloadDoesNotInterruptJobThatCallsKeepRunning(t *testing.T) {
	t.Parallel()
	s := startServer(t, newJobOptions(`
		[$socket, $peer] = stream_socket_pair(STREAM_PF_UNIX, STREAM_SOCK_STREAM, 0);
		while (Rapira\keep_running()) {
			[$read, $write, $except] = [[$socket], null, null];
			echo json_encode(@stream_select($read, $write, $except, 1)), "\n";
		}
		echo "stopped\n";`, serverOptions{}))
	s.mustReload()
	s.waitForOutput("stopped", 1)
	expectContains(t, "stdout", s.stdout.String(), "0\nstopped")
	expectEqual(t, "failed calls", strings.Count(s.stdout.String(), "false"), 0)
}

func TestJobExceedingControlTimeoutIsKilled(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		t.Run("master "+sig.String(), func(t *testing.T) {
			t.Parallel()
			s := startServer(t, newJobOptions(barrierJob, serverOptions{config: "supervisor.process_control_timeout_secs = 3"}))
			pid := s.waitForMarker("begun")
			s.signal(sig)
			waitForProcessExit(t, pid)
			expectEqual(t, "a graceful shutdown", s.wait() == 0, sig == syscall.SIGTERM)
		})
	}
}

func TestWatchdogTerminatesHungJob(t *testing.T) {
	t.Parallel()
	s := startServer(t, newJobOptions(barrierJob, serverOptions{config: "pool.request_terminate_timeout_secs = 1"}))
	waitForProcessExit(t, s.waitForMarker("begun"))
	s.waitForLog("request_terminate_timeout_secs", 1)
	s.waitForLog("worker is ready", 2)
}

func TestReloadStartsNewCodeAndLetsCurrentJobFinish(t *testing.T) {
	t.Parallel()
	s := startServer(t, newJobOptions(barrierJob, serverOptions{ini: "opcache.validate_timestamps=0"}))
	pid := s.waitForMarker("begun")
	writeFile(t, s.path("job.php"), prelude+`write_marker('new code');`+idleJob)
	s.signal(syscall.SIGHUP)
	s.waitForMarker("new code")
	s.waitForStatus("the old worker's drain", func(st statusReport) bool {
		return slices.ContainsFunc(st.Workers, func(w workerStatus) bool { return w.State == "draining" })
	})
	s.releaseBarrier("go")
	s.waitForLog("reload finished", 1)
	s.waitForMarker("ended-" + pid)
	s.waitForMarker("left-" + pid)
	expectEqual(t, "crashes", s.getStatus().Crashes, 0)
}

func TestBrokenReleaseLeavesOldJobWorkersRunning(t *testing.T) {
	t.Parallel()
	s := startServer(t, newJobOptions(idleJob, serverOptions{}))
	before := s.getStatus().Workers[0].Pid
	writeFile(t, s.path("job.php"), `<?php this is not PHP`)
	out := s.runControlCommand("reload")
	expectEqual(t, "exit status", out.exitCode, 1)
	expectContains(t, "stderr", out.stderr, "syntax error")
	expectEqual(t, "worker", s.getStatus().Workers[0].Pid, before)
}

func TestSlowlyFailingReleaseLeavesOldJobWorkersRunning(t *testing.T) {
	t.Parallel()
	s := startServer(t, newJobOptions(idleJob, serverOptions{config: "supervisor.process_control_timeout_secs = 8"}))
	before := s.waitForStatus("a completed job", func(st statusReport) bool { return st.Handled > 0 }).Workers[0].Pid
	writeFile(t, s.path("job.php"), `<?php usleep(2_200_000); throw new Exception('no queue');`)
	out := s.runControlCommand("reload")
	expectEqual(t, "exit status", out.exitCode, 1)
	expectContains(t, "stderr", out.stderr, "no queue")
	expectEqual(t, "worker", s.getStatus().Workers[0].Pid, before)
}

func TestMasterDeathDrainsJobWorker(t *testing.T) {
	t.Parallel()
	s := startServer(t, newJobOptions(barrierJob, serverOptions{}))
	pid := s.waitForMarker("begun")
	s.signal(syscall.SIGKILL)
	s.wait()
	s.releaseBarrier("go")
	s.waitForMarker("ended-" + pid)
	s.waitForMarker("left-" + pid)
	waitForProcessExit(t, pid)
}

func TestConsumerWithOwnSignalLoopRunsUnchanged(t *testing.T) {
	t.Parallel()
	skipWithoutPcntl(t)
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGHUP, syscall.SIGKILL} {
		t.Run("master "+sig.String(), func(t *testing.T) {
			t.Parallel()
			s := startServer(t, newJobOptions(`
				$stop = false;
				pcntl_async_signals(true);
				pcntl_signal(SIGTERM, function () use (&$stop): void { $stop = true; write_marker('asked'); });
				while (!$stop) {
					write_marker('begun', (string) getmypid());
					wait_for_barrier('go');
					usleep(5000);
				}
				write_marker('left-'.getmypid());
				exit(0);`, serverOptions{}))
			pid := s.waitForMarker("begun")
			s.signal(sig)
			s.waitForMarker("asked")
			s.releaseBarrier("go")
			s.waitForMarker("left-" + pid)
			waitForProcessExit(t, pid)
			if sig != syscall.SIGKILL {
				s.waitForLog("worker retired", 1)
			}
			expectEqual(t, "errors logged", strings.Count(s.log(), "ERROR"), 0)
		})
	}
}

func TestForkedJobChildDoesNotAffectPool(t *testing.T) {
	t.Parallel()
	skipWithoutPcntl(t)
	s := startServer(t, newJobOptions(`
		Rapira\keep_running();
		if (($child = pcntl_fork()) === 0) {
			throw new RuntimeException('in the child');
		}
		pcntl_waitpid($child, $status);
		write_marker('status', (string) pcntl_wexitstatus($status));`+idleJob, serverOptions{}))
	expectEqual(t, "the child's exit status", s.waitForMarker("status"), "255")
	s.signal(syscall.SIGTERM)
	expectEqual(t, "exit status", s.wait(), 0)
	expectContains(t, "stderr", s.log(), "in the child")
	expectContains(t, "stderr", s.log(), "worker retired")
}

func TestPHPBinaryRunsScriptsFromJob(t *testing.T) {
	t.Parallel()
	s := startServer(t, newJobOptions(`
		exec(escapeshellarg(PHP_BINARY).' child.php --flag', $lines, $status);
		write_marker('child', "$status ".implode($lines));`+idleJob,
		serverOptions{files: map[string]string{"child.php": `<?php echo PHP_SAPI, ' ', $argv[1]; exit(5);`}}))
	expectEqual(t, "the child's status and output", s.waitForMarker("child"), "5 cli --flag")
}

func TestTenThousandJobsEachRunOnce(t *testing.T) {
	t.Parallel()
	dir := createTempDirectory(t, map[string]string{"tally.php": `<?php
		$db = new PDO('sqlite:queue.sqlite');
		echo implode(' ', $db->query('SELECT sum(attempts), count(result) FROM jobs')->fetch(PDO::FETCH_NUM));`})
	requireNoError(t, os.CopyFS(dir, os.DirFS("../examples/queue")))
	consumers := serverOptions{
		command: "work", args: []string{"--config", dir + "/rapira.toml", "--user", strconv.Itoa(os.Getuid())},
		config: fmt.Sprintf("supervisor.pidfile = %q", dir+"/rapira.pid"),
	}
	s := startServer(t, consumers)
	var output, log string
	stop := func() {
		s.signal(syscall.SIGTERM)
		expectEqual(t, "exit status", s.wait(), 0)
		output, log = output+s.stdout.String(), log+s.log()
		done := strings.Count(output, "\n")
		expectEqual(t, "jobs started and jobs finished", runRapira(t, dir, "tally.php").stdout, fmt.Sprint(done, done))
	}
	queued := 0
	for step, size := range []int{1000, 1000, 1000, 1000, 1000, 5000} { // the last limit exceeds the job count of one set of workers
		payloads := slices.Repeat([]string{"payload"}, size)
		expectEqual(t, "enqueue.php", runRapira(t, dir, append([]string{"enqueue.php"}, payloads...)...), result{})
		s.waitForOutput("\n", queued+1-strings.Count(output, "\n"))
		if queued += size; step == 2 {
			stop()
			s = startServer(t, consumers)
		} else {
			expectEqual(t, "reload", s.runControlCommand("reload"), result{})
		}
	}
	s.waitForOutput("\n", queued-strings.Count(output, "\n"))
	stop()

	times := map[string]int{}
	for line := range strings.Lines(output) {
		times[line]++
	}
	expectEqual(t, "lines of output", strings.Count(output, "\n"), queued)
	for id := 1; id <= queued && !t.Failed(); id++ {
		expectEqual(t, fmt.Sprint("runs of job ", id), times[fmt.Sprintf("job %d done\n", id)], 1)
	}
	expectEqual(t, "workers were recycled", strings.Contains(log, "reason=max_requests"), true)
	expectEqual(t, "errors logged", strings.Count(log, "ERROR"), 0)
}
