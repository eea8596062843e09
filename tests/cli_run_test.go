package tests

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

func TestRunPassesArgumentsOutputAndExitStatus(t *testing.T) {
	t.Parallel()
	out := runPHP(t, `echo PHP_SAPI, json_encode($argv); fwrite(STDERR, 'aside'); exit(42);`, "--help", "", "--", "a b")
	expectEqual(t, "result", out, result{`cli["once.php","--help","","--","a b"]`, "aside", 42})
}

func TestRunExitStatusMatchesPHPCLI(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		script, stdout, stderr string
		status                 int
	}{
		{`ob_start(); echo 'buffered';`, "buffered", "", 0},
		{`echo $missing;`, "", "Undefined variable", 0},
		{`exit('bye');`, "bye", "", 0},
		{`register_shutdown_function(function (): void { exit(9); });`, "", "", 9},
		{`throw new LogicException('no table');`, "", "no table", 255},
		{`this is not PHP`, "", "syntax error", 255},
		{`register_shutdown_function(fn () => throw new LogicException('too late'));`, "", "too late", 255},
		{`set_time_limit(1); while (true) {}`, "", "Maximum execution time", 255},
		{`posix_kill(getmypid(), 9);`, "", "", 128 + 9},
	} {
		out := runPHP(t, c.script)
		expectEqual(t, c.script+" exit status", out.exitCode, c.status)
		expectEqual(t, c.script+" stdout", out.stdout, c.stdout)
		expectContains(t, c.script+" stderr", out.stderr, c.stderr)
		expectEqual(t, c.script+" is quiet", out.stderr == "", c.stderr == "")
	}
}

func TestRunWorksAsShebangInterpreterAndReadsStdin(t *testing.T) {
	t.Parallel()
	dir := createTempDirectory(t, nil)
	// A shell writes the file: a writable descriptor inherited by another test's fork would make exec fail with ETXTBSY.
	cmd := exec.Command("sh", "-c", `printf '%s' "$0" >tool && chmod +x tool && ./tool first`,
		"#!"+binary+"\n<?php echo $argv[1], ' ', strtoupper(stream_get_contents(STDIN));")
	cmd.Dir, cmd.Stdin = dir, strings.NewReader("piped")
	expectEqual(t, "result", runCommand(t, cmd), result{stdout: "first PIPED"})
}

func TestRunReportsMissingScript(t *testing.T) {
	t.Parallel()
	out := runRapira(t, createTempDirectory(t, nil), "run", "missing.php")
	expectEqual(t, "exit status", out.exitCode, 1)
	expectEqual(t, "output", out.stdout+out.stderr, "Could not open input file: missing.php\n")
}

func TestRunExitsOnBrokenPipe(t *testing.T) {
	t.Parallel()
	cmd := exec.Command("sh", "-c", `"$0" yes.php | head -n 1`, binary)
	cmd.Dir = createTempDirectory(t, map[string]string{"yes.php": `<?php while (true) { echo "y\n"; }`})
	expectEqual(t, "result", runCommand(t, cmd), result{stdout: "y\n"})
}

func TestSIGTERMTerminatesScriptWithoutHandler(t *testing.T) {
	t.Parallel()
	s := launchRun(t, `write_marker('begun'); wait_for_barrier('never');`, serverOptions{})
	s.waitForMarker("begun")
	s.signal(syscall.SIGTERM)
	expectEqual(t, "exit status", s.wait(), 128+int(syscall.SIGTERM))
}

func TestSIGTERMLetsRunConsumerFinishCurrentJob(t *testing.T) {
	t.Parallel()
	s := launchRun(t, barrierJob, serverOptions{})
	pid := s.waitForMarker("begun")
	s.signal(syscall.SIGTERM)
	s.releaseBarrier("go")
	expectEqual(t, "exit status", s.wait(), 0)
	s.waitForMarker("left-" + pid)
}

func TestKilledRunLeavesNoProcess(t *testing.T) {
	t.Parallel()
	s := launchRun(t, barrierJob, serverOptions{})
	pid := s.waitForMarker("begun")
	s.signal(syscall.SIGKILL)
	waitForProcessExit(t, pid)
}

func TestRunExecutesArtisanMigrate(t *testing.T) {
	skipUnlessLongRun(t)
	installPackages(t, "php-laravel-framework")
	dir := createTempDirectory(t, map[string]string{"storage/db.sqlite": "", "bootstrap/cache/.keep": "", "app/probes.php": "<?php"})
	requireNoError(t, os.CopyFS(dir, os.DirFS("apps/laravel")))
	requireNoError(t, os.CopyFS(dir, os.DirFS("apps/artisan")))

	out := runRapira(t, dir, "run", "artisan", "migrate", "--force")
	expectEqual(t, "exit status", out.exitCode, 0)
	expectContains(t, "the output", out.stdout+out.stderr, "create_invoices")
	writeFile(t, dir+"/count.php", `<?php echo (new PDO('sqlite:storage/db.sqlite'))->query('SELECT count(total) FROM invoices')->fetchColumn();`)
	expectEqual(t, "rows in the new table", runRapira(t, dir, "count.php"), result{stdout: "0"})
	expectContains(t, "a second run", runRapira(t, dir, "artisan", "migrate", "--force").stdout, "Nothing to migrate")
	expectEqual(t, "the production confirmation error", runRapira(t, dir, "artisan", "migrate", "--no-interaction").exitCode, 1)
}

func TestRunInheritsDescriptorsAndIgnoredSignals(t *testing.T) {
	t.Parallel()
	cmd := exec.Command("sh", "-c", `trap '' HUP; exec "$0" once.php 3<in.txt`, binary)
	cmd.Dir = createTempDirectory(t, map[string]string{"in.txt": "from three", "once.php": `<?php
		echo file_get_contents('php://fd/3');
		exec('kill -HUP '.getmypid());
		echo ', and alive';`})
	expectEqual(t, "result", runCommand(t, cmd), result{"from three, and alive", "", 0})
}
