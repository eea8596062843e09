package tests

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

const nobodyID = 65534

// runAsNobody makes cmd run as nobody if the tests run as root.
func runAsNobody(cmd *exec.Cmd) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	if os.Getuid() == 0 {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobodyID, Gid: nobodyID}
	}
}

func TestStatusFormatsReportSamePool(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newAppOptions(`http_response_code((int) $_GET['status']);`, serverOptions{config: "pool.processes = 2"}))
	for _, code := range []string{"200", "404", "503"} {
		s.get("/?status=" + code)
	}
	st := s.waitForStatus("an idle pool", func(st statusReport) bool { return st.Idle == 2 && st.Handled == 3 })
	expectEqual(t, "pid, state, generation, errors", fmt.Sprint(st.Pid, " ", st.State, " ", st.Generation, st.Errors), fmt.Sprint(s.pid(), " ready 1 1"))

	table := runRapira(t, "/", "status", "--pidfile", s.path("rapira.pid"))
	expectEqual(t, "exit status", table.exitCode, 0)
	expectLineMatches(t, "the table", table.stdout, `master \d+ is ready: worker mode, static pool of 2, generation 1, up \w+`)
	expectLineMatches(t, "the table", table.stdout, `running 2, idle 2, handled 3, errors 1, recycles 0, crashes 0`)
	metrics := s.runControlCommand("status", "--format", "prometheus").stdout
	for _, w := range st.Workers {
		expectLineMatches(t, "the table", table.stdout, fmt.Sprintf(`%d +%d +1 +idle +\w+ +%d MB +%d +%d *`, w.Slot, w.Pid, w.Memory>>20, w.Handled, w.Errors))
		expectLineMatches(t, "the metrics", metrics, fmt.Sprintf(`rapira_worker_memory_bytes\{slot="%d",pid="%d"\} %d`, w.Slot, w.Pid, w.Memory))
		if w.Handled > 0 && w.Memory == 0 {
			t.Errorf("worker %d shows no memory", w.Pid)
		}
	}
	for _, line := range []string{"up 1", "generation 1", "requests_total 3", "errors_total 1", `workers{state="idle"} 2`, `workers{state="busy"} 0`} {
		expectContains(t, "the metrics", metrics, "\nrapira_"+line+"\n")
	}
	family := ""
	for line := range strings.Lines(metrics) {
		if typed, ok := strings.CutPrefix(line, "# TYPE "); ok {
			family = strings.Fields(typed)[0]
		} else if !strings.HasPrefix(line, "# HELP rapira_") {
			expectLineMatches(t, "a sample", line, family+`(_bucket|_sum|_count)?(\{\w+="[\w.+]+"(,\w+="\w+")*\})? [0-9.e+-]+`)
		}
	}
}

func TestStatusRespondsWhileAllWorkersAreBusyAndOmitsQuery(t *testing.T) {
	t.Parallel()
	for _, listen := range []string{"127.0.0.1:0", "unix:http.sock"} {
		t.Run(listen, func(t *testing.T) {
			t.Parallel()
			s := startServer(t, classic.newAppOptions(`write_marker($_GET['n'], (string) getmypid()); wait_for_barrier('never');`,
				serverOptions{config: fmt.Sprintf("pool.processes = 2\nhttp.listen = %q", listen)}))
			for _, n := range []string{"0", "1"} {
				s.dial().send(formatRequest("POST", "/report/%1B[2J?token=secret&n="+n, ""))
				pid, _ := strconv.Atoi(s.waitForMarker(n))
				requireNoError(t, syscall.Kill(pid, syscall.SIGSTOP))
				waitUntil(t, "a stopped worker", func() bool {
					stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
					return strings.Contains(string(stat), ") T ")
				})
			}
			for range 3 {
				s.dial()
			}
			st := s.waitForStatus("three waiting connections", func(st statusReport) bool { return st.AcceptQueue == 3 })
			for _, w := range st.Workers {
				expectEqual(t, "state and method", w.State+" "+w.Method, "busy POST")
				expectContains(t, "the path", w.Path, "/report/")
			}
			for _, format := range []string{"table", "json", "prometheus"} {
				out := s.runControlCommand("status", "--format", format)
				expectEqual(t, format+": exit status", out.exitCode, 0)
				expectEqual(t, format+": shows the query", strings.Contains(out.stdout, "secret"), false)
				expectEqual(t, format+": holds an escape character", strings.Contains(out.stdout, "\x1b"), false)
			}
		})
	}
}

