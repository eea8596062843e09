package tests

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// mixedApp performs the action that the path names. /report returns PHP's memory usage.
const mixedApp = `
	switch (strtok($_SERVER['REQUEST_URI'], '?')) {
		case '/report':
			gc_collect_cycles();
			exit((string) memory_get_usage());
		case '/form':
			setcookie('seen', $_REQUEST['n']);
			echo strlen($_POST['field']), strlen(file_get_contents('php://input')), filter_input(INPUT_GET, 'n');
			break;
		case '/upload':
			ini_set('user_agent', "agent $_GET[n]");
			error_reporting(E_ERROR);
			putenv("N=$_GET[n]");
			chdir('/');
			setlocale(LC_ALL, 'C.UTF-8');
			date_default_timezone_set('Asia/Tokyo');
			stream_context_set_default(['http' => ['header' => "N: $_GET[n]"]]);
			function_exists('mb_internal_encoding') && mb_internal_encoding('SJIS');
			echo filesize($_FILES['file']['tmp_name']);
			break;
		case '/session':
			session_start();
			$_SESSION['n'] = $_GET['n'];
			isset($_COOKIE['PHPSESSID']) || session_destroy();
			break;
		case '/stream':
			ob_start();
			register_shutdown_function(static fn () => json_decode('{'));
			for (; ; ob_flush(), flush()) {
				echo str_repeat('x', 4096);
			}
	}
	match ($_GET['end']) {
		'exit' => exit(),
		'throw' => throw new RuntimeException($_GET['n']),
		'fatal' => str_repeat('x', 1 << 30),
		'return' => null,
	};`

// workerUsage holds the resources that a worker could leak.
type workerUsage struct{ descriptors, tempFiles, phpBytes, residentKB int }

// measureWorkerUsage measures the worker pid while c is its only open connection.
func measureWorkerUsage(s *server, c *client, pid int) (f workerUsage) {
	s.t.Helper()
	proc := fmt.Sprintf("/proc/%d/", pid)
	for range 3 { // a few loop iterations let the worker detect every disconnected client
		_, err := fmt.Sscan(c.get("/report").body, &f.phpBytes)
		requireNoError(s.t, err)
	}
	descriptors, err := os.ReadDir(proc + "fd")
	requireNoError(s.t, err)
	files, err := os.ReadDir(s.path("tmp"))
	requireNoError(s.t, err)
	state, err := os.ReadFile(proc + "status")
	requireNoError(s.t, err)
	_, resident, _ := strings.Cut(string(state), "RssAnon:")
	_, err = fmt.Sscan(resident, &f.residentKB)
	requireNoError(s.t, err)
	f.descriptors, f.tempFiles = len(descriptors), len(files)
	return f
}

// expectNoLeak compares a worker's usage after first requests and after all requests. send sends request number n.
func expectNoLeak(t *testing.T, m mode, first, all int, send func(s *server, c *client, n int)) {
	// Strict mode, the default since PHP 8.6, would create a session file for each request with the ID "regular".
	s := startServer(t, m.newAppOptions(mixedApp, serverOptions{ini: tempSessionINI + "log_errors=0\nsession.use_strict_mode=0"}))
	pid := s.getStatus().Workers[0].Pid
	c := s.dial()
	var before workerUsage
	for n := 0; n < all && !t.Failed(); n++ {
		if n == first {
			before = measureWorkerUsage(s, c, pid)
		}
		send(s, c, n)
	}
	after := measureWorkerUsage(s, c, pid)
	t.Logf("after %d requests %+v, after %d %+v", first, before, all, after)
	expectEqual(t, "descriptors", after.descriptors, before.descriptors)
	expectEqual(t, "temp files", after.tempFiles, before.tempFiles)
	if grown := after.phpBytes - before.phpBytes; grown > 4<<10 {
		t.Errorf("PHP's memory grew by %d bytes", grown)
	}
	// Go's heap varies below its first GC threshold of 4 MB. A sanitizer quarantines freed memory.
	if grown := after.residentKB - before.residentKB; grown > 6<<10 && !isSanitized(t, pid) {
		t.Errorf("the worker's resident memory grew by %d KB", grown)
	}
}

func isSanitized(t *testing.T, pid int) bool {
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	requireNoError(t, err)
	return strings.Contains(string(maps), "libasan")
}

// postWithOutcome posts a form or an upload, and checks the status that outcome implies.
func postWithOutcome(c *client, n int, path, content, outcome string, headers ...string) {
	body, contentType := "field="+content, formContentType
	if path == "/upload" {
		body, contentType = buildUploadBody(content), multipartContentType
	}
	target := fmt.Sprintf("%s?n=%d&end=%s", path, n, outcome)
	r := c.do("POST", target, body, append(headers, contentType, fmt.Sprintf("X-Name-%d: %d", n, n), "Authorization: Basic YTpi")...)
	if failed := outcome == "throw" || outcome == "fatal"; !failed || r.body == "" {
		expectEqual(c.t, "whether "+target+" failed", r.StatusCode != 200, failed) // after output, classic mode does not change the status
	}
}

// No request here is fatal, because the subsequent reboot would hide memory that PHP had leaked.
func TestMixedRequestsLeakNothing(t *testing.T) {
	first, all := 5000, 20_000
	if os.Getenv("RAPIRA_LONG") != "" {
		first, all = 10_000, 1_000_000
	}
	runInBothModes(t, func(t *testing.T, m mode) {
		expectNoLeak(t, m, first, all, func(s *server, c *client, n int) {
			outcome := []string{"return", "exit", "throw"}[n%3]
			switch {
			case n%200 == 0:
				disconnectEarly(s, formatRequest("GET", "/stream", ""), 1)
			case n%200 == 1:
				disconnectEarly(s, formatRequest("POST", "/form", strings.Repeat("x", 100<<10))[:90<<10], 0)
			case n%100 == 2:
				postWithOutcome(c, n, "/form", strings.Repeat("x", 100<<10), outcome)
			case n%8 == 3:
				postWithOutcome(c, n, "/upload", "content", outcome)
			case n%8 == 4:
				postWithOutcome(c, n, "/session", "", outcome, "Cookie: PHPSESSID=regular")
			case n%8 == 5:
				postWithOutcome(c, n, "/session", "", outcome)
			default:
				postWithOutcome(c, n, "/form", "value", outcome)
			}
		})
	})
}

// disconnectEarly sends text on a new connection, reads bytes of the response, and closes the connection.
func disconnectEarly(s *server, text string, bytes int) {
	c, err := tryDial(s.t, s.address)
	requireNoError(s.t, err)
	defer c.Close()
	c.send(text)
	_, err = c.reader.Peek(bytes)
	requireNoError(s.t, err)
}

func TestThousandsOfLargePostsAndUploadsLeakNothing(t *testing.T) {
	content := strings.Repeat("x", 200<<10)
	runInBothModes(t, func(t *testing.T, m mode) {
		expectNoLeak(t, m, 500, 2000, func(_ *server, c *client, n int) {
			postWithOutcome(c, n, []string{"/form", "/upload"}[n%2], content, []string{"return", "exit", "fatal", "throw", "return"}[n%5])
		})
	})
}
