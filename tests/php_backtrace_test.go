package tests

import (
	"strings"
	"testing"
)

const slowlogConfig = "pool.request_slowlog_timeout_secs = 1\n"

func TestSlowLogNamesSleepAndItsCallerWithoutInterruptingIt(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(`require_once 'report.php'; echo $_GET ? (new App\Report())->build('secret') : 'fast';`, serverOptions{
			config: slowlogConfig, env: []string{"RAPIRA_LOG="}, ini: "zend.exception_ignore_args=0",
			files: map[string]string{"report.php": "<?php namespace App;\nclass Report {\nfunction build(string $password): int {\nreturn sleep(3);\n}}"},
		}))
		expectEqual(t, "a fast request", s.get("/fast").body, "fast")
		expectEqual(t, "the seconds that sleep() had left", s.get("/slow?token=secret").body, "0")
		expectLineMatches(t, "the record", s.waitForRecord("slow request"),
			`.* ERROR php: slow request pid=\d+ method=GET path=/slow elapsed=[12][.\d]*s `+
				`backtrace="sleep\(\) < App\\\\Report::build\(\) \S+/report.php:4 < .* < {main} \S+/app.php:\d+"`)
		expectEqual(t, "records", len(s.findRecords("slow request")), 1)
		expectEqual(t, "an argument is logged", strings.Contains(s.log(), "secret"), false)
		s.get("/second?slow")
		s.waitForLog("path=/second", 1)
	})
}

func TestSlowLogNamesBlockedDatabaseQuery(t *testing.T) {
	skipWithoutExtension(t, "pdo_sqlite")
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptionsWithBoot(`
			function insert_order(PDO $database): void { $database->exec('INSERT INTO orders VALUES (1)'); }`, `
			$database = new PDO('sqlite:orders.db');
			if (isset($_GET['lock'])) {
				$database->exec('CREATE TABLE orders (id); BEGIN EXCLUSIVE');
				write_marker('locked');
				wait_for_barrier('unlock');
				$database->exec('COMMIT');
				return;
			}
			(new Fiber(insert_order(...)))->start($database);
			echo $database->query('SELECT count(*) FROM orders')->fetchColumn();`, serverOptions{config: slowlogConfig + "pool.processes = 2"}))
		s.dial().send(formatRequest("GET", "/?lock", ""))
		s.waitForMarker("locked")
		c := s.dial()
		c.send(formatRequest("POST", "/orders", ""))
		expectLineMatches(t, "the record", s.waitForRecord("path=/orders"), `.*backtrace="PDO::exec\(\) < insert_order\(\) \S+ < Fiber::start\(\) < .*`)
		s.releaseBarrier("unlock")
		expectEqual(t, "the row count", c.read("POST").body, "1")
	})
}

// The stack, and the functions on it, are allocated and freed while the backtrace is read.
func TestSlowLogOfChangingStackLeavesWorkerRunning(t *testing.T) {
	t.Parallel()
	s := startServer(t, classic.newAppOptionsWithBoot(`
		function recurse(int $depth): int { return $depth ? recurse($depth - 1) : eval('return (static fn () => 1)();'); }
		function generate(): Generator { yield recurse(random_int(0, 20000)); }`, `
		for ($end = hrtime(true) + 1.3e9; hrtime(true) < $end;) {
			(new Fiber(static fn () => iterator_to_array(generate())))->start();
		}
		echo 'done';`, serverOptions{config: slowlogConfig}))
	for count := 1; count <= 3; count++ {
		expectEqual(t, "the body", s.get("/").body, "done")
		s.waitForLog("slow request", count)
	}
	expectEqual(t, "crashes", s.getStatus().Crashes, 0)
}

func TestWatchdogAndCrashRecordsHaveBacktrace(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptionsWithBoot(`
			function hang(): void { sleep(3600); }
			function crash(): void { posix_kill(getmypid(), 11); sleep(3600); }`,
			`isset($_GET['hang']) ? hang() : crash();`, serverOptions{config: "pool.request_terminate_timeout_secs = 1"}))
		expectEqual(t, "the status", s.get("/?hang").StatusCode, 504)
		expectContains(t, "the record", s.waitForRecord("request killed"), `backtrace="sleep() < hang() `)
		expectEqual(t, "the status", s.get("/").StatusCode, 500)
		expectLineMatches(t, "the record", s.waitForRecord("worker crashed"), `.*SIGSEGV.*backtrace="(\w+\(\) < )?crash\(\) .*`)
	})
}
