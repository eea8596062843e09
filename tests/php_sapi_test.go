package tests

import (
	"crypto/md5"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestEachRequestSeesItsOwnSuperglobals(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		c := startServer(t, m.newAppOptions(`echo json_encode([$_GET, $_POST, $_COOKIE, $_REQUEST, $_SERVER['HTTP_X_A'] ?? null]);`,
			serverOptions{ini: "request_order=GP"})).dial()
		expectEqual(t, "a form", c.do("POST", "/?a=1&b[]=%C3%A9", "a=2&c=x+y", formContentType, "Cookie: d=3; e=%20", "X-A: 4").body,
			`[{"a":"1","b":["\u00e9"]},{"a":"2","c":"x y"},{"d":"3","e":" "},{"a":"2","b":["\u00e9"],"c":"x y"},"4"]`)
		expectEqual(t, "a query", c.get("/?z=9").body, `[{"z":"9"},[],[],{"z":"9"},null]`)
		expectEqual(t, "nothing", c.get("/").body, `[[],[],[],[],null]`)
	})
}

// PHP initializes $_SERVER, $_REQUEST and $_ENV only when it loads code that references them.
func TestFileFirstIncludedInRequestSeesSuperglobals(t *testing.T) {
	for _, ini := range []string{"opcache.enable=1", "opcache.enable=0", "auto_globals_jit=0"} {
		t.Run(ini, func(t *testing.T) {
			runInBothModes(t, func(t *testing.T, m mode) {
				c := startServer(t, m.newAppOptionsWithBoot(`$_ENV['K'] = 'boot';`, `if ($_GET) { require_once 'late.php'; late(); }`, serverOptions{ini: ini, files: map[string]string{
					"late.php": `<?php function late(): void { echo $_REQUEST['q'], ' ', $_SERVER['QUERY_STRING'], ' ', $_ENV['K']; }`,
				}})).dial()
				c.get("/")
				expectEqual(t, "the first", c.get("/?q=1").body, "1 q=1 boot")
				expectEqual(t, "the second", c.get("/?q=2").body, "2 q=2 boot")
			})
		})
	}
}

func TestRequestVariablesOverrideEnvironmentInServer(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(`
			echo PHP_SAPI, ' ', php_sapi_name(), ' ', $_SERVER['OURS'], ' ', $_SERVER['REQUEST_METHOD'], ' ', getenv('REQUEST_METHOD'), ' ';
			echo $_SERVER['PHP_AUTH_USER'], ':', $_SERVER['PHP_AUTH_PW'], ' ', getallheaders()['X-Two-Words'], ' ', getcwd(), ' ';
			echo $_SERVER['REQUEST_TIME_FLOAT'] > (float) $_GET['after'] ? 'now' : 'stale';`,
			serverOptions{env: []string{"OURS=yes", "REQUEST_METHOD=env"}}))
		for range 2 {
			target := fmt.Sprintf("/?after=%f", float64(time.Now().UnixMicro()-1)/1e6)
			expectEqual(t, "the report", s.do("PUT", target, "", "Authorization: Basic YTpi", "x-two-words: 2").body,
				"rapira rapira yes PUT PUT a:b 2 "+s.dir+" now")
		}
	})
}

func TestBodyIsReadableTwiceAtAnySize(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		c := startServer(t, m.newAppOptions(`if ($_GET) { echo md5(file_get_contents('php://input')), md5_file('php://input'); }`, serverOptions{})).dial()
		for _, size := range []int{0, 1, 64 << 10, 64<<10 + 1, 3 << 20} {
			body := strings.Repeat("\x00\xff\r\n567", size/7+1)[:size]
			for _, method := range []string{"POST", "PUT"} {
				c.do(method, "/", "a body that is never read")
				expectEqual(t, fmt.Sprint(method, " of ", size), c.do(method, "/?read", body, "Content-Type: application/json").body,
					strings.Repeat(fmt.Sprintf("%x", md5.Sum([]byte(body))), 2))
			}
		}
	})
}

