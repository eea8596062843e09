package tests

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// installBinary switches the symlink dir/bin/rapira to target.
func installBinary(t testing.TB, dir, target string) {
	t.Helper()
	requireNoError(t, os.MkdirAll(dir+"/bin", 0o755))
	requireNoError(t, os.Symlink(target, dir+"/bin/next"))
	requireNoError(t, os.Rename(dir+"/bin/next", dir+"/bin/rapira"))
}

// copyBinary uses cp, because a concurrent fork could inherit a writable descriptor and make exec fail with ETXTBSY.
func (s *server) copyBinary(source, name string) (path string) {
	s.t.Helper()
	requireNoError(s.t, exec.Command("install", source, s.path(name)).Run())
	return s.path(name)
}

// startReplaceableServer starts the binary through a symlink that installBinary can switch.
func startReplaceableServer(t *testing.T, options serverOptions) *server {
	options.configureCmd = func(cmd *exec.Cmd) {
		installBinary(t, cmd.Dir, binary)
		cmd.Path, cmd.Args[0] = cmd.Dir+"/bin/rapira", "bin/rapira"
	}
	return startServer(t, options)
}

// setConfig replaces the line of rapira.toml that sets key, or adds it.
func (s *server) setConfig(key, value string) {
	s.t.Helper()
	text, err := os.ReadFile(s.path("rapira.toml"))
	requireNoError(s.t, err)
	lines := slices.DeleteFunc(strings.Split(string(text), "\n"), func(line string) bool { return strings.HasPrefix(line, key+" =") })
	writeFile(s.t, s.path("rapira.toml"), strings.Join(append(lines, key+" = "+value), "\n"))
}

func (s *server) mustRestart() {
	s.t.Helper()
	if out := s.runControlCommand("restart"); out != (result{}) {
		s.t.Fatalf("rapira restart: %+v", out)
	}
}

func readExecutablePath(pid int) string {
	path, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid))
	return path
}

func TestRestartAppliesConfigAndBinaryWithSamePIDAndKeepsConnections(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		runForEachPoolMode(t, func(t *testing.T, pool string) {
			s := startReplaceableServer(t, m.newAppOptions(`header("X-Name: $_SERVER[SERVER_NAME]");`+testAppScript, serverOptions{config: pool}))
			load := s.startBackgroundLoad()
			idle, upload, request := s.dial(), s.dial(), formatRequest("POST", "/", "uploaded")
			idle.getServingPID("/")
			upload.send(request[:len(request)-4])
			download := s.beginDownload()
			slow, slowPID := s.blockWorker("slow")

			s.setConfig("http.server_name", "'changed'")
			upgraded := s.copyBinary(binary, "upgraded")
			installBinary(t, s.dir, upgraded)
			s.mustRestart()
			expectEqual(t, "the master's executable", readExecutablePath(s.pid()), upgraded)
			s.waitForStatus("only the slow request's worker to remain of the old ones", func(st statusReport) bool {
				old := slices.DeleteFunc(st.Workers, func(w workerStatus) bool { return w.Generation != 0 })
				return st.Pid == s.pid() && len(old) == 1 && old[0].Pid == slowPID && old[0].State == "draining" && old[0].Method == "GET"
			})
			expectEqual(t, "SERVER_NAME on an old connection", idle.get("/").Header.Get("X-Name"), "changed")
			upload.send(request[len(request)-4:])
			requireNoError(t, upload.tryReadEcho("uploaded"))
			download.finishDownload()
			s.unblockWorkers([]*client{slow}, "go")
			expectEqual(t, "SERVER_NAME after the slow request", slow.get("/").Header.Get("X-Name"), "changed")
			load.waitForResponses(8)
			load.stop()
			s.expectGracefulExit(slowPID, "reason=restart")
			s.waitForOneEngine()

			expectContains(t, "a second master's stderr", runRapira(t, s.dir, "serve", "--config", "rapira.toml", "app.php").stderr, "already running")
			s.expectCleanStop()
			s.expectNoPidfile()
		})
	})
}

