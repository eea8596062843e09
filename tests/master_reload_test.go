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

// startReleases serves release v1 through the symlink "current", with opcache.validate_timestamps off.
func startReleases(t *testing.T, m mode, config string) (s *server, deploy func(name, script string)) {
	dir := createTempDirectory(t, nil)
	deploy = func(name, script string) {
		for path, content := range buildReleaseFiles(name, script) {
			writeFile(t, dir+"/"+path, content)
		}
		requireNoError(t, os.Symlink(name, dir+"/next"))
		requireNoError(t, os.Rename(dir+"/next", dir+"/current"))
	}
	deploy("v1", m.buildReleaseScript("v1", ""))
	s = startServer(t, serverOptions{
		config: config + fmt.Sprintf("\npool.classic = %t", m == classic), ini: "opcache.validate_timestamps = 0",
		args: []string{"--root", dir + "/current", dir + "/current/index.php"},
	})
	requireNoError(t, os.Symlink(dir, s.path("releases")))
	return s, deploy
}

func (s *server) expectRelease(name string) {
	s.t.Helper()
	for range 8 {
		expectEqual(s.t, "code, included file and working directory", s.get("/").body, name+" "+name+" "+name)
		expectEqual(s.t, "static file", s.get("/name.txt").body, name)
	}
}

func TestReloadAfterSymlinkSwitchServesNewRelease(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		runForEachPoolMode(t, func(t *testing.T, pool string) {
			s, deploy := startReleases(t, m, pool)
			load := s.startBackgroundLoad()
			deploy("v2", m.buildReleaseScript("v2", ""))
			if m == worker { // classic mode follows the symlink by itself
				s.expectRelease("v1")
			}
			s.mustReload()
			requireNoError(t, os.RemoveAll(s.path("releases/v1")))
			s.expectRelease("v2")
			load.waitForResponses(8)
			s.waitForOneEngine()
			s.expectNoErrorRecords()
		})
	})
}

func TestReleaseWithSyntaxErrorLosesNoRequestAndNextReleaseRecovers(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		runForEachPoolMode(t, func(t *testing.T, pool string) {
			s, deploy := startReleases(t, m, pool+"pool.max_requests = 10")
			load := s.startBackgroundLoad()
			deploy("v2", "<?php syntax error")
			out := s.runControlCommand("reload")
			expectEqual(t, "exit status of reload", out.exitCode, 1)
			expectContains(t, "the error message", out.stderr, "syntax error")
			expectContains(t, "the record", s.waitForRecord("reload failed"), " ERROR master: ")
			load.waitForResponses(80) // spans several recycles, which must not use the broken release
			s.expectRelease("v1")

			deploy("v3", m.buildReleaseScript("v3", ""))
			s.mustReload()
			s.expectRelease("v3")
			load.waitForResponses(8)
		})
	})
}

func TestReleaseWithHungOrFailedBootLosesNoRequestAndNextReleaseRecovers(t *testing.T) {
	t.Parallel()
	for name, boot := range map[string]string{"hangs": "sleep(600);", "fails": "throw new Exception('no database');"} {
		for _, pool := range []string{"static", "dynamic"} {
			t.Run(name+"/"+pool, func(t *testing.T) {
				t.Parallel()
				s, deploy := startReleases(t, worker, poolConfigs[pool]+shortControlTimeoutConfig)
				load := s.startBackgroundLoad()
				deploy("v2", worker.buildReleaseScript("v2", boot))
				out := s.runControlCommand("reload")
				expectEqual(t, "exit status of reload", out.exitCode, 1)
				expectContains(t, "the error message", out.stderr, map[string]string{"hangs": "timeout", "fails": "no database"}[name])
				s.waitForLog("reload failed", 1)
				expectEqual(t, "slots skipped", len(s.findRecords("keeps its old worker")), 2)
				s.expectRelease("v1")

				// Respawns must not use the engine of a release that never served.
				load.stop()
				s.waitForOneEngine()
				for _, w := range s.getStatus().Workers {
					syscall.Kill(w.Pid, syscall.SIGQUIT)
					waitForExit(t, w.Pid)
				}
				s.expectRelease("v1")
				deploy("v3", worker.buildReleaseScript("v3", ""))
				s.mustReload()
				s.expectRelease("v3")
			})
		}
	}
}

