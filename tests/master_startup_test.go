package tests

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// expectOneMessage checks that stderr is a single line that contains all parts.
func expectOneMessage(t *testing.T, stderr string, parts ...string) {
	t.Helper()
	if strings.Count(stderr, "\n") != 1 {
		t.Errorf("expected one line on stderr, got %q", stderr)
	}
	for _, part := range parts {
		expectContains(t, "the message", stderr, part)
	}
}

func TestBootFailureReportsOneMessageAndExitStatus(t *testing.T) {
	t.Parallel()
	good := worker.buildScript("", "")
	for _, c := range []struct {
		name, script, config string
		args                 []string
		status               int
		message              []string
	}{
		{"missing script", good, "", []string{"absent.php"}, 78, []string{"absent.php"}},
		{"misspelt key", good, "pool.procesess = 2", []string{"app.php"}, 78, []string{"rapira.toml:1:", "procesess", "processes"}},
		{"unknown flag", good, "", []string{"--clasic", "app.php"}, 64, []string{"--clasic", "--classic"}},
		{"syntax error", "<?php\n\nfoo(;", "", []string{"app.php"}, 70, []string{"syntax error", "app.php on line 3"}},
		{"syntax error in classic mode", "<?php\n\nfoo(;", "", []string{"--classic", "app.php"}, 70, []string{"syntax error", "line 3"}},
		{"front controller without --classic", "<?php echo 'hello';", "", []string{"app.php"}, 70, []string{"handle_request", "--classic"}},
		{"exception in boot", "<?php throw new Exception('no database');", "", []string{"app.php"}, 70, []string{"no database"}},
		{"exit in boot", "<?php exit(3);", "", []string{"app.php"}, 70, []string{"status 3"}},
		{"hung boot", "<?php sleep(600);", shortControlTimeoutConfig, []string{"app.php"}, 70, []string{"process_control_timeout_secs"}},
	} {
		for _, command := range []string{"serve", "check"} {
			t.Run(c.name+"/"+command, func(t *testing.T) {
				t.Parallel()
				s := launchServer(t, serverOptions{
					command: command, files: map[string]string{"app.php": c.script}, config: c.config,
					args: append([]string{"--processes", "4"}, c.args...), env: []string{"RAPIRA_LOG=error"},
				})
				expectEqual(t, "exit status", s.wait(), c.status)
				expectOneMessage(t, s.log(), c.message...)
				expectEqual(t, "processes left", len(s.listGroupProcesses("")), 0)
				s.expectNoPidfile()
			})
		}
	}
}

// reservePort returns an address that is in use until the test ends.
func reservePort(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	requireNoError(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener.Addr().String()
}

func TestPortInUseFailsBeforePHPStarts(t *testing.T) {
	t.Parallel()
	address := reservePort(t)
	s := launchServer(t, worker.newTestAppOptions(fmt.Sprintf("http.listen = %q", address)))
	expectEqual(t, "exit status", s.wait(), 1)
	expectOneMessage(t, s.log(), address, "address already in use") // at level info, an engine would have logged a line
	s.expectNoPidfile()
}

func TestCheckNeitherBindsNorWritesPidfile(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newTestAppOptions(""))
		out := s.runControlCommand("check", "--listen", s.address, "--classic="+strconv.FormatBool(m == classic), "app.php")
		expectEqual(t, "exit status", out.exitCode, 0)
		expectEqual(t, "stderr", out.stderr, "")
		expectContains(t, "stdout", out.stdout, "ok")
		expectEqual(t, "the running master", s.getStatus().Pid, s.pid())
	})
}

func TestVersionReportsLinkedPHP(t *testing.T) {
	t.Parallel()
	s := startServer(t, classic.newAppOptions(`printf("rapira %s (PHP %s)\n", Rapira\get_version(), PHP_VERSION);`, serverOptions{}))
	expectEqual(t, "--version", runRapira(t, s.dir, "--version"), result{stdout: s.get("/").body})
}

func TestEveryChildHasMasterAsParentAndExpectedNameAndGroup(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions("pool.processes = 3"))
	s.waitForIdlePool(3)
	var names []string
	for _, p := range s.listGroupProcesses("") {
		names = append(names, p.name)
		if p.pid != s.pid() {
			expectEqual(t, "parent of "+p.name, p.parent, s.pid())
		}
	}
	slices.Sort(names)
	expectEqual(t, "the group", strings.Join(names, " "), "rapira rapira-engine rapira-worker rapira-worker rapira-worker")
}