func TestFailedRestartCheckPrintsCauseAndChangesNothing(t *testing.T) {
	t.Parallel()
	occupied, err := net.Listen("tcp", "127.0.0.1:0")
	requireNoError(t, err)
	t.Cleanup(func() { occupied.Close() })
	installFile := func(s *server, content string) {
		writeFile(s.t, s.path("source"), content)
		installBinary(s.t, s.dir, s.copyBinary(s.path("source"), "broken-binary"))
	}
	for cause, prepare := range map[string]func(*server){
		"pool.proceses":          func(s *server) { s.setConfig("pool.proceses", "2") },
		"address already in use": func(s *server) { s.setConfig("http.listen", fmt.Sprintf("%q", occupied.Addr())) },
		"supervisor.pidfile":     func(s *server) { s.setConfig("supervisor.pidfile", "'other.pid'") },
		"the database is down":   func(s *server) { s.releaseBarrier("broken") },
		"syntax error":           func(s *server) { writeFile(s.t, s.path("app.php"), "<?php not PHP") },
		"exec format error":      func(s *server) { installFile(s, "truncated") },
		"no such file":           func(s *server) { installBinary(s.t, s.dir, "missing") },
		"exit status 0":          func(s *server) { installFile(s, "#!/bin/sh\n") },
		"missing library":        func(s *server) { installFile(s, "#!/bin/sh\necho missing library >&2; exit 127") },
		"timed out after 20s":    func(s *server) { installFile(s, "#!/bin/sh\nexec sleep 100") },
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			s := startReplaceableServer(t, worker.newTestAppOptions(shortControlTimeoutConfig))
			c := s.dial()
			pid, engine := c.getServingPID("/"), s.waitForOneEngine()
			prepare(s)
			out := runRapira(t, s.dir, "restart", "--pidfile", "rapira.pid")
			expectEqual(t, "exit status", out.exitCode, 1)
			expectContains(t, "stderr", out.stderr, cause)
			expectContains(t, "the record", s.waitForRecord("ERROR master: restart failed"), cause)
			expectEqual(t, "worker", c.getServingPID("/"), pid)
			expectEqual(t, "engine", s.waitForOneEngine(), engine)
			expectEqual(t, "the master's executable", readExecutablePath(s.pid()), binary)
		})
	}
}

func TestRestartKeepsBindsAndReleasesListeners(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions(`http.listen = ["127.0.0.1:0", "unix:old.sock"]`))
	s.setConfig("http.listen", `["unix:new.sock", "127.0.0.1:0"]`)
	s.mustRestart()
	expectEqual(t, "listeners", fmt.Sprint(s.getStatus().Listen), fmt.Sprintf("[unix:%s http://%s]", s.path("new.sock"), s.address))
	s.dial().getServingPID("/")
	s.address = "unix:" + s.path("new.sock")
	s.dial().getServingPID("/")
	_, err := os.Stat(s.path("old.sock"))
	expectEqual(t, "the released socket is removed", os.IsNotExist(err), true)
}

func TestOldWorkersServeUntilNewPoolIsReady(t *testing.T) {
	t.Parallel()
	// The first boot is the original worker's, and the second is the check's.
	options := worker.newAppOptionsWithBoot(`
		file_put_contents('boots', '.', FILE_APPEND);
		if (filesize('boots') > 2 && !file_exists('repaired')) { throw new RuntimeException('the database is down'); }`,
		testAppScript, serverOptions{})
	s := startServer(t, options)
	c := s.dial()
	oldPID := c.getServingPID("/")
	out := s.runControlCommand("restart")
	expectEqual(t, "exit status", out.exitCode, 1)
	expectContains(t, "stderr", out.stderr, "the old workers still serve")
	expectContains(t, "stderr", out.stderr, "the database is down")
	s.waitForLog("failed to boot", 2)
	expectEqual(t, "worker", c.getServingPID("/"), oldPID)
	expectEqual(t, "exit status of status", s.runControlCommand("status").exitCode, 0)

	s.releaseBarrier("repaired")
	s.waitForLog("restart finished", 1)
	waitForExit(t, oldPID)
	c.getServingPID("/")
}