func TestOndemandPoolRollsBackAfterBootFailure(t *testing.T) {
	t.Parallel()
	s, deploy := startReleases(t, worker, poolConfigs["ondemand"])
	load := s.startBackgroundLoad()
	deploy("v2", worker.buildReleaseScript("v2", "throw new Exception('no database');"))
	s.signal(syscall.SIGHUP)
	expectContains(t, "the record", s.waitForRecord("reload failed"), "no database")
	load.waitForResponses(8)
	s.expectRelease("v1")
}

func TestOndemandReloadPreforksNoWorker(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions(poolConfigs["ondemand"]))
	s.get("/", "Connection: close")
	s.mustReload()
	s.waitForIdlePool(0)
	s.waitForLog("reload finished", 1)
	expectEqual(t, "total workers started", len(s.findRecords("worker is ready")), 1)
	s.dial().getServingPID("/")
	expectEqual(t, "generation", s.getStatus().Workers[0].Generation, 2)
}

func TestSIGHUPAndSIGUSR2RereadPHPIniButNotConfig(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(`echo ini_get('precision'), ' ', $_SERVER['SERVER_NAME'];`, serverOptions{}))
		config, err := os.ReadFile(s.path("rapira.toml"))
		requireNoError(t, err)
		writeFile(t, s.path("rapira.toml"), string(config)+"\nhttp.server_name = 'changed'")
		for n, sig := range []syscall.Signal{syscall.SIGHUP, syscall.SIGUSR2} {
			writeFile(t, s.path("php.ini"), fmt.Sprint("precision = ", n+5))
			s.signal(sig)
			s.waitForLog("reload finished", n+1)
			expectEqual(t, "settings", s.get("/").body, fmt.Sprint(n+5, " localhost"))
		}
	})
}

func TestClassicModeRunsEditedFileWithoutReload(t *testing.T) {
	t.Parallel()
	s := startServer(t, classic.newAppOptions(`echo 'old';`, serverOptions{}))
	expectEqual(t, "before", s.get("/").body, "old")
	writeFile(t, s.path("app.php"), classic.buildScript("", `echo 'new';`))
	waitUntil(t, "the new code", func() bool { return s.get("/").body == "new" })
}

func TestReloadDrainsOldWorkerOnlyAfterReplacementIsReady(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions("pool.processes = 3"))
	old := s.waitForIdlePool(3)
	s.releaseBarrier("hang")
	s.signal(syscall.SIGHUP)
	s.waitForMarker("hanging")
	clients := s.dialMany(3)
	pids := s.blockWorkers(clients, "during")
	slices.Sort(pids)
	expectEqual(t, "workers that serve meanwhile", fmt.Sprint(pids), fmt.Sprint(old))
	expectEqual(t, "worker processes", len(s.listGroupProcesses("rapira-worker")), 4)
	s.unblockWorkers(clients, "during")

	s.waitForLog("reloading", 1)
	before := len(s.log())
	s.resetBarrier("hang")
	s.waitForLog("reload finished", 1)
	steps := ""
	for line := range strings.Lines(s.log()[before:]) {
		if strings.Contains(line, "worker is ready") {
			steps += "+"
		} else if strings.Contains(line, "worker retired") {
			steps += "-"
		}
	}
	expectEqual(t, "workers started and exited", steps, "+-+-+-")
}

func TestReloadDoesNotInterruptSleepOrOtherRequests(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newTestAppOptions(""))
		sleeper := s.dial()
		sleeper.send(formatRequest("GET", "/?sleep=5", ""))
		old := parsePID(t, s.waitForMarker("asleep"))
		s.signal(syscall.SIGHUP)
		expectEqual(t, "the new worker serves", s.dial().getServingPID("/") != old, true)
		sleeper.expectSlept(5)
		s.expectGracefulExit(old, "reload")
		sleeper.getServingPID("/")
	})
}

func TestReloadAbortsRequestExceedingControlTimeout(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions(shortControlTimeoutConfig))
	otherClient := s.dial()
	otherClient.getServingPID("/")
	endless, _ := s.blockWorker("held")
	startedAt := time.Now()
	s.mustReload()
	expectEqual(t, "status", endless.read("GET").StatusCode, 504)
	expectEqual(t, "the whole timeout elapsed", time.Since(startedAt) >= shortControlTimeout, true)
	otherClient.getServingPID("/")
}

