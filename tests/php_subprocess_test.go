package tests

import (
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// The test runner may have left descriptors open, which every child process inherits.
func expectOnlyInheritedDescriptors(t *testing.T, listing string) {
	t.Helper()
	inherited := strings.Fields(runCommand(t, exec.Command("sh", "-c", "ls /proc/$$/fd; true")).stdout)
	expectContains(t, "the descriptors", listing, "0\n1\n")
	for fd := range strings.FieldsSeq(listing) {
		if !slices.Contains(inherited, fd) {
			t.Errorf("the subprocess has descriptor %s", fd)
		}
	}
}

func TestSubprocessInheritsNoServerState(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(`passthru($_SERVER['HTTP_X_COMMAND']);`, serverOptions{env: []string{"OURS=yes"}}))
		s.dial().get("/", "X-Command: true") // an idle connection
		run := func(command string) string {
			return s.do("PUT", "/", strings.Repeat("spooled", 20000), "X-Command: "+command).body
		}
		expectOnlyInheritedDescriptors(t, run("ls /proc/$$/fd; true"))
		expectEqual(t, "blocked signals", run("grep SigBlk /proc/self/status"), "SigBlk:\t0000000000000000\n")
		ignored, err := strconv.ParseUint(strings.TrimSpace(run("grep SigIgn /proc/self/status | cut -f2")), 16, 64)
		requireNoError(t, err)
		expectEqual(t, "ignored signals", ignored&(1<<31-1), 0) // libc reserves signals 32 and 33

		given := map[string]bool{"_": true, "SHLVL": true, "OLDPWD": true} // opened by the shell
		for _, entry := range s.cmd.Env {
			name, _, _ := strings.Cut(entry, "=")
			given[name] = true
		}
		environment := run("env -0")
		expectContains(t, "the environment", environment, "OURS=yes")
		for entry := range strings.SplitSeq(strings.TrimSuffix(environment, "\x00"), "\x00") {
			if name, _, _ := strings.Cut(entry, "="); !given[name] {
				t.Errorf("the subprocess has %s, which the server was not given", name)
			}
		}
	})
}

func TestBackgroundSubprocessDoesNotHoldPort(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(`echo exec('sleep 60 >/dev/null 2>&1 & echo $!');`, serverOptions{}))
		c := s.dial()
		pid := c.get("/").body
		s.signal(syscall.SIGTERM)
		expectEqual(t, "the exit status", s.wait(), 0)
		c.expectClosed()
		state, err := os.ReadFile("/proc/" + pid + "/status")
		requireNoError(t, err)
		expectContains(t, "the command's status", string(state), "SigBlk:\t0000000000000000\n")
		expectOnlyInheritedDescriptors(t, runCommand(t, exec.Command("ls", "/proc/"+pid+"/fd")).stdout)

		again := startServer(t, m.newAppOptions(`echo 'again';`, serverOptions{config: "http.listen = " + strconv.Quote(s.address)}))
		expectEqual(t, "the new server's response", again.get("/").body, "again")
	})
}

func TestSubprocessExitDoesNotInterruptSleep(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(`
			$process = proc_open('sleep 0.1; exit 7', [], $pipes);
			echo json_encode([time_nanosleep(1, 0), proc_close($process)]);`, serverOptions{}))
		expectEqual(t, "the sleep's result and the exit status", s.get("/").body, "[true,7]")
	})
}

func TestStreamSelectWorksWithManyConnections(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(`
			if ($_GET) {
				$process = proc_open(['echo', 'selected'], [1 => ['pipe', 'w']], $pipes);
				$none = null;
				echo stream_select($pipes, $none, $none, 60), fgets($pipes[1]);
			}`, serverOptions{}))
		for range 1500 {
			s.dial().get("/")
		}
		expectEqual(t, "the response", s.get("/?select").body, "1selected\n")
	})
}

func TestPutenvInRequestAffectsOnlyItsSubprocesses(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(`
			if ($_GET) {
				putenv('NEW=set');
				putenv('OURS=changed');
			}
			echo getenv('NEW'), ' ', getenv('OURS'), ' ', $_SERVER['OURS'], ' ', exec('echo $NEW $OURS');`, serverOptions{env: []string{"OURS=given"}}))
		expectEqual(t, "the request", s.get("/?put").body, "set changed given set changed")
		expectEqual(t, "the next request", s.get("/").body, " given given given")
	})
}

// startWithPcntl runs body for each request that has a query string.
func startWithPcntl(t *testing.T, m mode, body string) *server {
	t.Helper()
	s := startServer(t, m.newAppOptions(`if (!$_GET) { exit(json_encode(extension_loaded('pcntl'))); }`+body, serverOptions{}))
	if s.get("/").body == "false" {
		t.Skip("this PHP has no pcntl")
	}
	return s
}

func TestPcntlForkIsUndefinedInHTTPWorker(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startWithPcntl(t, m, `echo function_exists('pcntl_fork') ? pcntl_fork() : 'fallback';`)
		expectEqual(t, "the response", s.get("/?fork").body, "fallback")
	})
}

// Removing pcntl_fork must leave no hole in the function table, which PHP would compact when the table grows.
func TestFunctionsDoNotOutliveRequestThatGrowsFunctionTable(t *testing.T) {
	t.Parallel()
	s := startWithPcntl(t, classic, `
		echo json_encode(function_exists('declared_0'));
		for ($i = 0; $i < 10000 && $_GET['declare']; $i++) { eval("function declared_$i(): void {}"); }`)
	expectEqual(t, "the request that declares the functions", s.get("/?declare=1").body, "false")
	expectEqual(t, "the next request", s.get("/?declare=0").body, "false")
}

func TestRequestSignalHandlerDoesNotBreakDrain(t *testing.T) {
	t.Parallel()
	s := startWithPcntl(t, classic, `
		if (isset($_GET['handle'])) {
			exit(json_encode(pcntl_signal(SIGQUIT, static fn () => null)));
		}
		write_marker('inside');
		while (Rapira\keep_running()) {
			usleep(2000);
		}
		echo 'drained';`)
	c := s.dial()
	expectEqual(t, "setting the handler", c.get("/?handle").body, "true")
	c.send(formatRequest("GET", "/?wait", ""))
	s.waitForMarker("inside")
	s.signal(syscall.SIGTERM)
	expectEqual(t, "the response", c.read("GET").body, "drained")
}
