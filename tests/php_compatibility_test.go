package tests

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

// evalApp evaluates the query string as PHP code.
const evalApp = `eval(urldecode($_SERVER['QUERY_STRING']));`

func (s *server) evaluate(code string) string {
	s.t.Helper()
	return s.get(buildEvalURL(code)).body
}

func (s *server) skipWithoutExtension(name string) {
	s.t.Helper()
	if s.evaluate(`echo json_encode(extension_loaded('`+name+`'));`) == "false" {
		s.t.Skipf("this PHP has no %s", name)
	}
}

func TestSessionOptionsOfOneRequestDoNotReachNextClient(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(evalApp, serverOptions{ini: tempSessionINI}))
		first := s.get(buildEvalURL(`session_cache_limiter('public'); session_start(['cookie_lifetime' => 2592000]);`)).Header
		expectContains(t, "the first Cache-Control", first.Get("Cache-Control"), "public")
		expectContains(t, "the first cookie", first.Get("Set-Cookie"), "Max-Age=2592000")
		next := s.get(buildEvalURL(`session_start();`)).Header
		expectEqual(t, "the next Cache-Control", next.Get("Cache-Control"), "no-store, no-cache, must-revalidate")
		expectContains(t, "the next cookie", next.Get("Set-Cookie"), "PHPSESSID=")
		expectEqual(t, "the next cookie has a lifetime", strings.Contains(next.Get("Set-Cookie"), "Max-Age"), false)
	})
}

// settingsFunctions defines a function that sets each setting to a value derived from $n, and one that reads them.
const settingsFunctions = `
	function change_settings(int $n): void
	{
		ini_set('display_errors', "$n");
		ini_set('memory_limit', "10{$n}M");
		ini_set('user_agent', "agent $n");
		ignore_user_abort($n % 2 === 1);
		error_reporting($n);
		date_default_timezone_set("Etc/GMT+$n");
		setlocale(LC_ALL, $n % 2 ? 'C.UTF-8' : 'C');
		umask($n);
		@mkdir(__DIR__."/tmp/$n");
		chdir(__DIR__."/tmp/$n");
		putenv("SETTING=$n");
		stream_context_set_default(['http' => ['header' => "Authorization: $n"]]);
	}
	function read_settings(): string
	{
		return json_encode([array_map('ini_get', ['display_errors', 'memory_limit', 'user_agent']), ignore_user_abort(), error_reporting(),
			date('e'), setlocale(LC_ALL, '0'), umask(), getcwd(), getenv('SETTING'), exec('echo $SETTING'),
			stream_context_get_options(stream_context_get_default())]);
	}`

func TestRequestStartsWithSettingsOfBoot(t *testing.T) {
	for _, boot := range []string{"", "change_settings(1);"} {
		t.Run("boot: "+boot, func(t *testing.T) {
			runInBothModes(t, func(t *testing.T, m mode) {
				s := startServer(t, m.newAppOptionsWithBoot(settingsFunctions+boot, evalApp, serverOptions{}))
				expected := s.evaluate(`echo read_settings();`)
				for _, change := range []string{
					`change_settings(2);`, `change_settings(2); change_settings(3); exit;`, `change_settings(2); str_repeat('x', 1 << 40);`,
					`ini_restore('memory_limit'); putenv('SETTING'); ini_set('date.timezone', 'Asia/Tokyo');`,
					`ini_set('open_basedir', '/nonexistent'); array_map(umask(...), [2]);`,
					`register_shutdown_function('change_settings', 2);`,
					`change_settings(2); stream_context_set_default(['a' => ['b' => new class { function __destruct() { throw new Error(); } }]]);`,
				} {
					s.evaluate(change)
					expectEqual(t, "the settings after "+change, s.evaluate(`echo read_settings();`), expected)
				}
			})
		})
	}
}

func TestMbstringStartsWithEncodingsOfBoot(t *testing.T) {
	for _, boot := range []string{"", `mb_language('ja'); mb_internal_encoding('EUC-JP'); mb_substitute_character('none');`} {
		t.Run("boot: "+boot, func(t *testing.T) {
			runInBothModes(t, func(t *testing.T, m mode) {
				s := startServer(t, m.newAppOptionsWithBoot(`if (extension_loaded('mbstring')) { `+boot+` }`, evalApp, serverOptions{}))
				s.skipWithoutExtension("mbstring")
				const probe = `
					echo json_encode([mb_internal_encoding(), mb_http_output(), mb_detect_order(), mb_substitute_character()]);
					ini_set('default_charset', 'ISO-8859-1');
					echo mb_internal_encoding();`
				expected := s.evaluate(probe)
				s.evaluate(`ini_set('default_charset', 'SJIS'); mb_detect_order('SJIS'); mb_internal_encoding('SJIS'); mb_substitute_character('long');`)
				expectEqual(t, "the encodings", s.evaluate(probe), expected)
				s.evaluate(`ini_set('mbstring.substitute_character', 'long');`)
				expectEqual(t, "the encodings after ini_set", s.evaluate(probe), expected)
			})
		})
	}
}