// A killed worker could not remove a named file.
func TestBodyIsNeverStoredInNamedFile(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(`
			echo strlen(file_get_contents('php://input')), ' ', strlen($_POST['a'] ?? ''), ' ', json_encode(glob(sys_get_temp_dir().'/*'));`,
			serverOptions{ini: "post_max_size=1M"}))
		for _, size := range []int{16 << 10, 64<<10 + 1, 2 << 20} {
			body, inForm := "a="+strings.Repeat("b", size-2), size-2
			if size > 1<<20 {
				inForm = 0
			}
			expectEqual(t, "a form", s.do("POST", "/", body, formContentType).body, fmt.Sprint(size, inForm, " []"))
			expectEqual(t, "a POST", s.do("POST", "/", body, "Content-Type: text/plain").body, fmt.Sprint(size, " 0 []"))
			expectEqual(t, "a PUT", s.do("PUT", "/", body).body, fmt.Sprint(size, " 0 []"))
		}
	})
}

func TestParsingBodyLeavesOpenInputIntact(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(`
			if (!function_exists('request_parse_body')) {
				exit('missing');
			}
			if ($_GET) {
				$input = fopen('php://input', 'r');
				stream_get_contents($input);
			}
			echo strlen(request_parse_body()[0]['a'] ?? ''), ' ', strlen(stream_get_contents($input ?? fopen('php://input', 'r'), offset: 0));`, serverOptions{}))
		if s.do("GET", "/", "").body == "missing" {
			t.Skip("request_parse_body() came with PHP 8.4")
		}
		for _, size := range []int{100, 16 << 10, 200_000} {
			body := "a=" + strings.Repeat("b", size-2)
			expectEqual(t, "parsed first", s.do("PUT", "/", body, formContentType).body, fmt.Sprint(size-2, size))
			expectEqual(t, "read first", s.do("PUT", "/?read", body, formContentType).body, fmt.Sprint(0, size))
		}
	})
}

func TestParsingBodyTwiceLeaksNothing(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(`
			if (!function_exists('request_parse_body')) {
				exit('missing');
			}
			if ($_SERVER['REQUEST_METHOD'] === 'GET') {
				exit(count(get_resources()).' resources, '.memory_get_usage().' bytes');
			}
			$input = fopen('php://input', 'r');
			foreach ([1, 2] as $round) {
				try {
					request_parse_body();
				} catch (RequestParseBodyException) {
				}
			}
			echo strlen(stream_get_contents($input)), $_FILES ? ' '.(int) is_uploaded_file($_FILES['file']['tmp_name']) : '';`, serverOptions{}))
		if s.get("/").body == "missing" {
			t.Skip("request_parse_body() came with PHP 8.4")
		}
		useAfterSomePosts := func() string {
			for range 20 {
				expectEqual(t, "a form", s.do("POST", "/", "a=1", formContentType).body, "3")
				expectEqual(t, "a large form", s.do("POST", "/", "a="+strings.Repeat("b", 99_998), formContentType).body, "100000")
				expectEqual(t, "JSON", s.do("POST", "/", "{}", "Content-Type: application/json").body, "2")
				expectEqual(t, "an upload", s.do("POST", "/", buildUploadBody("content"), multipartContentType).body, "0 1")
			}
			return s.get("/").body
		}
		warm := useAfterSomePosts()
		expectEqual(t, "in use", useAfterSomePosts(), warm)
		left, err := os.ReadDir(s.path("tmp"))
		requireNoError(t, err)
		expectEqual(t, "temporary files", len(left), 0)
	})
}

func TestUploadIsRemovedUnlessMoved(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(`
			if ($file = $_FILES['file'] ?? null) {
				echo "$_POST[field] $file[name] $file[type] $file[size] $file[error]";
				isset($_GET['keep']) && move_uploaded_file($file['tmp_name'], 'kept');
			}`, serverOptions{ini: "upload_max_filesize=1M"}))
		content := strings.Repeat("\r\n--BOUND\x00", 20000)
		for _, target := range []string{"/", "/?keep"} {
			expectEqual(t, target, s.do("POST", target, buildUploadBody(content), multipartContentType).body, "value a.txt text/plain 200000 0")
		}
		expectEqual(t, "too large", s.do("POST", "/", buildUploadBody(strings.Repeat("x", 2<<20)), multipartContentType).body, "value a.txt  0 1")
		kept, err := os.ReadFile(s.path("kept"))
		requireNoError(t, err)
		expectEqual(t, "the moved file", string(kept), content)
		left, err := os.ReadDir(s.path("tmp"))
		requireNoError(t, err)
		expectEqual(t, "files in TMPDIR", len(left), 0)
	})
}

