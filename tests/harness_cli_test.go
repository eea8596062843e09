package tests

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

const idleJob = `while (Rapira\keep_running()) { usleep(5000); }`

// barrierJob blocks in its first job until the barrier "go" is released.
const barrierJob = `
	while (Rapira\keep_running()) {
		write_marker('begun', (string) getmypid());
		wait_for_barrier('go');
		write_marker('ended-'.getmypid());
	}
	write_marker('left-'.getmypid());`

// newJobOptions adds script and the work command to options. pool.processes defaults to 1.
func newJobOptions(script string, options serverOptions) serverOptions {
	if options.files == nil {
		options.files = map[string]string{}
	}
	options.files["job.php"] = prelude + script
	if !strings.Contains(options.config, "pool.processes") {
		options.config += "\npool.processes = 1"
	}
	options.command, options.args = "work", append([]string{"job.php"}, options.args...)
	return options
}

func (s *server) waitForOutput(text string, count int) {
	s.t.Helper()
	waitUntil(s.t, fmt.Sprintf("%q on stdout, %d times", text, count), func() bool { return strings.Count(s.stdout.String(), text) >= count })
}

// waitForProcessExit waits until pid, which is not a child of the test, has exited.
func waitForProcessExit(t *testing.T, pid string) {
	t.Helper()
	waitUntil(t, "the exit of process "+pid, func() bool {
		stat, err := os.ReadFile("/proc/" + pid + "/stat")
		return err != nil || strings.Contains(string(stat), ") Z ")
	})
}

func skipWithoutPcntl(t *testing.T) {
	t.Helper()
	skipWithoutExtension(t, "pcntl")
}

func skipWithoutExtension(t *testing.T, name string) {
	t.Helper()
	if runPHP(t, `echo json_encode(extension_loaded($argv[1]));`, name).stdout == "false" {
		t.Skipf("this PHP has no %s", name)
	}
}

// runPHP runs script with rapira run, and waits for it to exit.
func runPHP(t testing.TB, script string, args ...string) result {
	t.Helper()
	return runRapira(t, createTempDirectory(t, map[string]string{"once.php": prelude + script}), append([]string{"run", "once.php"}, args...)...)
}

// launchRun starts rapira run without waiting for it.
func launchRun(t testing.TB, script string, options serverOptions) *server {
	options.files = map[string]string{"once.php": prelude + script}
	options.configureCmd = func(cmd *exec.Cmd) {
		cmd.Args, cmd.ExtraFiles = append(cmd.Args[:len(options.prefix)+1], "run", "once.php"), nil
	}
	return launchServer(t, options)
}

type result struct {
	stdout, stderr string
	exitCode       int
}

// runRapira runs the binary in dir, and waits for it to exit.
func runRapira(t testing.TB, dir string, args ...string) result {
	t.Helper()
	cmd := exec.Command(binary, args...)
	cmd.Dir = dir
	return runCommand(t, cmd)
}

func runCommand(t testing.TB, cmd *exec.Cmd) result {
	t.Helper()
	var stdout, stderr syncBuffer
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &stdout, &stderr, time.Second
	requireNoError(t, cmd.Start())
	defer time.AfterFunc(waitTimeout, func() { cmd.Process.Kill() }).Stop()
	cmd.Wait()
	return result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}