func TestStatusFailsUnlessPoolCanServe(t *testing.T) {
	t.Parallel()
	s := launchServer(t, worker.newAppOptionsWithBoot(`write_marker('booting'); wait_for_barrier('boot'); if (file_exists('broken')) { exit(1); }`,
		`if (isset($_GET['wait'])) { write_marker('waiting'); wait_for_barrier('go'); }`, serverOptions{}))
	health := func() int { return s.runControlCommand("status").exitCode }
	s.waitForMarker("booting")
	expectEqual(t, "while booting", health(), 1)
	s.releaseBarrier("boot")
	s.waitForReady()
	expectEqual(t, "once ready", health(), 0)

	s.get("/")
	st := s.waitForStatus("the request's count", func(st statusReport) bool { return st.Handled == 1 })
	s.releaseBarrier("broken")
	requireNoError(t, syscall.Kill(st.Workers[0].Pid, syscall.SIGKILL))
	s.waitForLog("worker failed to boot", 1)
	expectEqual(t, "while no worker can boot", health(), 1)
	expectContains(t, "the metrics", s.runControlCommand("status", "--format", "prometheus").stdout, "\nrapira_up 0\n")
	requireNoError(t, os.Remove(s.path("broken")))
	waitUntil(t, "recovery", func() bool { return health() == 0 })

	s.dial().send(formatRequest("GET", "/?wait", ""))
	s.waitForMarker("waiting")
	s.signal(syscall.SIGTERM)
	s.waitForLog("stopping", 1)
	expectEqual(t, "while stopping", health(), 1)
	expectContains(t, "reload while stopping", s.runControlCommand("reload").stderr, "stopping")
	s.releaseBarrier("go")
	s.wait()
	expectEqual(t, "after the shutdown", health(), 1)
}

func TestEmptyOndemandPoolIsHealthy(t *testing.T) {
	t.Parallel()
	s := startServer(t, classic.newAppOptions(``, serverOptions{config: `pool.mode = "ondemand"`}))
	expectEqual(t, "workers", s.getStatus().Running, 0)
	expectEqual(t, "exit status", s.runControlCommand("status").exitCode, 0)
}

func TestStatusAndReloadReportWhyMasterIsUnreachable(t *testing.T) {
	t.Parallel()
	s := startServer(t, classic.newAppOptions(``, serverOptions{files: map[string]string{"bare.toml": `pool.entrypoint = "app.php"`}}))
	s.signal(syscall.SIGKILL) // leaves a stale pidfile and control socket
	s.wait()
	for _, verb := range []string{"status", "reload"} {
		out := s.runControlCommand(verb)
		expectEqual(t, verb+" on a dead master", out.exitCode, 1)
		expectContains(t, "stderr", out.stderr, "no master is running")
		out = runRapira(t, s.dir, verb, "--config", "bare.toml")
		expectEqual(t, verb+" with no pidfile", out.exitCode, 78)
		expectContains(t, "stderr", out.stderr, "supervisor.pidfile")
	}
	metrics := s.runControlCommand("status", "--format", "prometheus")
	expectEqual(t, "exit status", metrics.exitCode, 1)
	expectEqual(t, "the last metric is rapira_up 0", strings.HasSuffix(metrics.stdout, "\nrapira_up 0\n"), true)
}

