package tests

import (
	"strings"
	"syscall"
	"testing"
)

// newWorkerScriptOptions returns the options for one worker that runs script, which includes the request loop.
func newWorkerScriptOptions(script string) serverOptions {
	return worker.newAppOptions("", serverOptions{files: map[string]string{"app.php": prelude + script}})
}

const tryHandleRequest = `
	try {
		Rapira\handle_request(static fn () => print('ran'));
	} catch (Error $e) {
		echo $e->getMessage();
	}`

func TestHandleRequestThrowsWhenNestedAndInOtherModes(t *testing.T) {
	t.Parallel()
	nested := startServer(t, worker.newAppOptions(tryHandleRequest, serverOptions{}))
	for range 2 {
		expectContains(t, "nested", nested.get("/").body, "cannot be nested")
	}
	expectContains(t, "classic mode", startServer(t, classic.newAppOptions(tryHandleRequest, serverOptions{})).get("/").body, "needs worker mode")
	expectContains(t, "a command", runRapira(t, createTempDirectory(t, map[string]string{"a.php": prelude + tryHandleRequest}), "a.php").stdout, "needs worker mode")
}

func TestHandleRequestAcceptsAnyCallableAndReturnsTrueUntilRecycle(t *testing.T) {
	t.Parallel()
	s := startServer(t, newWorkerScriptOptions(`
		final class App
		{
			public function __call(string $name, array $arguments): string { echo $name; return 'ignored'; }
			public function __invoke(): void { echo 'invoked'; }
		}
		function named(): void { exit('named'); }
		$results = array_map('Rapira\handle_request', [[new App(), 'magic'], new App(), 'named', 'named', 'named']);
		write_marker('results', json_encode($results));`))
	for _, expected := range []string{"magic", "invoked", "named"} {
		expectEqual(t, "the response", s.get("/").body, expected)
	}
	s.signal(syscall.SIGTERM)
	expectEqual(t, "the results", s.waitForMarker("results"), "[true,true,true,false,false]")
	expectEqual(t, "the exit status", s.wait(), 0)
}

func TestWorkerLoopRunsInFiberAndFiberOutlivesRequest(t *testing.T) {
	t.Parallel()
	s := startServer(t, newWorkerScriptOptions(`
		$counter = new Fiber(static function (): void {
			for ($n = 1; ; $n++) {
				Fiber::suspend();
				echo $n, $_GET['q'];
			}
		});
		$counter->start();
		(new Fiber(static function () use ($counter): void {
			while (Rapira\handle_request(static function () use ($counter): void {
				$counter->resume();
				exit;
			}));
		}))->start();`))
	expectEqual(t, "the first", s.get("/?q=a").body, "1a")
	expectEqual(t, "the second", s.get("/?q=b").body, "2b")
}

func TestScriptEndingWithSuspendedHandlerEndsRequestOnce(t *testing.T) {
	t.Parallel()
	s := startServer(t, newWorkerScriptOptions(`
		register_shutdown_function(static fn () => print('shutdown'));
		$fiber = new Fiber(static fn () => Rapira\handle_request(static function (): void {
			echo getmypid();
			Fiber::suspend();
		}));
		$fiber->start();`))
	pid := s.get("/").body
	for range 3 {
		expectEqual(t, "the PID", s.get("/").body, pid)
	}
	s.waitForLog("INFO php: shutdown", 3)
	if count := strings.Count(s.log(), "INFO php: shutdown"); count > 4 {
		t.Errorf("the shutdown function ran %d times in 4 runs of the script", count)
	}
}

func TestFailedCleanupBetweenRequestsDoesNotFailNextRequest(t *testing.T) {
	t.Parallel()
	for name, code := range map[string]string{
		"session":         `session_start(); $_SESSION['value'] = new Unserializable();`,
		"output buffer":   `ob_start(static fn () => throw new Exception('planned'));`,
		"header callback": `header_register_callback(static fn () => throw new Exception('planned'));`,
	} {
		t.Run(name, func(t *testing.T) {
			s := startServer(t, newWorkerScriptOptions(`
				final class Unserializable { public function __serialize(): array { throw new Exception('planned'); } }
				session_save_path(__DIR__);
				for ($caught = 'none'; ; ) {
					try {
						if (!Rapira\handle_request(static fn () => print($caught))) break;
						`+code+`
					} catch (Exception $e) {
						$caught = $e->getMessage();
					}
				}`))
			expectEqual(t, "the first response", s.get("/").body, "none")
			expectEqual(t, "the next response", s.get("/").body, "planned")
		})
	}
}