func TestRequestThatOutlivesTwoRestartsIsKilledAndLogged(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions(shortControlTimeoutConfig))
	s.dial().send(formatRequest("POST", "/endless?hold=held", ""))
	pid := s.waitForMarker("held")
	s.mustRestart()
	s.mustRestart()
	expectLineMatches(t, "the log", s.waitForRecord("request killed"), `.* ERROR master: request killed pid=`+pid+` .*reason=restart method=POST path=/endless( .*)?`)
}

func TestShutdownAndMasterDeathReachWorkersOfPreviousMaster(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		t.Run(sig.String(), func(t *testing.T) {
			t.Parallel()
			s := startServer(t, worker.newTestAppOptions(""))
			slow, _ := s.blockWorker("slow")
			s.mustRestart()
			s.signal(sig)
			waitUntil(t, "only the old worker to remain", func() bool { return len(s.listGroupProcesses("rapira-worker")) == 1 })
			expectEqual(t, "the master waits for it", readProcStat(s.pid()).alive, sig == syscall.SIGTERM)
			s.unblockWorkers([]*client{slow}, "go")
			slow.Close()
			s.waitForEmptyGroup()
		})
	}
}

func TestRestartKeepsSocketFromServiceManager(t *testing.T) {
	t.Parallel()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	requireNoError(t, err)
	defer listener.Close()
	socket, err := listener.File()
	requireNoError(t, err)
	defer socket.Close()
	s := startServer(t, withSocketActivation(socket))
	s.mustRestart()
	s.waitForIdlePool(1)
	expectEqual(t, "listeners", strings.Join(s.getStatus().Listen, " "), "http://"+listener.Addr().String())
	expectEqual(t, "LISTEN_FDS and LISTEN_PID in PHP", s.get("/").body, "[false,false]")
}

func TestSignalsAndStatusDuringRestartDoNotFail(t *testing.T) {
	t.Parallel()
	options := classic.newTestAppOptions("")
	options.env = defaultLogLevelEnv
	s := startServer(t, options)
	startPeriodicTask(t, 2*time.Millisecond, func() { s.cmd.Process.Signal(syscall.SIGUSR1) })
	startPeriodicTask(t, 100*time.Millisecond, func() { s.cmd.Process.Signal(syscall.SIGHUP) })
	startPeriodicTask(t, time.Millisecond, func() {
		if out := s.runControlCommand("status"); out.exitCode != 0 {
			t.Errorf("rapira status: %+v", out)
		}
	})
	s.startBackgroundLoad()
	for range 4 {
		s.mustRestart()
	}
}

func TestRestartsLeakNoDescriptor(t *testing.T) {
	t.Parallel()
	s := startServer(t, classic.newTestAppOptions(""))
	expected := len(listOpenDescriptors(s.pid()))
	for range 3 {
		s.mustRestart()
	}
	waitUntil(t, fmt.Sprint("at most ", expected, " descriptors"), func() bool { return len(listOpenDescriptors(s.pid())) <= expected })
}

func TestRestartOfJobPoolLetsCurrentJobFinishAndCheckRunsNoJob(t *testing.T) {
	t.Parallel()
	s := startServer(t, newJobOptions(`
		while (Rapira\keep_running()) {
			echo "job\n";
			write_marker('begun', (string) getmypid());
			wait_for_barrier('go');
			Rapira\log('finished by '.getmypid(), Rapira\LogLevel::Warning);
			wait_for_barrier('exit');
		}`, serverOptions{}))
	oldPID := s.waitForMarker("begun")
	s.setConfig("pool.processes", "2")
	s.mustRestart()
	s.waitForOutput("job\n", 3)
	expectEqual(t, "jobs begun by one old and two new workers", s.stdout.String(), strings.Repeat("job\n", 3))
	s.releaseBarrier("go")
	s.waitForLog("finished by "+oldPID, 1)
	s.releaseBarrier("exit")
	s.expectGracefulExit(parsePID(t, oldPID), "reason=restart")
}

