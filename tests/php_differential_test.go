package tests

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// behaviorINI is shared by both servers in the tests of this file.
const behaviorINI = sharedINI + tempSessionINI + "variables_order=EGPCS\noutput_buffering=0\nmemory_limit=32M\n"

// startReferenceAndSubject serves evalApp under nginx with php-fpm, and under rapira. Both define the variable SHOP.
func startReferenceAndSubject(t *testing.T, m mode) (reference, subject *server) {
	t.Helper()
	root := createTempDirectory(t, map[string]string{"app.php": classic.buildScript("", evalApp)})
	const params = `fastcgi_param SHOP a; fastcgi_param QUERY_STRING $query_string; fastcgi_param REQUEST_METHOD $request_method;
		fastcgi_param SERVER_PROTOCOL $server_protocol; fastcgi_buffering off;`
	reference = startNginx(t, fmt.Sprintf(nginxFastCGIConfig, root, startFPM(t, behaviorINI).address, params))
	return reference, startServer(t, m.newAppOptions(evalApp, serverOptions{ini: behaviorINI, config: `http.server_vars.SHOP = "a"`}))
}

// serverHeaderPattern matches the headers whose presence or position each server chooses.
var serverHeaderPattern = regexp.MustCompile(`^(Server|Date|Connection|Content-Length|Transfer-Encoding|Content-[Tt]ype):`)

// captureOrderedResponse returns the status code, the script's headers in the order in which they arrive, and the body.
func captureOrderedResponse(s *server, code string) string {
	s.t.Helper()
	c := s.dial()
	defer c.Close()
	c.send(formatRequest("GET", buildEvalURL(code), ""))
	var headerSection string
	for size := 1; !strings.HasSuffix(headerSection, "\r\n\r\n"); size++ {
		peeked, err := c.reader.Peek(size)
		requireNoError(s.t, err)
		headerSection = string(peeked)
	}
	headers := slices.DeleteFunc(strings.Split(strings.TrimSpace(headerSection), "\r\n")[1:], serverHeaderPattern.MatchString)
	r := c.read("GET")
	return fmt.Sprintf("%d %q %s", r.StatusCode, headers, r.body)
}

