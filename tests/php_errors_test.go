package tests

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
)

func TestFailuresAlternateWithSuccessesOnOneConnectionWithoutBackoff(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(failingApp, serverOptions{ini: "memory_limit=16M"}))
		pid := s.getStatus().Workers[0].Pid
		c := s.dial()
		for range 3 {
			for _, failure := range []string{"throw", "memory", "recursion", "fiber", "syntax", "shutdown-fatal", "shutdown-throw", "destructor", "buffer"} {
				expectEqual(t, "the status of "+failure, c.get("/?"+failure).StatusCode, 500)
				expectEqual(t, "the request after "+failure, c.get("/").body, "good")
			}
			r := c.get("/?exit")
			expectEqual(t, "the response after exit", fmt.Sprint(r.StatusCode, " ", r.body), "200 left")
		}
		st := s.getStatus()
		expectEqual(t, "crashes", st.Crashes, 0)
		expectEqual(t, "the worker", st.Workers[0].Pid, pid)
		s.waitForLog("ERROR php: PHP Fatal error:  Uncaught RuntimeException: planned", 1)
		s.waitForLog("ERROR php: PHP Fatal error:  Allowed memory size", 1)
	})
}

// PHP invokes these callbacks after the handler has returned, during request shutdown.
func TestLateCallbackFailureAffectsOneResponseAndLeaksNoState(t *testing.T) {
	t.Parallel()
	const boot = `
		function fail(): never
		{
			match (getenv('QUERY_STRING')) {
				'exit' => exit(),
				'throw' => throw new Exception('planned'),
				'memory' => str_repeat('x', 1 << 30),
				'compile' => eval('function strlen() {}'),
			};
		}
		final class FailsAtItsEnd { public function __destruct() { fail(); } }
		final class FailsToSleep { public function __serialize(): array { fail(); } }
		final class FailsToWrite extends SessionHandler
		{
			public function write(string $id, string $data): bool { return getenv('QUERY_STRING') ? fail() : parent::write($id, $data); }
		}
		final class FailsToClose extends php_user_filter { public function onClose(): void { fail(); } }
		stream_filter_register('failing', 'FailsToClose');`
	for name, setUp := range map[string]string{
		"an output handler":              `ob_start(fail(...));`,
		"the header callback":            `header_register_callback(fail(...));`,
		"a shutdown function's argument": `register_shutdown_function('is_object', new FailsAtItsEnd());`,
		"an object in a superglobal":     `$_GET[] = new FailsAtItsEnd();`,
		"an object in the session":       `session_start(); $_SESSION['a'] = new FailsAtItsEnd();`,
		"the session's serializer":       `session_start(); $_SESSION['a'] = new FailsToSleep();`,
		"the save handler":               `session_set_save_handler(new FailsToWrite(), false); session_start(); $_SESSION['a'] = 1;`,
		"a filter on the input":          `stream_filter_append($GLOBALS['input'] = fopen('php://input', 'r'), 'failing');`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startServer(t, worker.newAppOptionsWithBoot(boot, `
				if (getenv('QUERY_STRING')) {
					`+setUp+`
					return;
				}
				echo json_encode([$_GET, $_POST, $_SESSION ?? null, session_id(), ob_get_level(), file_get_contents('php://input'), headers_list(), session_start()]);`,
				serverOptions{ini: tempSessionINI + "memory_limit=16M"}))
			c := s.dial()
			for _, failure := range []string{"exit", "throw", "memory", "compile"} {
				r := c.do("POST", "/?"+failure, "a=1", formContentType, "Cookie: PHPSESSID="+failure)
				expectEqual(t, "whether "+failure+" gives a 500", r.StatusCode == 500, failure != "exit")
				expectEqual(t, "the request after "+failure, c.get("/").body, `[[],[],null,"",0,"",[],true]`)
			}
			expectEqual(t, "crashes", s.getStatus().Crashes, 0)
		})
	}
}

func TestInputExceedingMemoryLimitIsOne500(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(`echo 'good';`, serverOptions{ini: "memory_limit=4M"}))
		c := s.dial()
		field := strings.Repeat("x", 6<<20)
		for contentType, body := range map[string]string{
			formContentType:      "a=" + field,
			multipartContentType: strings.Replace(buildUploadBody(""), "--BOUNDARY--", "--BOUNDARY\r\nContent-Disposition: form-data; name=a\r\n\r\n"+field+"\r\n--BOUNDARY--", 1),
		} {
			expectEqual(t, contentType, c.do("POST", "/", body, contentType).StatusCode, 500)
			expectEqual(t, "the next request", c.get("/").body, "good")
		}
		expectEqual(t, "crashes", s.getStatus().Crashes, 0)
		left, err := os.ReadDir(s.path("tmp"))
		requireNoError(t, err)
		expectEqual(t, "files in TMPDIR", len(left), 0)
	})
}

