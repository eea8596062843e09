package tests

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"os"
	"strconv"
	"strings"
	"testing"
)

// A mode is an HTTP execution mode: classic or worker.
type mode string

const (
	classic mode = "classic"
	worker  mode = "worker"
)

// runInBothModes runs test once per mode, as parallel subtests.
func runInBothModes(t *testing.T, test func(*testing.T, mode)) {
	t.Parallel()
	for _, m := range []mode{classic, worker} {
		t.Run(string(m), func(t *testing.T) {
			t.Parallel()
			test(t, m)
		})
	}
}

// prelude defines the PHP functions that synchronize with a test. Markers and barriers are files in server.dir.
const prelude = `<?php
declare(strict_types=1);

function write_marker(string $name, string $text = ''): void
{
    file_put_contents(getenv('PHPRC')."/$name.new", $text);
    rename(getenv('PHPRC')."/$name.new", getenv('PHPRC')."/$name");
}

function wait_for_barrier(string $name): void
{
    while (!file_exists(getenv('PHPRC')."/$name")) {
        usleep(2000);
    }
}
`

// buildScript returns an entry script that runs boot once at startup and body for each request.
func (m mode) buildScript(boot, body string) string {
	handler := prelude + boot + "\n$handler = static function (): void {\n" + body + "\n};\n"
	if m == classic {
		return handler + "$handler();\n"
	}
	return handler + "while (Rapira\\handle_request($handler)) {\n}\n"
}

// newAppOptions adds app.php, which runs body for each request, to options. pool.processes defaults to 1.
func (m mode) newAppOptions(body string, options serverOptions) serverOptions {
	return m.newAppOptionsWithBoot("", body, options)
}

func (m mode) newAppOptionsWithBoot(boot, body string, options serverOptions) serverOptions {
	files := map[string]string{"app.php": m.buildScript(boot, body)}
	maps.Copy(files, options.files)
	options.files = files
	if !strings.Contains(options.config, "pool.processes") {
		options.config += "\npool.processes = 1"
	}
	if m == classic {
		options.args = append(options.args, "--classic")
	}
	options.args = append(options.args, "app.php")
	return options
}

// releaseBarrier makes wait_for_barrier(name) return.
func (s *server) releaseBarrier(name string) {
	requireNoError(s.t, os.WriteFile(s.path(name), nil, 0o644))
}

// waitForMarker waits until a script calls write_marker(name), and returns the marker's text.
func (s *server) waitForMarker(name string) string {
	s.t.Helper()
	var text []byte
	waitUntil(s.t, "the marker "+name, func() bool {
		var err error
		text, err = os.ReadFile(s.path(name))
		return err == nil
	})
	return string(text)
}

// testAppScript is the application of the process-model tests. The query string selects its actions.
// It returns the worker's PID in X-Pid and echoes the request body.
const testAppScript = `
	header('X-Pid: '.getmypid());
	if (isset($_GET['hold'])) {
		write_marker($_GET['hold'], (string) getmypid());
		wait_for_barrier($_GET['barrier'] ?? 'go');
	}
	if (isset($_GET['sleep'])) {
		$start = hrtime(true);
		write_marker('asleep', (string) getmypid());
		sleep((int) $_GET['sleep']);
		header('X-Slept: '.intdiv(hrtime(true) - $start, 1_000_000_000));
	}
	if (isset($_GET['work'])) {
		usleep(1000 * (int) $_GET['work']);
	}
	if (isset($_GET['keep'])) {
		$GLOBALS['kept'][] = str_repeat('k', (int) $_GET['keep'] << 20);
	}
	if (isset($_GET['fatal'])) {
		str_repeat('x', 1 << 40);
	}
	if (isset($_GET['segfault'])) { // freeing a long chain overflows the C stack
		for ($chain = null, $i = 0; $i < 400_000; $i++) {
			$chain = new Link($chain);
		}
		$chain = null;
	}
	for ($i = 0; $i < (int) ($_GET['megabytes'] ?? 0); $i++) {
		echo str_repeat('d', 1 << 20);
	}
	echo file_get_contents('php://input');`