// comparedScripts holds sequences of requests, so that a later one shows the state that an earlier one left.
var comparedScripts = map[string][]string{
	"environment: configured variable": {`echo json_encode([$_SERVER['SHOP'], $_ENV['SHOP'], getenv('SHOP'), getenv()['SHOP'], getenv('SHOP', true), exec('echo $SHOP')]);`},
	"environment: putenv": {
		`putenv('A=1'); putenv('B='); echo json_encode([getenv('A'), getenv()['A'], getenv('B'), $_SERVER['A'] ?? null, exec('echo $A')]);`,
		`echo json_encode([getenv('A'), getenv('B'), exec('echo $A')]);`,
	},
	"environment: putenv of a configured variable": {`putenv('SHOP=b'); echo json_encode([getenv('SHOP'), getenv('SHOP', true), exec('echo $SHOP')]);`},
	"settings": {
		`ini_set('precision', '3'); date_default_timezone_set('Asia/Tokyo'); setlocale(LC_ALL, 'C.UTF-8'); chdir('/'); gc_disable(); echo M_PI;`,
		`echo json_encode([(string) M_PI, date('e'), setlocale(LC_COLLATE, '0'), getcwd() === '/', gc_enabled()]);`,
	},

	"signals: dispositions of a subprocess": {`echo exec('grep SigBlk /proc/self/status'), exec('grep SigCgt /proc/$$/status | wc -l');`},
	"signals: terminated subprocess": {
		`$p = proc_open(['sleep', '60'], [], $pipes); proc_terminate($p);
		while (($status = proc_get_status($p))['running']) { usleep(1000); }
		echo json_encode([$status['signaled'], $status['termsig']]);`,
	},
	"signals: subprocess kills itself": {`exec('kill -USR1 $$', $lines, $status); echo $status;`},
	"signals: SIGCHLD during sleep":    {`$p = proc_open(['true'], [], $pipes); echo json_encode(time_nanosleep(0, 200_000_000)), proc_close($p);`},
	"signals: write to a closed pipe":  {`$p = proc_open(['true'], [['pipe', 'r']], $pipes); while (@fwrite($pipes[0], 'a')); echo proc_close($p);`},
	"signals: existence check":         {`echo json_encode([posix_kill(getmypid(), 0), posix_kill(getmypid(), 999)]);`},

	"subprocesses: exit statuses":   {`exec('exit 7', $lines, $a); system('absent-command 2>&-', $b); echo $a, ' ', $b, ' ', pclose(popen('exit 3', 'r'));`},
	"subprocesses: stdin":           {`echo json_encode([shell_exec('cat'), exec('readlink /proc/self/fd/0')]);`},
	"subprocesses: missing program": {`$p = @proc_open(['absent-command'], [], $pipes); echo $p ? proc_close($p) : 'false';`},
	"subprocesses: pipes": {
		`$p = proc_open('tr a-z A-Z; pwd >&2', [['pipe', 'r'], ['pipe', 'w'], ['pipe', 'w']], $pipes, '/usr');
		fwrite($pipes[0], 'abc'); fclose($pipes[0]); echo fgets($pipes[1]), fgets($pipes[2]), proc_close($p);`,
	},
	"subprocesses: umask":       {`umask(0o027); passthru('umask');`, `echo json_encode(exec('umask') === '0027');`},
	"subprocesses: interleaved": {`echo 'a'; passthru('printf b'); echo 'c'; system('echo d');`},

	"order: headers":                    {`header('Z: 1'); setcookie('b', '1'); header('A: 1'); header('Z: 2', false); setcookie('a', '1');`},
	"order: replaced header":            {`header('Z: 1'); header('A: 1'); header('Z: 2');`},
	"order: status, then Location":      {`http_response_code(404); header('Location: /a');`},
	"order: Location, then status":      {`header('Location: /a'); http_response_code(404);`},
	"order: Status, then code":          {`header('Status: 410 Gone'); http_response_code(404);`},
	"order: code, then Status":          {`http_response_code(404); header('Status: 410 Gone');`},
	"order: two status lines":           {`header('HTTP/1.1 404 Not Found'); header('HTTP/1.1 403 Forbidden');`},
	"order: status line, then argument": {`header('HTTP/1.1 404 Not Found'); header('A: 1', true, 403);`},
	"order: header after output":        {`echo 'a'; @header('A: 1'); @header('HTTP/1.1 404 Not Found');`},
	"order: header in a buffer handler": {`ob_start(static function (string $text): string { header('A: 1'); return $text; }); echo 'a'; header('B: 1');`},
	"order: status in shutdown":         {`register_shutdown_function(static fn () => http_response_code(503));`},
	"order: status after a fatal error": {`register_shutdown_function(static fn () => header('A: 1', true, 503)); str_repeat('x', 1 << 30);`},
	"order: fatal error after flush":    {`header('A: 1'); echo 'a'; flush(); throw new Exception();`},
}

func TestScriptBehaviorMatchesNginxWithFPM(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		reference, subject := startReferenceAndSubject(t, m)
		for _, title := range slices.Sorted(maps.Keys(comparedScripts)) {
			for _, code := range comparedScripts[title] {
				expectEqual(t, title, captureOrderedResponse(subject, code), captureOrderedResponse(reference, code))
			}
		}
	})
}

// captureAbort runs setup, and disconnects while the script streams. It returns what the script did afterwards.
func captureAbort(s *server, setup string) string {
	s.t.Helper()
	result := &server{t: s.t, dir: createTempDirectory(s.t, nil)}
	c := s.dial()
	c.send(formatRequest("GET", buildEvalURL(fmt.Sprintf(`
		$steps = new ArrayObject();
		register_shutdown_function(static function () use ($steps): void {
			file_put_contents('%[1]s.new', json_encode([connection_aborted(), connection_status(), (array) $steps]));
			rename('%[1]s.new', '%[1]s');
		});
		%[2]s
		try {
			while (!connection_aborted()) { echo str_repeat('a', 5000); @ob_flush(); flush(); usleep(1000); }
			$steps[] = 'continued';
			echo 'more'; flush();
			$steps[] = 'wrote again';
		} catch (Throwable) {
			$steps[] = 'caught';
		}`, result.path("result"), setup)), ""))
	c.readHeaders()
	c.resetConn()
	return result.waitForMarker("result")
}

func TestClientAbortMatchesNginxWithFPM(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		reference, subject := startReferenceAndSubject(t, m)
		for _, setup := range []string{"", "ignore_user_abort(true);", "", "ob_start();", "ob_start(); ignore_user_abort(true);", "session_start();"} {
			expectEqual(t, "an abort after "+setup, captureAbort(subject, setup), captureAbort(reference, setup))
		}
	})
}