func TestReloadReportsChangedConfigAndBinary(t *testing.T) {
	t.Parallel()
	options := classic.newTestAppOptions("")
	options.env = defaultLogLevelEnv
	s := startReplaceableServer(t, options)
	expectEqual(t, "reload without changes", s.runControlCommand("reload"), result{})
	s.setConfig("pool.processes", "2")
	s.signal(syscall.SIGHUP)
	expectLineMatches(t, "the log", s.waitForRecord("rapira restart"), `.* file=rapira.toml`)
	installBinary(t, s.dir, s.copyBinary(binary, "upgraded"))
	out := s.runControlCommand("reload")
	expectEqual(t, "exit status", out.exitCode, 0)
	for _, name := range []string{"rapira.toml", s.path("bin/rapira")} {
		expectLineMatches(t, "stderr", out.stderr, "rapira: "+name+" has changed, .*rapira restart")
	}
	s.mustRestart()
	expectEqual(t, "reload after a restart", s.runControlCommand("reload"), result{})
}

func TestCheckClaimsOnlyWhatItChecked(t *testing.T) {
	t.Parallel()
	dir := createTempDirectory(t, map[string]string{"throws.php": "<?php throw new Exception();", "boots.php": worker.buildScript("", ""), "site/page.php": ""})
	for args, expected := range map[string]string{
		"boots.php":            "the application boots",
		"--classic throws.php": "the entry script compiles (it was not executed)",
		"--classic site":       "PHP starts (the directory has no index.php, so no script was compiled)",
	} {
		out := runRapira(t, dir, append([]string{"check", "--user", fmt.Sprint(os.Getuid())}, strings.Fields(args)...)...)
		expectEqual(t, "check "+args, out, result{stdout: "ok: the configuration is valid and " + expected + "\n"})
	}
}

func TestNoKeepAlivePostIsLostToRestartsUnderRunitAndS6(t *testing.T) {
	t.Parallel()
	requestCount, restartCount := 2000, 4
	if os.Getenv("RAPIRA_LONG") == "1" {
		requestCount, restartCount = 100_000, 50
	}
	for _, manager := range serviceManagers {
		t.Run(manager.definition, func(t *testing.T) {
			t.Parallel()
			s := manager.startSupervised(t, worker.newAppOptions(`header("X-Name: $_SERVER[SERVER_NAME]");`+testAppScript,
				serverOptions{config: "pool.entrypoint = 'app.php'\npool.processes = 3"}))
			masterPID := s.getStatus().Pid
			binaries := []string{s.copyBinary(binary, "upgraded"), binary}
			load := startLoad(t, s.address, 16, 0)
			for round := range restartCount {
				name := fmt.Sprint("round", round)
				slow, download := s.dialMany(1), s.beginDownload()
				slowPID := s.blockWorkers(slow, name)[0]

				s.setConfig("pool.processes", "'invalid'")
				expectEqual(t, "exit status with an invalid configuration", s.runControlCommand("restart").exitCode, 1)
				s.setConfig("pool.processes", fmt.Sprint(2+round%2))
				installBinary(t, s.dir, s.path("app.php"))
				expectEqual(t, "exit status with a broken binary", s.runControlCommand("restart").exitCode, 1)

				s.setConfig("http.server_name", "'"+name+"'")
				installBinary(t, s.dir, binaries[round%2])
				s.mustRestart()
				expectEqual(t, "the master's executable", readExecutablePath(masterPID), binaries[round%2])
				load.waitForResponses(int64(requestCount / restartCount))
				s.unblockWorkers(slow, name)
				download.finishDownload()
				waitForExit(t, slowPID)
				expectEqual(t, "SERVER_NAME", download.get("/").Header.Get("X-Name"), name)
				download.Close()
			}
			load.stop()
			expectEqual(t, "the master's pid", s.getStatus().Pid, masterPID)
			t.Logf("%d requests served across %d restarts", load.completedCount.Load(), restartCount)
		})
	}
}