func TestInputAbovePHPLimitsWarnsWithoutCallingErrorHandler(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptionsWithBoot(`set_error_handler(static fn () => throw new ErrorException());`,
			`echo count($_POST), ' ', error_get_last()['message'] ?? 'none';`, serverOptions{ini: "post_max_size=1K"}))
		expectContains(t, "the response", s.do("POST", "/", "a="+strings.Repeat("x", 2000), formContentType).body,
			"POST Content-Length of 2002 bytes exceeds the limit")
		expectEqual(t, "the next response", s.do("POST", "/", "a=1", formContentType).body, "1 none")
	})
}

func TestStatusHeadersAndCookiesReachClient(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		c := startServer(t, m.newAppOptions(`
			if ($_SERVER['QUERY_STRING'] === 'all') {
				header('HTTP/1.1 418 Short And Stout');
				header('X-A: 1');
				header('X-A: 2', false);
				header('X-Gone: 1');
				header_remove('X-Gone');
				setcookie('a', 'x y');
				setcookie('b', '2', ['httponly' => true]);
				header_register_callback(static fn () => header('X-Late: 1'));
			} elseif ($_SERVER['QUERY_STRING'] === 'redirect') {
				header('Location: /there');
			}`, serverOptions{})).dial()
		summary := func(r response) string {
			r.Header.Del("Date")
			r.Header.Del("Content-Length")
			return fmt.Sprint(r.Status, " ", r.Header)
		}
		const html = "Content-Type:[text/html; charset=UTF-8]"
		expectEqual(t, "all", summary(c.get("/?all")), "418 Short And Stout map["+html+" Set-Cookie:[a=x%20y b=2; HttpOnly] X-A:[1 2] X-Late:[1]]")
		expectEqual(t, "a redirect", summary(c.do("POST", "/?redirect", "")), "302 Found map["+html+" Location:[/there]]")
		expectEqual(t, "nothing", summary(c.get("/")), "200 OK map["+html+"]")
	})
}

func TestOutputSettingsApplyToEachRequest(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		c := startServer(t, m.newAppOptions(`echo ob_get_level(); header('X-After: 1');`, serverOptions{ini: "output_buffering=4096\nexpose_php=1"})).dial()
		for range 2 {
			r := c.get("/")
			expectEqual(t, "the level and the late header", r.body+r.Header.Get("X-After"), "11")
			expectContains(t, "X-Powered-By", r.Header.Get("X-Powered-By"), "PHP/8.")
		}
	})
}

// readFlushed returns the first n bytes of an incomplete response, and a reader for the remainder.
func (c *client) readFlushed(n int) (string, io.Reader) {
	c.t.Helper()
	r, err := http.ReadResponse(c.reader, nil)
	requireNoError(c.t, err)
	first := make([]byte, n)
	_, err = io.ReadFull(r.Body, first)
	requireNoError(c.t, err)
	return string(first), r.Body
}

func TestEchoFlushLogAndInputWorkInsideFiber(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(`
			$fiber = new Fiber(static function (): void {
				echo file_get_contents('php://input');
				flush();
				wait_for_barrier('read');
				Rapira\log('from a fiber');
				error_log('also from a fiber');
				echo Fiber::suspend(' out');
				fastcgi_finish_request();
			});
			echo $fiber->start();
			$fiber->resume(' in');`, serverOptions{}))
		c := s.dial()
		c.send(formatRequest("POST", "/", "body"))
		first, body := c.readFlushed(4)
		s.releaseBarrier("read")
		rest, err := io.ReadAll(body)
		requireNoError(t, err)
		expectEqual(t, "the response", first+string(rest), "body out in")
		expectEqual(t, "the next response", c.do("POST", "/", "more").body, "more out in")
		s.waitForLog("INFO app: from a fiber", 2)
		s.waitForLog("ERROR php: also from a fiber", 2)
	})
}

func TestScriptContinuesAfterFinishRequest(t *testing.T) {
	for _, function := range []string{"rapira_finish_request", "fastcgi_finish_request"} {
		t.Run(function, func(t *testing.T) {
			runInBothModes(t, func(t *testing.T, m mode) {
				s := startServer(t, m.newAppOptions(`
					ob_start();
					echo 'early';
					$results = [`+function+`(), `+function+`()];
					wait_for_barrier('answered');
					echo str_repeat('late', 1 << 20);
					flush();
					write_marker('written', json_encode($results).file_get_contents('php://input'));`, serverOptions{}))
				c := s.dial()
				r := c.do("PUT", "/", "body")
				expectEqual(t, "the response", fmt.Sprint(r.ContentLength, " ", r.body), "5 early")
				s.releaseBarrier("answered")
				expectEqual(t, "the file", s.waitForMarker("written"), "[true,false]body")
				expectEqual(t, "the next response", c.get("/").body, "early")
			})
		})
	}
}