// testAppBoot blocks while the file "hang" exists, and throws while the file "broken" exists.
const testAppBoot = `
	final class Link
	{
		public function __construct(public ?Link $next) {}
	}
	while (file_exists(getenv('PHPRC').'/hang')) {
		write_marker('hanging', (string) getmypid());
		usleep(5000);
	}
	if (file_exists(getenv('PHPRC').'/broken')) {
		throw new RuntimeException('the database is down');
	}`

func (m mode) newTestAppOptions(config string) serverOptions {
	return m.newAppOptionsWithBoot(testAppBoot, testAppScript, serverOptions{config: config})
}

func parsePID(t testing.TB, text string) int {
	t.Helper()
	pid, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || pid <= 1 {
		t.Fatalf("%q is not a valid child PID", text)
	}
	return pid
}

// getServingPID requests target, expects status 200, and returns the PID of the worker that served it.
func (c *client) getServingPID(target string) int {
	c.t.Helper()
	r := c.get(target)
	expectEqual(c.t, "status of "+target, r.StatusCode, 200)
	return parsePID(c.t, r.Header.Get("X-Pid"))
}

// blockWorker blocks a worker in PHP until the barrier "go" is released. It returns the client and the worker's PID.
func (s *server) blockWorker(name string) (*client, int) {
	s.t.Helper()
	c := s.dial()
	c.send(formatRequest("GET", "/?hold="+name, ""))
	return c, parsePID(s.t, s.waitForMarker(name))
}

func (s *server) resetBarrier(name string) { requireNoError(s.t, os.Remove(s.path(name))) }

// downloadMegabytes exceeds the socket buffers, so the worker must hold most of the response until the client reads.
const downloadMegabytes = 24

func (s *server) beginDownload() *client {
	s.t.Helper()
	c := s.dial()
	c.send(formatRequest("GET", fmt.Sprint("/?megabytes=", downloadMegabytes), ""))
	_, err := c.reader.Peek(1)
	requireNoError(s.t, err)
	return c
}

func (c *client) finishDownload() {
	c.t.Helper()
	expectEqual(c.t, "bytes downloaded", strings.Count(c.read("GET").body, "d"), downloadMegabytes<<20)
}

// blockWorkers sends a blocking request on every client before it waits for any, and returns the workers' PIDs.
func (s *server) blockWorkers(clients []*client, round string) (pids []int) {
	s.t.Helper()
	for i, c := range clients {
		c.send(formatRequest("GET", fmt.Sprintf("/?hold=%s-%d&barrier=%[1]s", round, i), ""))
	}
	for i := range clients {
		pids = append(pids, parsePID(s.t, s.waitForMarker(fmt.Sprintf("%s-%d", round, i))))
	}
	return pids
}

func (s *server) unblockWorkers(clients []*client, round string) {
	s.t.Helper()
	s.releaseBarrier(round)
	for _, c := range clients {
		expectEqual(s.t, "status", c.read("GET").StatusCode, 200)
	}
}

// startEvalServer serves a script that evaluates the query string as PHP code.
func startEvalServer(t *testing.T, m mode) *server {
	t.Helper()
	return startServer(t, m.newAppOptions(`eval(urldecode($_SERVER['QUERY_STRING']));`, serverOptions{}))
}

func buildEvalURL(code string) string { return "/?" + url.QueryEscape(code) }

// echoApp returns the body's digest, the form and $_SERVER, and records the target. With ?hold it waits at a barrier.
const echoApp = `
	file_put_contents(getenv('PHPRC').'/runs', $_SERVER['REQUEST_URI'].' ', FILE_APPEND);
	if (isset($_GET['hold'])) {
		write_marker('held');
		wait_for_barrier('go');
	}
	$seen = ['body' => md5_file('php://input'), 'form' => http_build_query($_POST)] + array_filter($_SERVER, 'is_string');
	foreach ($_FILES as $name => $file) {
		$seen["file $name"] = md5_file($file['tmp_name']);
	}
	echo json_encode(array_map('base64_encode', $seen));`

