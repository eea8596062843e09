package tests

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"unsafe"
)

func TestPHPCommandIsOneProcess(t *testing.T) {
	t.Parallel()
	cmd := exec.Command(createPHPSymlink(t), "-r", `echo getmypid(), ' ', PHP_BINARY; exec('kill -ALRM '.getmypid()); sleep(60);`)
	out := runCommand(t, cmd)
	expectEqual(t, "PID and PHP_BINARY", out.stdout, fmt.Sprint(cmd.Process.Pid, " ", binary))
	expectEqual(t, "terminating signal", cmd.ProcessState.Sys().(syscall.WaitStatus).Signal(), syscall.SIGALRM)
}

func TestVersionAndHelpBelongToPHPOnlyThroughSymlink(t *testing.T) {
	t.Parallel()
	symlink := createPHPSymlink(t)
	expectLineMatches(t, "php --version", runCommand(t, exec.Command(symlink, "--version")).stdout, `PHP 8\.\S+ \(cli\).*`)
	expectContains(t, "php --help", runCommand(t, exec.Command(symlink, "--help")).stdout, "Usage: php ")
	expectLineMatches(t, "rapira --version", runRapira(t, "", "--version").stdout, `rapira \S+ \(PHP 8\..*`)
	expectContains(t, "rapira --help", runRapira(t, "", "--help").stdout, "rapira serve")
}

func TestLintChecksEveryFileAndFailsIfAnyIsInvalid(t *testing.T) {
	t.Parallel()
	out := runRapira(t, createTempDirectory(t, commandFiles), "-d", "display_errors=0", "-l", "ini.php", "invalid.php", "cat.php")
	expectEqual(t, "stdout", out.stdout, "No syntax errors detected in ini.php\nErrors parsing invalid.php\nNo syntax errors detected in cat.php\n")
	expectEqual(t, "exit status", out.exitCode, 255)
}

func TestAppLogIsOneEscapedLinePerRecord(t *testing.T) {
	t.Parallel()
	const code = `Rapira\log('hidden'); Rapira\log("a\nb", Rapira\LogLevel::Warning, ['id' => 1]);`
	expectEqual(t, "php command", runRapira(t, "", "-r", code), result{stderr: `Warning: a\nb {"id":1}` + "\n"})
	_, record, _ := strings.Cut(runRapira(t, "", "run", "-r", code).stderr, " ")
	expectEqual(t, "rapira run", record, `WARN app: a\nb id=1`+"\n")
}

func TestClosedStdoutExits255(t *testing.T) {
	t.Parallel()
	cmd := exec.Command("sh", "-c", `("$0" -r 'while (true) { echo "y\n"; }'; echo $? >&2) | head -n 1`, binary)
	expectEqual(t, "result", runCommand(t, cmd), result{"y\n", "255\n", 0})
}

// SQLite removes the write-ahead log when the last connection closes, which for a persistent one is at module shutdown.
func TestScriptEndsWithModuleShutdown(t *testing.T) {
	t.Parallel()
	const script = `
		$db = new PDO('sqlite:db', options: [PDO::ATTR_PERSISTENT => true]);
		$db->exec('PRAGMA journal_mode=WAL; CREATE TABLE t (a)');
		echo json_encode(file_exists('db-wal'));`
	expectClosed := func(description, dir, stdout string) {
		_, err := os.Stat(filepath.Join(dir, "db-wal"))
		expectEqual(t, description+": the log exists during the script", stdout, "true")
		expectEqual(t, description+": the log is removed", os.IsNotExist(err), true)
	}
	for _, args := range [][]string{{"-r", script}, {"run", "-r", script}} {
		dir := createTempDirectory(t, nil)
		expectClosed("rapira "+args[0], dir, runRapira(t, dir, args...).stdout)
	}
	s := startServer(t, newJobOptions(script+idleJob, serverOptions{}))
	s.signal(syscall.SIGTERM)
	s.wait()
	expectClosed("rapira work", s.dir, s.stdout.String())
}

// openTerminal returns the two ends of a new pseudoterminal.
func openTerminal(t *testing.T) (controller, terminal *os.File) {
	controller, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	requireNoError(t, err)
	t.Cleanup(func() { controller.Close() })
	var number uint32
	for _, request := range []uintptr{syscall.TIOCSPTLCK, syscall.TIOCGPTN} { // unlock, and read the number
		if _, _, errno := syscall.Syscall(syscall.SYS_IOCTL, controller.Fd(), request, uintptr(unsafe.Pointer(&number))); errno != 0 {
			t.Fatalf("ioctl %#x: %v", request, errno)
		}
	}
	terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	requireNoError(t, err)
	t.Cleanup(func() { terminal.Close() })
	return controller, terminal
}

// launchRunInTerminal starts rapira run in the foreground of a new terminal, and waits for the marker "begun".
func launchRunInTerminal(t *testing.T, script string) (s *server, controller *os.File) {
	controller, terminal := openTerminal(t)
	s = launchServer(t, serverOptions{files: map[string]string{"once.php": prelude + script}, configureCmd: func(cmd *exec.Cmd) {
		cmd.Args, cmd.ExtraFiles, cmd.Stdin = []string{binary, "run", "once.php"}, nil, terminal
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	}})
	s.waitForMarker("begun")
	return s, controller
}

func TestSIGINTFromProcessTerminatesForegroundRun(t *testing.T) {
	t.Parallel()
	s, _ := launchRunInTerminal(t, `write_marker('begun'); wait_for_barrier('never');`)
	s.signal(syscall.SIGINT)
	expectEqual(t, "exit status", s.wait(), 128+int(syscall.SIGINT))
}