const safeDefaultsScript = `
	foreach (['display_errors', 'log_errors', 'expose_php', 'register_argc_argv', 'zend.exception_ignore_args', 'zend.assertions'] as $name) {
		echo ini_get($name), ' ';
	}`

func TestDefaultsAreSafeUnlessPHPIniOverridesThem(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		// PHP also searches its compiled-in directory, unless PHPRC names a file.
		bare := startServer(t, m.newAppOptions(safeDefaultsScript, serverOptions{env: []string{"PHPRC=/dev/null", "PHP_INI_SCAN_DIR="}}))
		expectEqual(t, "with no settings", bare.get("/").body, "0 1 0 0 1 -1 ")
		set := startServer(t, m.newAppOptions(safeDefaultsScript, serverOptions{
			ini:   "error_reporting=E_ERROR\ndisplay_errors=1\nlog_errors=0\nexpose_php=1\nregister_argc_argv=1",
			files: map[string]string{"scanned/more.ini": "zend.exception_ignore_args=0\nzend.assertions=1"},
			env:   []string{"PHP_INI_SCAN_DIR=scanned"},
		}))
		expectEqual(t, "with php.ini and a scanned file", set.get("/").body, "1 0 1 1 0 1 ")
	})
}

func TestUserIniInScriptDirectoryApplies(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(`echo ini_get('precision'), ' ', ini_get('allow_url_fopen'), ' ', $_FILES['file']['error'];`,
			serverOptions{files: map[string]string{".user.ini": "precision=5\nallow_url_fopen=0\nupload_max_filesize=3"}}))
		for range 2 { // only php.ini can set allow_url_fopen
			expectEqual(t, "the settings", s.do("POST", "/", buildUploadBody("content"), multipartContentType).body, "5 1 1")
		}
	})
}

func TestUserIniFilesApplyFromDocumentRootToScriptDirectory(t *testing.T) {
	t.Parallel()
	const report = `<?php echo ini_get('precision'), ' ', ini_get('serialize_precision');`
	s := startServer(t, serverOptions{config: "pool.processes = 1", args: []string{"--classic", "site"}, files: map[string]string{
		".user.ini": "serialize_precision=1", "site/.user.ini": "precision=5", "site/index.php": report,
		"site/a/.user.ini": "serialize_precision=6", "site/a/index.php": report,
		"site/a/b/.user.ini": "precision=7", "site/a/b/index.php": report,
	}})
	for _, step := range [][2]string{{"/a/b/", "7 6"}, {"/a/", "5 6"}, {"/", "5 -1"}} {
		expectEqual(t, step[0], s.get(step[0]).body, step[1])
	}
}

func TestHostAndPathSectionsApplyAndCannotBeOverridden(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(`ini_set('precision', '9'); echo ini_get('precision'), ' ', ini_get('serialize_precision');`, serverOptions{
			config: `http.server_name = "Example.ORG"`,
			ini: "[HOST=example.org]\nprecision=5\n[HOST=example.com]\nprecision=6\n" +
				"[PATH=" + os.TempDir() + "]\nserialize_precision=7\n[PATH=/elsewhere]\nserialize_precision=8",
			files: map[string]string{".user.ini": "serialize_precision=1"},
		}))
		for range 2 {
			expectEqual(t, "the settings", s.get("http://example.com/").body, "5 7")
		}
	})
}

func TestPathSectionMatchesSymlinkOrTarget(t *testing.T) {
	t.Parallel()
	const report = `<?php echo ini_get('precision'), ' ', ini_get('serialize_precision'), ' ', ini_get('max_input_vars');`
	dir := createTempDirectory(t, map[string]string{"releases/1/index.php": report, "releases/1/a/index.php": report})
	requireNoError(t, os.Symlink("releases/1", dir+"/current"))
	ini := fmt.Sprintf("[PATH=%s]\nprecision=4\n[PATH=%[1]s/releases]\nprecision=5\n"+
		"[PATH=%[1]s/current]\nserialize_precision=6\n[PATH=%[1]s/current/a]\nmax_input_vars=7", dir)
	directory := startServer(t, serverOptions{config: "pool.processes = 1", ini: ini, args: []string{"--classic", dir + "/current"}})
	expectEqual(t, "in a subdirectory", directory.get("/a/").body, "5 6 7")
	expectEqual(t, "in the directory", directory.get("/").body, "5 6 1000")
	script := startServer(t, serverOptions{ini: ini, args: []string{"--classic", dir + "/current/index.php"}})
	expectEqual(t, "one script", script.get("/a/").body, "5 6 1000")
}