func TestOnlyChildrenSwitchToConfiguredUser(t *testing.T) {
	t.Parallel()
	skipUnlessRoot(t, "change user")
	nobody, err := user.Lookup("nobody")
	requireNoError(t, err)
	for _, c := range []struct{ config, uid, gid string }{
		{"supervisor.user = 'nobody'", nobody.Uid, nobody.Gid},
		{"supervisor.user = '54321'\nsupervisor.group = '54322'", "54321", "54322"},
	} {
		s := startServer(t, worker.newTestAppOptions(c.config))
		s.mustReload() // the master can still exec and send signals after the user switch
		s.waitForIdlePool(1)
		s.waitForOneEngine()
		for _, p := range s.listGroupProcesses("rapira-") {
			path := fmt.Sprintf("/proc/%d/status", p.pid)
			expectEqual(t, "uids of "+p.name, readProcValue(t, path, "Uid"), strings.TrimSpace(strings.Repeat(c.uid+" ", 4)))
			expectEqual(t, "gids of "+p.name, readProcValue(t, path, "Gid"), strings.TrimSpace(strings.Repeat(c.gid+" ", 4)))
			expectEqual(t, "groups of "+p.name, readProcValue(t, path, "Groups"), c.gid)
		}
		expectEqual(t, "uids of the master", readProcValue(t, fmt.Sprintf("/proc/%d/status", s.pid()), "Uid"), "0 0 0 0")
		expectEqual(t, "status", s.get("/").StatusCode, 200)
		s.signal(syscall.SIGTERM)
		expectEqual(t, "exit status", s.wait(), 0)
		s.expectNoPidfile()
	}
}

func TestRootOnlyBinaryStillReloads(t *testing.T) {
	t.Parallel()
	skipUnlessRoot(t, "change user")
	options := worker.newTestAppOptions("supervisor.user = '54321'")
	options.configureCmd = func(cmd *exec.Cmd) {
		cmd.Path = cmd.Dir + "/private"
		requireNoError(t, exec.Command("install", "-m", "0700", binary, cmd.Path).Run())
	}
	s := startServer(t, options)
	requireNoError(t, os.Remove(s.path("private"))) // as a package upgrade does
	s.mustReload()
	expectEqual(t, "status", s.get("/").StatusCode, 200)
}

func TestRootRequiresUserForServeButNotForCheck(t *testing.T) {
	t.Parallel()
	skipUnlessRoot(t, "test the rejection of root")
	dir := createTempDirectory(t, map[string]string{"app.php": worker.buildScript("", "")})
	for _, args := range [][]string{{"serve", "--listen", "127.0.0.1:0", "app.php"}, {"work", "app.php"}} {
		out := runRapira(t, dir, args...)
		expectEqual(t, "exit status of "+args[0], out.exitCode, 78)
		expectOneMessage(t, out.stderr, "--user", "supervisor.user")
	}
	expectEqual(t, "exit status of check", runRapira(t, dir, "check", "app.php").exitCode, 0)
}

func TestSecondMasterOnSamePidfileIsRejected(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions(""))
	s.mustReload() // exiting children must not remove the pidfile or release its lock
	out := s.runControlCommand("serve", "app.php")
	expectEqual(t, "exit status", out.exitCode, 1)
	expectOneMessage(t, out.stderr, "rapira.pid", strconv.Itoa(s.pid()))
	expectEqual(t, "pidfile", s.readPidfile(), fmt.Sprintln(s.pid()))
	expectEqual(t, "the running master", s.getStatus().Pid, s.pid())
}

func TestStalePidfileIsReplaced(t *testing.T) {
	t.Parallel()
	options := worker.newTestAppOptions("")
	options.files["rapira.pid"] = fmt.Sprintf("%020d\n", os.Getpid()) // a live PID, longer than the new content
	s := startServer(t, options)
	expectEqual(t, "pidfile", s.readPidfile(), fmt.Sprintln(s.pid()))
}

func TestSIGUSR1LogsSummaryAndOneLinePerSlot(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions("pool.processes = 2"))
	s.waitForIdlePool(2)
	expectEqual(t, "status", s.get("/?fatal").StatusCode, 500)
	s.waitForIdlePool(2)
	_, busy := s.blockWorker("held")
	s.signal(syscall.SIGUSR1)
	s.waitForLog("master: status", 3)
	dump := strings.Join(s.findRecords("master: status"), "\n")
	for _, pattern := range []string{
		`^\S+ INFO +master: status running=2 idle=1 generation=1\n`,
		fmt.Sprintf(`pid=%d state=busy handled=\d errors=\d recycles=0`, busy),
		`pid=\d+ state=idle handled=\d errors=\d recycles=0`,
		`handled=1 errors=1 `,
	} {
		if !regexp.MustCompile(pattern).MatchString(dump) {
			t.Errorf("the dump does not match %s:\n%s", pattern, dump)
		}
	}
}

func TestCheckReportsUnwritablePidfile(t *testing.T) {
	t.Parallel()
	dir := createTempDirectory(t, map[string]string{"app.php": "<?php", "rapira.toml": "supervisor.pidfile = 'missing/rapira.pid'"})
	out := runRapira(t, dir, "check", "--config", "rapira.toml", "--classic", "app.php")
	expectEqual(t, "exit status", out.exitCode, 1)
	expectContains(t, "stderr", out.stderr, "missing/rapira.pid")
}