func TestControlSocketIsRestrictedToMasterUser(t *testing.T) {
	t.Parallel()
	s := startServer(t, classic.newAppOptions(``, serverOptions{prefix: []string{"sh", "-c", `umask 0; exec "$@"`, "sh"}}))
	socket, err := os.Stat(s.path("rapira.pid.sock"))
	requireNoError(t, err)
	expectEqual(t, "mode", socket.Mode(), os.ModeSocket|0o600)
	if os.Getuid() == 0 {
		cmd := exec.Command(binary, "reload", "--pidfile", s.path("rapira.pid"))
		runAsNobody(cmd)
		out := runCommand(t, cmd)
		expectEqual(t, "another user's exit status", out.exitCode, 1)
		expectContains(t, "stderr", out.stderr, "permission denied")
	}
	s.signal(syscall.SIGTERM)
	s.wait()
	_, err = os.Stat(s.path("rapira.pid.sock"))
	expectEqual(t, "removed at shutdown", os.IsNotExist(err), true)
}

func TestStatusWorksWithLongPidfilePathAndIdleClient(t *testing.T) {
	t.Parallel()
	deep := strings.Repeat("subdir/", 20)
	s := startServer(t, classic.newAppOptions(``, serverOptions{
		config: fmt.Sprintf("supervisor.pidfile = %q", deep+"rapira.pid"), files: map[string]string{deep + "keep": ""},
	}))
	requireNoError(t, os.Symlink(deep+"rapira.pid.sock", s.path("short")))
	idleClient, err := tryDial(t, "unix:"+s.path("short"))
	requireNoError(t, err)
	defer idleClient.Close()
	expectEqual(t, "exit status", s.runControlCommand("status").exitCode, 0)
}

func TestReloadCommandWaitsAndReportsPHPError(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newAppOptions(`echo 'first';`, serverOptions{config: "pool.processes = 2", ini: "opcache.validate_timestamps=0"}))
	for boot, cause := range map[string]string{
		`this is not PHP`: "syntax error",
		`throw new RuntimeException('no database');`: "no database",
	} {
		writeFile(t, s.path("app.php"), worker.buildScript(boot, `echo 'broken';`))
		out := s.runControlCommand("reload")
		expectEqual(t, "exit status", out.exitCode, 1)
		expectContains(t, "stderr", out.stderr, cause)
		expectEqual(t, "body", s.get("/").body, "first")
		expectEqual(t, "health", s.runControlCommand("status").exitCode, 0)
	}
	writeFile(t, s.path("app.php"), worker.buildScript(``, `echo 'mended';`))
	expectEqual(t, "a successful reload", s.runControlCommand("reload"), result{})
	st := s.getStatus()
	expectEqual(t, "state", st.State, "ready")
	for _, w := range st.Workers {
		expectEqual(t, "an old worker still runs PHP", w.Generation != 4 && w.State != "transferring", false)
	}
	expectEqual(t, "body", s.get("/").body, "mended")
}

func TestNonRootMasterSupportsEverythingButUserSwitch(t *testing.T) {
	t.Parallel()
	const noUser = "# no supervisor.user"
	for _, options := range []serverOptions{worker.newAppOptions(`echo 'hello';`, serverOptions{config: noUser}), newJobOptions(idleJob, serverOptions{config: noUser})} {
		options.configureCmd = runAsNobody
		s := startServer(t, options)
		run := func(args ...string) result {
			cmd := exec.Command(binary, args...)
			cmd.Dir = s.dir
			runAsNobody(cmd)
			return runCommand(t, cmd)
		}
		expectEqual(t, "reload", run("reload", "--config", "rapira.toml"), result{})
		expectEqual(t, "status", run("status", "--config", "rapira.toml").exitCode, 0)
		if options.command != "work" {
			expectEqual(t, "body", s.get("/").body, "hello")
			expectEqual(t, "check", run("check", "app.php").exitCode, 0)
			expectEqual(t, "serve as another user", run("serve", "--listen", "127.0.0.1:0", "--user", "root", "app.php").exitCode, 78)
			writeFile(t, s.path("once.php"), `<?php echo 'once';`)
			expectEqual(t, "run", run("once.php"), result{stdout: "once"})
		}
		s.signal(syscall.SIGTERM)
		expectEqual(t, "exit status", s.wait(), 0)
	}
}