func TestEntryScriptIsCompiledWithItsOwnSettings(t *testing.T) {
	t.Parallel()
	for _, where := range []struct{ section, file string }{
		{"", "www/app/.user.ini"}, {"", "www/.user.ini"},
		{"[HOST=localhost]", "unused"}, {"[PATH=" + os.TempDir() + "]", "unused"},
	} {
		options := serverOptions{ini: "short_open_tag=0\n", args: []string{"--classic", "--root", "www", "www/app/index.php"}, files: map[string]string{
			where.file: "short_open_tag=1", "www/app/index.php": `<? $secret = 1; echo 'ran';`,
		}}
		if where.section != "" {
			options.ini += where.section + "\nshort_open_tag=1"
		}
		expectEqual(t, fmt.Sprint("the response with ", where), startServer(t, options).get("/").body, "ran")
	}
}

func TestEngineStartsNoSession(t *testing.T) {
	t.Parallel()
	s := startServer(t, classic.newAppOptions(`echo session_status() === PHP_SESSION_ACTIVE;`, serverOptions{ini: "session.auto_start=1\nsession.save_path=${TMPDIR}"}))
	expectEqual(t, "a request has a session", s.get("/").body, "1")
	files, err := os.ReadDir(s.path("tmp"))
	requireNoError(t, err)
	expectEqual(t, "session files", len(files), 1)
}

func TestGetVersionReturnsBinaryVersion(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(`echo 'rapira ', Rapira\get_version(), ' (PHP ', PHP_VERSION, ")\n";`, serverOptions{}))
		expectEqual(t, "the version", s.get("/").body, runRapira(t, s.dir, "--version").stdout)
	})
}

func TestKeepRunningReportsShutdownToLongRequest(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(`
			write_marker('first', json_encode(Rapira\keep_running()));
			while (Rapira\keep_running()) {
				usleep(2000);
			}
			echo 'told';`, serverOptions{}))
		c := s.dial()
		c.send(formatRequest("GET", "/", ""))
		expectEqual(t, "before the shutdown", s.waitForMarker("first"), "true")
		s.signal(syscall.SIGTERM)
		expectEqual(t, "the response", c.read("GET").body, "told")
		expectEqual(t, "the exit status", s.wait(), 0)
	})
}

func TestStubMatchesExtensionAPI(t *testing.T) {
	t.Parallel()
	stub, err := os.ReadFile("../examples/stubs/rapira.stub.php")
	requireNoError(t, err)
	// The stub's names are already declared, so the stub is loaded in another namespace.
	renamed := strings.NewReplacer("namespace Rapira {", `namespace Stub\Rapira {`, "namespace {", "namespace Stub {").Replace(string(stub))
	s := startServer(t, worker.newAppOptionsWithBoot(`
		function describe(array $functions, string $enum): string
		{
			$lines = [implode(' ', array_column($enum::cases(), 'name'))];
			foreach ($functions as $name) {
				$function = new ReflectionFunction($name);
				$parameters = array_map(static fn (ReflectionParameter $p): string => $p->getType().' '.$p->name
					.($p->isOptional() ? ' = '.var_export($p->getDefaultValue(), true) : ''), $function->getParameters());
				$lines[] = $function->name.'('.implode(', ', $parameters).'): '.$function->getReturnType();
			}
			return implode("\n", $lines);
		}`, `
		require_once 'stub.php';
		$declared = preg_grep('/^stub/', get_defined_functions()['user']);
		$real = new ReflectionExtension('rapira');
		echo $_GET ? describe(array_keys($real->getFunctions()), ...$real->getClassNames())
			: str_replace('Stub\\', '', describe($declared, 'Stub\Rapira\LogLevel'));`,
		serverOptions{files: map[string]string{"stub.php": renamed}}))
	sorted := func(text string) string { return strings.Join(slices.Sorted(strings.SplitSeq(text, "\n")), "\n") }
	real := s.get("/?real").body
	expectContains(t, "the real functions", real, `Rapira\handle_request(callable handler): bool`)
	expectEqual(t, "the stub", sorted(s.get("/").body), sorted(real))
}