func startEchoServer(t *testing.T, m mode, config string) *server {
	t.Helper()
	return startServer(t, m.newAppOptions(echoApp, serverOptions{config: config}))
}

// decodeEchoResponse decodes a response of echoApp.
func decodeEchoResponse(t testing.TB, r response) map[string]string {
	t.Helper()
	var encoded map[string][]byte
	if err := json.Unmarshal([]byte(r.body), &encoded); err != nil {
		t.Fatalf("%s: %.500q: %v", r.Status, r.body, err)
	}
	seen := map[string]string{}
	for name, value := range encoded {
		seen[name] = string(value)
	}
	return seen
}

// expectVariables checks a response of echoApp. An entry is NAME=value, or NAME for a variable that must be absent.
func expectVariables(t *testing.T, r response, entries ...string) {
	t.Helper()
	seen := decodeEchoResponse(t, r)
	for _, entry := range entries {
		name, expected, expectPresent := strings.Cut(entry, "=")
		if got, present := seen[name]; got != expected || present != expectPresent {
			t.Errorf("PHP saw %s=%q (set: %v), expected %q", name, got, present, entry)
		}
	}
}

func (c *client) expectSlept(seconds int) {
	c.t.Helper()
	if slept, _ := strconv.Atoi(c.read("GET").Header.Get("X-Slept")); slept < seconds {
		c.t.Errorf("sleep(%d) ended after %d whole seconds", seconds, slept)
	}
}

// failingApp terminates the request in the way that the query string selects.
const failingApp = `
	switch ($_SERVER['QUERY_STRING']) {
		case 'throw':
			throw new RuntimeException('planned');
		case 'exit':
			echo 'left';
			exit(3);
		case 'memory':
			for ($held = []; ; $held[] = str_repeat('x', 1 << 20));
		case 'recursion':
			$deeper = static function () use (&$deeper): int { return $deeper() + 1; };
			$deeper();
		case 'fiber':
			(new Fiber(static fn () => str_repeat('x', 1 << 30)))->start();
		case 'syntax':
			eval('}');
		case 'shutdown-fatal':
			register_shutdown_function(static fn () => str_repeat('x', 1 << 30));
			return;
		case 'shutdown-throw':
			register_shutdown_function(static fn () => throw new RuntimeException('planned'));
			return;
		case 'destructor':
			$object = new class { public function __destruct() { throw new RuntimeException('planned'); } };
			return;
		case 'buffer':
			ob_start(static fn () => throw new RuntimeException('planned'));
			return;
	}
	echo 'good';`

// buildReleaseScript returns a script that outputs name, a file of its release and its working directory. It echoes POSTs.
func (m mode) buildReleaseScript(name, boot string) string {
	return m.buildScript(boot, fmt.Sprintf(`
		echo $_SERVER['REQUEST_METHOD'] === 'POST' ? file_get_contents('php://input')
			: '%s '.(require __DIR__.'/lazy.php').' '.basename(getcwd());`, name))
}

func buildReleaseFiles(name, script string) map[string]string {
	return map[string]string{
		name + "/index.php": script, name + "/lazy.php": fmt.Sprintf("<?php return '%s';", name), name + "/name.txt": name,
	}
}

// withPreload makes the engine run code through opcache.preload.
func withPreload(code string, options serverOptions) serverOptions {
	options.files["preload.php"] = "<?php " + code
	options.ini = "opcache.preload = preload.php"
	return withNonRootUser(options) // as root, OPcache preloads in a child process
}

// tempSessionINI stores session files in the server's TMPDIR, regardless of PHP's compiled-in default.
const tempSessionINI = "session.save_path=${TMPDIR}\nsession.gc_probability=0\n"