func TestShutdownFunctionsAndDestructorsRunAtEndOfTheirScope(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newAppOptionsWithBoot(`
		final class Noisy
		{
			public function __construct(private string $name) {}
			public function __destruct() { echo "[$this->name object]"; }
		}
		$persistent = new Noisy('persistent');
		register_shutdown_function(static fn () => print('[boot function]'));`, `
		$local = new Noisy('local');
		register_shutdown_function(static function (): void {
			echo "[function $_GET[q]]";
			register_shutdown_function(static fn () => exit('[added]'));
			register_shutdown_function(static fn () => print('[after exit]'));
		});
		if ($_GET['q'] === 'exit') {
			exit;
		}`, serverOptions{}))
	for _, q := range []string{"return", "exit", "return"} {
		expectEqual(t, q, s.get("/?q="+q).body, "[local object][function "+q+"][added]")
	}
	expectEqual(t, "output outside a request so far", strings.Contains(s.log(), "php:"), false)
	s.signal(syscall.SIGTERM)
	expectEqual(t, "the exit status", s.wait(), 0)
	for _, record := range []string{"INFO php: [boot function]", "INFO php: [persistent object]"} {
		expectEqual(t, record, strings.Count(s.log(), record), 1)
	}
}

func TestOutputOutsideRequestReachesNoClient(t *testing.T) {
	t.Parallel()
	s := startServer(t, newWorkerScriptOptions(`
		header('X-Outside: 1');
		echo "booting\n";
		ob_start();
		echo 'buffered';
		while (Rapira\handle_request(static fn () => print('inside'))) {
			http_response_code(404);
			header('X-Outside: 1');
			echo 'between ', json_encode([$_GET, $_COOKIE, $_SERVER['HTTP_COOKIE'] ?? null, getallheaders(), rapira_finish_request()]);
		}`))
	for range 2 {
		r := s.get("/?a=1", "Cookie: b=2")
		expectEqual(t, "the response", r.Status+r.Header.Get("X-Outside")+" "+r.body, "200 OK inside")
	}
	s.waitForLog("INFO php: booting\n", 1)
	s.waitForLog("INFO php: buffered\n", 1)
	s.waitForLog("INFO php: [[],[],null,[],false]\n", 2)
}

func TestResponseDoesNotWaitForCodeBetweenRequests(t *testing.T) {
	t.Parallel()
	s := startServer(t, newWorkerScriptOptions(`while (Rapira\handle_request(static fn () => print('done'))) { wait_for_barrier('never'); }`))
	expectEqual(t, "the response", s.get("/").body, "done")
}

func TestExitStatusOfHandlerIsNotStatusOfScript(t *testing.T) {
	t.Parallel()
	s := startServer(t, newWorkerScriptOptions(`Rapira\handle_request(static function (): void { echo getmypid(); exit(3); });`))
	c := s.dial()
	expectEqual(t, "the PID after the script has booted again", c.get("/").body, c.get("/").body)
	expectEqual(t, "crashes", s.getStatus().Crashes, 0)
}

func TestRequestErrorIsNotReportedAsScriptExitReason(t *testing.T) {
	t.Parallel()
	s := startServer(t, newWorkerScriptOptions(`
		register_shutdown_function(static fn () => write_marker('last', json_encode(error_get_last())));
		Rapira\handle_request(static fn () => throw new Exception('planned'));
		exit(3);`))
	expectEqual(t, "the status", s.get("/").StatusCode, 500)
	expectEqual(t, "the last error at shutdown", s.waitForMarker("last"), "null")
	s.waitForLog("worker crashed", 1)
	expectContains(t, "the log", s.log(), "ended with status 3")
}

func TestScriptHungInShutdownIsReplacedWithoutLosingConnections(t *testing.T) {
	t.Parallel()
	for outcome, record := range map[string]string{"": "boot timed out", "exit(3);": "has not drained"} {
		options := newWorkerScriptOptions(`
			$stuck = new class { public function __destruct() { sleep(600); } };
			Rapira\handle_request(static fn () => print(getmypid()));` + outcome)
		options.config += "\n" + shortControlTimeoutConfig
		s := startServer(t, options)
		c := s.dial()
		if first, second := c.get("/").body, c.get("/").body; first == second {
			t.Errorf("the worker %s served twice", first)
		}
		s.waitForLog(record, 1)
	}
}

func TestCrashInFailedScriptShutdownIsLoggedWithFailure(t *testing.T) {
	t.Parallel()
	s := startServer(t, newWorkerScriptOptions(`
		register_shutdown_function(static function (): void { write_marker('ending', (string) getmypid()); sleep(600); });
		Rapira\handle_request(static fn () => null);
		exit(3);`))
	s.get("/")
	requireNoError(t, syscall.Kill(parsePID(t, s.waitForMarker("ending")), syscall.SIGKILL))
	s.waitForLog("the script ended with status 3, and then signal SIGKILL", 1)
}

func TestFatalErrorBetweenRequestsIsCrashLoggedOnce(t *testing.T) {
	t.Parallel()
	s := startServer(t, newWorkerScriptOptions(`Rapira\handle_request(static fn () => print('done')); undefined();`))
	expectEqual(t, "the response", s.get("/").body, "done")
	s.waitForLog("worker crashed", 1)
	expectEqual(t, "records of the error", strings.Count(s.log(), "Call to undefined function"), 1)
}