func TestSettingsChangedBetweenRequestsPersist(t *testing.T) {
	t.Parallel()
	s := startServer(t, newWorkerScriptOptions(settingsFunctions+`
		for ($n = 1; ; $n++) {
			change_settings($n);
			$_SERVER['ROUND'] = $n;
			$expected = read_settings();
			Rapira\handle_request(static function () use ($expected): void {
				echo json_encode([read_settings() === $expected, $_SERVER['ROUND']]);
				change_settings(9);
				$_SERVER['ROUND'] = 9;
			}) || exit;
			read_settings() === $expected && $_SERVER['ROUND'] === $n || exit(3);
		}`))
	for _, expected := range []string{"[true,1]", "[true,2]", "[true,3]"} {
		expectEqual(t, "the response", s.get("/").body, expected)
	}
}

func TestMemoryLimitIsEnforcedAfterRequestKeptMoreThanIt(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(evalApp, serverOptions{ini: "memory_limit=16M"}))
		expectEqual(t, "the first response", s.evaluate(`ini_set('memory_limit', '-1'); echo strlen($GLOBALS['kept'] = str_repeat('x', 32 << 20));`), "33554432")
		expectEqual(t, "a request below the limit", s.evaluate(`echo strlen(str_repeat('x', 4 << 20));`), "4194304")
		expectEqual(t, "a request above the limit", s.get(buildEvalURL(`echo strlen(str_repeat('x', 32 << 20));`)).StatusCode, 500)
	})
}

func TestBootShutdownFunctionSendsErrorPageAfterFatalError(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptionsWithBoot(`
			register_shutdown_function(static function (): void {
				echo str_contains(error_get_last()['message'] ?? '', 'Allowed memory size') ? '[error page]' : '';
			});`, `register_shutdown_function(static fn () => print('[handler function]'));`+failingApp, serverOptions{ini: "memory_limit=16M"}))
		for range 2 {
			r := s.get("/?memory")
			expectEqual(t, "the status", r.StatusCode, 500)
			expectEqual(t, "the body", r.body, "[error page][handler function]")
			expectEqual(t, "the next response", s.get("/").body, "good[handler function]")
		}
	})
}

func TestServerVariableSetAtBootReachesRequests(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptionsWithBoot(`$_SERVER['SHOP'] = 'a'; $_SERVER['LIST'] = [1];`, `
			echo json_encode([$_SERVER['SHOP'], $_SERVER['LIST'], $_SERVER['SCRIPT_NAME'], $_SERVER['HTTP_X_A'] ?? null], JSON_UNESCAPED_SLASHES);
			$_SERVER['SHOP'] = 'b';
			$_SERVER['LIST'][] = 2;`, serverOptions{}))
		expectEqual(t, "the first request", s.get("/", "X-A: 1").body, `["a",[1],"/app.php","1"]`)
		expectEqual(t, "the next request", s.get("/").body, `["a",[1],"/app.php",null]`)
	})
}

func TestServerVarsAreInEnvironmentArrays(t *testing.T) {
	const probe = `json_encode([$_SERVER['APP_ENV'], $_ENV['APP_ENV'], getenv()['APP_ENV'], getenv('APP_ENV'), isset($_ENV['HTTP_COOKIE'])])`
	const expected = `["prod","prod","prod","prod",false]`
	options := serverOptions{ini: "variables_order=EGPCS", config: `http.server_vars = { APP_ENV = "prod" }`, env: []string{"APP_ENV=dev"}}
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(evalApp, options))
		expectEqual(t, "in a request", s.get(buildEvalURL("echo "+probe+";"), "Cookie: a=1").body, expected)
	})
	t.Run("outside a request", func(t *testing.T) {
		options := options
		options.files = map[string]string{"app.php": prelude + `do { echo ` + probe + `; } while (Rapira\handle_request(static fn () => null));`}
		s := startServer(t, worker.newAppOptions("", options))
		s.get("/")
		s.waitForLog(expected, 2)
	})
}