func TestRepeatedReloadsAndKilledBootConvergeOnNewestRelease(t *testing.T) {
	t.Parallel()
	s, deploy := startReleases(t, worker, poolConfigs["static"])
	load := s.startBackgroundLoad()
	for _, name := range []string{"v2", "v3", "v4"} {
		deploy(name, worker.buildReleaseScript(name, fmt.Sprintf("write_marker('%s', (string) getmypid()); wait_for_barrier('go');", name)))
		s.signal(syscall.SIGHUP)
		s.signal(syscall.SIGUSR2)
		s.waitForMarker(name)
	}
	s.waitForLog("reloading", 6)
	s.waitForStatus("a booting worker of the last generation, to kill", func(st statusReport) bool {
		i := slices.IndexFunc(st.Workers, func(w workerStatus) bool { return w.Generation == 7 && w.Pid != 0 })
		return i >= 0 && syscall.Kill(st.Workers[i].Pid, syscall.SIGKILL) == nil
	})
	s.waitForLog("failed to boot", 1)
	s.releaseBarrier("go")
	s.waitForLog("reload finished generation=7", 1)
	load.stop()
	s.waitForIdlePool(4)
	for _, w := range s.getStatus().Workers {
		expectEqual(t, "generation", w.Generation, 7)
	}
	s.expectRelease("v4")
	s.waitForOneEngine()
}

func TestReloadRepairsPoolWhoseWorkersAllFailToBoot(t *testing.T) {
	t.Parallel()
	runForEachPoolMode(t, func(t *testing.T, pool string) {
		s, deploy := startReleases(t, worker, pool+"pool.max_requests = 1")
		deploy("v2", worker.buildReleaseScript("v2", "if (file_exists(getenv('PHPRC').'/broken')) exit(1);"))
		s.mustReload()
		load := s.startBackgroundLoad()
		s.releaseBarrier("broken")
		s.waitForLog("failed to boot", 8)
		deploy("v3", worker.buildReleaseScript("v3", ""))
		s.mustReload()
		load.waitForResponses(8)
		s.expectRelease("v3")
	})
}

func TestShutdownDuringReloadStopsBothGenerations(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions("pool.processes = 2\n"+shortControlTimeoutConfig))
	s.waitForIdlePool(2)
	s.releaseBarrier("hang")
	s.signal(syscall.SIGHUP)
	s.waitForMarker("hanging")
	s.signal(syscall.SIGTERM)
	expectEqual(t, "exit status", s.wait(), 0)
	expectEqual(t, "processes left", len(s.listGroupProcesses("")), 0)
}

func TestReloadsFasterThanPHPStartupTakeEffect(t *testing.T) {
	t.Parallel()
	s := startServer(t, withPreload("usleep(500_000);", worker.newTestAppOptions("")))
	startPeriodicTask(t, 250*time.Millisecond, func() { s.cmd.Process.Signal(syscall.SIGHUP) })
	s.waitForStatus("a newer generation to serve", func(st statusReport) bool { return st.Generation > 1 })
}

func TestReloadSkipsFailingSlotAndKeepsItsOldWorker(t *testing.T) {
	t.Parallel()
	s, deploy := startReleases(t, worker, "pool.processes = 3\n"+shortControlTimeoutConfig)
	s.waitForIdlePool(3)
	deploy("v2", worker.buildReleaseScript("v2", `if (@fopen(getenv('PHPRC').'/first', 'x')) sleep(600);`))
	s.signal(syscall.SIGHUP)
	expectContains(t, "the record", s.waitForRecord("keeps its old worker"), " WARN ")
	s.waitForIdlePool(3)
	generations := map[int]int{}
	for _, w := range s.getStatus().Workers {
		generations[w.Generation]++
	}
	expectEqual(t, "workers by generation", fmt.Sprint(generations), "map[1:1 2:2]")
}

func TestReloadWithHungEngineChangesNothing(t *testing.T) {
	t.Parallel()
	s := startServer(t, withPreload("", worker.newTestAppOptions(shortControlTimeoutConfig)))
	pid := s.dial().getServingPID("/")
	writeFile(t, s.path("preload.php"), "<?php sleep(600);")
	out := s.runControlCommand("reload")
	expectEqual(t, "exit status of reload", out.exitCode, 1)
	expectContains(t, "the error message", out.stderr, "process_control_timeout_secs")
	expectEqual(t, "worker", s.dial().getServingPID("/"), pid)
	s.waitForOneEngine()
}