func TestCtrlCReachesScriptOnce(t *testing.T) {
	t.Parallel()
	skipWithoutPcntl(t)
	s, controller := launchRunInTerminal(t, `
		$count = 0;
		pcntl_async_signals(true);
		pcntl_signal(SIGINT, function () use (&$count): void { write_marker('interrupted', (string) ++$count); });
		pcntl_signal(SIGTERM, function () use (&$count): void { exit($count); });
		write_marker('begun');
		wait_for_barrier('never');`)
	suspendProcess(t, s.pid()) // so that a forwarded SIGINT cannot merge with the terminal's
	_, err := controller.WriteString("\x03")
	requireNoError(t, err)
	s.waitForMarker("interrupted")
	s.signal(syscall.SIGCONT)
	waitUntil(t, "the delivery of SIGINT", func() bool {
		return strings.Trim(readProcValue(t, fmt.Sprintf("/proc/%d/status", s.pid()), "ShdPnd"), "0") == ""
	})
	s.signal(syscall.SIGTERM)
	expectEqual(t, "SIGINT count", s.wait(), 1)
}

func TestJobCanUseFFI(t *testing.T) {
	t.Parallel()
	skipWithoutExtension(t, "ffi")
	s := startServer(t, newJobOptions(`write_marker('result', (string) FFI::cdef('int abs(int);')->abs(-7));`+idleJob, serverOptions{}))
	expectEqual(t, "abs(-7)", s.waitForMarker("result"), "7")
}

func TestJobCanSetProcessTitle(t *testing.T) {
	t.Parallel()
	s := startServer(t, newJobOptions(`
		cli_set_process_title(str_repeat('consumer ', 40));
		write_marker('result', strtok(file_get_contents('/proc/self/cmdline'), "\0").Rapira\get_version().$argv[0]);`+idleJob, serverOptions{}))
	expectEqual(t, "title, version and script", s.waitForMarker("result"),
		strings.Repeat("consumer ", 40)+runPHP(t, `echo Rapira\get_version();`).stdout+"job.php")
}

func TestPreloadScriptSeesSAPIName(t *testing.T) {
	const code = `file_put_contents(getenv('PHPRC').'/name', PHP_SAPI.' '.php_sapi_name());`
	t.Run("job", func(t *testing.T) {
		expectEqual(t, "SAPI name", startServer(t, withPreload(code, newJobOptions(idleJob, serverOptions{}))).waitForMarker("name"), "cli cli")
	})
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, withPreload(code, m.newAppOptions("", serverOptions{})))
		expectEqual(t, "SAPI name", s.waitForMarker("name"), "rapira rapira")
	})
}

// runDebianTool runs a PHP program from /usr/bin with rapira run. PATH has no php, so subprocesses must use PHP_BINARY.
func runDebianTool(t *testing.T, files map[string]string, tool string, args ...string) result {
	dir := createTempDirectory(t, files)
	writeFile(t, filepath.Join(dir, "php.ini"), "include_path=.:/usr/share/php\nerror_reporting=E_ALL & ~E_DEPRECATED\n"+files["php.ini"])
	cmd := exec.Command(binary, append([]string{"run", findDaemon(t, tool)}, args...)...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "PATH="+dir, "PHPRC="+dir, "HOME="+dir, "TMPDIR="+filepath.Join(dir, "tmp"),
		"COMPOSER_ALLOW_SUPERUSER=1", "COMPOSER_DISABLE_NETWORK=1")
	out := runCommand(t, cmd)
	if out.exitCode != 0 {
		t.Fatalf("%s: %+v", tool, out)
	}
	return out
}

func TestComposerRunsPHPScripts(t *testing.T) {
	t.Parallel()
	out := runDebianTool(t, map[string]string{
		"composer.json": `{"config": {"disable-tls": true}, "autoload": {"files": ["functions.php"]},
			"scripts": {"post-autoload-dump": ["@php hook.php first", "@php -r \"echo 'inline', PHP_EOL;\"", "@composer --version"]}}`,
		// On PHP 8.4, the error handler of Debian 12's Composer needs this class to report a deprecation in the class itself.
		"php.ini":       "auto_prepend_file=prepend.php",
		"prepend.php":   `<?php require_once 'Composer/Pcre/autoload.php'; class_exists(Composer\Pcre\Preg::class);`,
		"functions.php": `<?php function describe(string $argument): string { return PHP_BINARY." $argument\n"; }`,
		"hook.php":      `<?php require 'vendor/autoload.php'; echo describe($argv[1]);`,
	}, "composer", "dump-autoload")
	for _, expected := range []string{binary + " first\n", "inline\n", "Composer version "} {
		expectContains(t, "stdout", out.stdout, expected)
	}
}

func TestPHPUnitRunsTestInSeparateProcess(t *testing.T) {
	t.Parallel()
	skipWithoutExtension(t, "dom")
	out := runDebianTool(t, map[string]string{"IsolationTest.php": `<?php
		declare(strict_types=1);

		final class IsolationTest extends PHPUnit\Framework\TestCase
		{
			public function testDefinesFunction(): void
			{
				eval('function defined_in_parent(): void {}');
				self::assertTrue(function_exists('defined_in_parent'));
			}

			/** @runInSeparateProcess */
			#[PHPUnit\Framework\Attributes\RunInSeparateProcess]
			public function testIsIsolated(): void
			{
				self::assertFalse(function_exists('defined_in_parent'));
				self::assertSame('` + binary + `', PHP_BINARY);
			}
		}`}, "phpunit", "IsolationTest.php")
	expectContains(t, "stdout", out.stdout, "OK (2 tests, 3 assertions)")
}