func TestAlarmOfOneRequestDoesNotReachNext(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startEvalServer(t, m)
		s.skipWithoutExtension("pcntl")
		s.evaluate(`pcntl_signal(SIGALRM, static fn () => null); pcntl_alarm(1);`)
		expectEqual(t, "the next request's sleep", s.evaluate(`echo json_encode(time_nanosleep(1, 500_000_000));`), "true")
		expectEqual(t, "crashes", s.getStatus().Crashes, 0)
	})
}

func TestHandledSignalReachesPHPThread(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startEvalServer(t, m)
		s.skipWithoutExtension("pcntl")
		expectEqual(t, "an alarm during sleep", s.evaluate(`
			pcntl_async_signals(true);
			pcntl_signal(SIGALRM, static fn () => print('alarm '), false);
			pcntl_alarm(1);
			echo json_encode(sleep(30) > 0);`), "alarm true")
		expectEqual(t, "a signal from a subprocess", s.evaluate(`
			pcntl_async_signals(false);
			pcntl_signal(SIGUSR1, static function (int $signal, array $info) use (&$sender): void { $sender = $info['pid']; });
			$process = proc_open('sleep 0.2; kill -USR1 '.getmypid(), [], $pipes);
			sleep(30);
			pcntl_signal_dispatch();
			echo json_encode($sender === proc_get_status($process)['pid']);`), "true")
		expectEqual(t, "signals to the worker itself", s.evaluate(`
			pcntl_signal(SIGUSR2, static fn () => print('a'));
			for ($i = 0; $i < 20; $i++) {
				posix_kill(getmypid(), SIGUSR2);
				pcntl_signal_dispatch();
				echo 'b';
			}`), strings.Repeat("ab", 20))
	})
}

func TestSubprocessReadsEOFWhileServerStdinIsOpen(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(`exec('cat', $lines, $status); echo json_encode([$lines, $status]);`, serverOptions{
			configureCmd: func(cmd *exec.Cmd) {
				_, err := cmd.StdinPipe()
				requireNoError(t, err)
			},
		}))
		expectEqual(t, "the output and status of cat", s.get("/").body, "[[],0]")
	})
}

func TestSubprocessHasOriginalDescriptorLimit(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(evalApp, serverOptions{prefix: []string{"prlimit", "--nofile=1024:4096"}}))
		const readOwnLimit = `echo preg_replace('/.*Max open files +(\d+).*/s', '$1', file_get_contents('/proc/self/limits'));`
		workerLimit := s.evaluate(readOwnLimit)
		for _, code := range []string{
			`passthru('ulimit -Sn');`,
			`echo fgets(popen('ulimit -Sn', 'r'));`,
			`$process = proc_open(['sh', '-c', 'ulimit -Sn'], [1 => ['pipe', 'w']], $pipes); echo fgets($pipes[1]);`,
			`(new Fiber(static fn () => passthru('ulimit -Sn')))->start();`,
		} {
			expectEqual(t, code, s.evaluate(code), "1024\n")
		}
		expectEqual(t, "the worker's limit is raised", workerLimit != "1024", true)
		expectEqual(t, "the worker's limit afterwards", s.evaluate(readOwnLimit), workerLimit)
	})
}

func TestChdirUnderJITEndsWithRequest(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		// Debian's scan directory disables the JIT, so these settings are in a second one.
		s := startServer(t, m.newAppOptions(`
			echo json_encode($_GET ? opcache_get_status(false)['jit']['on'] ?? false : getcwd() === __DIR__);
			chdir('/usr');`, serverOptions{
			files: map[string]string{"conf.d/jit.ini": "opcache.jit=function\nopcache.jit_buffer_size=16M"},
			env:   []string{"PHP_INI_SCAN_DIR=" + os.Getenv("PHP_INI_SCAN_DIR") + ":conf.d"},
		}))
		if s.get("/?jit").body == "false" {
			t.Skip("this PHP has no JIT")
		}
		for range 5 {
			expectEqual(t, "the request starts in the script's directory", s.get("/").body, "true")
		}
	})
}

func TestCleanStopClosesPersistentConnections(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startEvalServer(t, m)
		s.skipWithoutExtension("pdo_sqlite")
		s.evaluate(`(new PDO('sqlite:data.db', options: [PDO::ATTR_PERSISTENT => true]))->exec('PRAGMA journal_mode=WAL; CREATE TABLE t (a)');`)
		_, err := os.Stat(s.path("data.db-wal"))
		requireNoError(t, err)
		s.signal(syscall.SIGTERM)
		expectEqual(t, "the exit status", s.wait(), 0)
		for _, name := range []string{"data.db-wal", "data.db-shm"} {
			_, err := os.Stat(s.path(name))
			expectEqual(t, name+" is absent", os.IsNotExist(err), true)
		}
	})
}