func TestOnlyFatalErrorRebootsApplication(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newAppOptionsWithBoot(`$served = 0;`, `header('X-Served: '.++$GLOBALS['served']);`+failingApp, serverOptions{ini: "memory_limit=16M"}))
	c := s.dial()
	for _, failure := range []string{"throw", "exit", "syntax", "shutdown-throw", "destructor"} {
		c.get("/?" + failure)
	}
	expectEqual(t, "requests since the boot", c.get("/").Header.Get("X-Served"), "6")
	c.get("/?memory")
	expectEqual(t, "requests since the new boot", c.get("/").Header.Get("X-Served"), "1")
}

func TestShutdownFunctionSeesFatalErrorAndCanRespond(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(`
			register_shutdown_function(static function (): void {
				$message = error_get_last()['message']; // since PHP 8.5 the next call warns
				http_response_code(503);
				echo substr($message, 0, 14);
			});`+failingApp, serverOptions{ini: "memory_limit=16M"}))
		for failure, expected := range map[string]string{"memory": "503 Allowed memory", "throw": "503 Uncaught Runti"} {
			r := s.get("/?" + failure)
			expectEqual(t, failure, fmt.Sprint(r.StatusCode, " ", r.body), expected)
		}
	})
}

func TestFailureAfterBufferedOutputIs500InWorkerMode(t *testing.T) {
	t.Parallel()
	for name, before := range map[string]string{
		"plain":                          ``,
		"with a status line":             `header('HTTP/1.1 200 OK');`,
		"with a later, harmless warning": `register_shutdown_function(static fn () => @file_get_contents('missing'));`,
	} {
		t.Run(name, func(t *testing.T) {
			s := startServer(t, worker.newAppOptions(before+`echo 'half a page';`+failingApp, serverOptions{ini: "memory_limit=16M"}))
			for _, failure := range []string{"throw", "memory"} {
				expectEqual(t, failure, s.get("/?"+failure).StatusCode, 500)
			}
		})
	}
}

func TestExceptionHandlerRespondsToUncaughtThrowable(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptionsWithBoot(`
			set_exception_handler(static function (Throwable $e): void {
				http_response_code(502);
				echo $e->getMessage();
			});`, failingApp, serverOptions{}))
		for range 2 {
			r := s.get("/?throw")
			expectEqual(t, "the response", fmt.Sprint(r.StatusCode, " ", r.body), "502 planned")
		}
	})
}

func TestThrowableFromExceptionHandlerIsLogged500(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptionsWithBoot(`set_exception_handler(static fn () => throw new LogicException('second'));`, failingApp, serverOptions{}))
		expectEqual(t, "the status", s.get("/?throw").StatusCode, 500)
		expectEqual(t, "the next request", s.get("/").body, "good")
		s.waitForLog("Uncaught LogicException: second", 1)
	})
}

func TestRecursionThroughInternalFunctionsHasEnoughStack(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptionsWithBoot(`function depth(int $n): int { return $n === 0 ? 0 : array_map('depth', [$n - 1])[0] + 1; }`,
			`echo depth((int) $_GET['n']);`, serverOptions{ini: "memory_limit=-1"}))
		expectEqual(t, "the depth", s.get("/?n=5000").body, "5000")

		// PHP 8.2 crashes on stack overflow; later versions throw an Error.
		expectEqual(t, "the status", s.get("/?n=-1").StatusCode, 500)
		waitUntil(t, "the record", func() bool {
			return strings.Contains(s.log(), "Maximum call stack size") || strings.Contains(s.log(), "SIGSEGV")
		})
		expectEqual(t, "the next request", s.get("/?n=1").body, "1")
	})
}

func TestPHPCrashLogsOneRecordWithSignalPIDMethodAndPath(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(`
			if ($_POST) {
				write_marker('inside');
				wait_for_barrier('never');
			}
			echo 'good';`, serverOptions{env: []string{"RAPIRA_LOG=error"}}))
		pid := s.getStatus().Workers[0].Pid
		s.dial().send(formatRequest("POST", "/orders/7?token=secret", "a=1", formContentType))
		s.waitForMarker("inside")
		requireNoError(t, syscall.Kill(pid, syscall.SIGSEGV))
		s.waitForLog("\n", 1)
		expectEqual(t, "the next request", s.get("/").body, "good")
		expectEqual(t, "lines in the log", strings.Count(s.log(), "\n"), 1)
		for _, part := range []string{"ERROR master:", "SIGSEGV", fmt.Sprint("pid=", pid), "method=POST", "path=/orders/7"} {
			expectContains(t, "the record", s.log(), part)
		}
		expectEqual(t, "the query is logged", strings.Contains(s.log(), "secret"), false)
	})
}

func TestFatalErrorOverridesStatusHeader(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		optionsByName := []string{`header('Status: 200 OK');`, `header('status: 201');`}
		if m == worker {
			optionsByName = append(optionsByName, `header('Status: 200 OK'); echo 'half a page';`)
		}
		for _, code := range optionsByName {
			s := startServer(t, m.newAppOptions(code+failingApp, serverOptions{ini: "memory_limit=16M"}))
			for _, failure := range []string{"throw", "memory"} {
				expectEqual(t, code+" "+failure, s.get("/?"+failure).Status, "500 Internal Server Error")
			}
		}
	})
}
