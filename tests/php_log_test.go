package tests

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

// collectPHPRecords sends one request, and returns the records of the log targets php and app without timestamps.
func collectPHPRecords(t *testing.T, m mode, logFormat, body string) []string {
	t.Helper()
	s := startServer(t, m.newAppOptions(`register_shutdown_function(static fn () => Rapira\log('the end'));`+body, serverOptions{
		config: fmt.Sprintf("log.format = %q", logFormat), ini: "error_reporting=E_ALL", env: []string{"RAPIRA_LOG=error,php=trace,app=trace"},
	}))
	expectEqual(t, "the body", s.get("/").body, "")
	s.waitForLog("the end", 1)
	var records []string
	for line := range strings.Lines(strings.ReplaceAll(s.log(), s.dir, "")) {
		separator := " "
		if logFormat == "json" {
			separator = ","
			expectEqual(t, "validity of "+line, json.Valid([]byte(line)), true)
		}
		_, record, _ := strings.Cut(strings.TrimSuffix(line, "\n"), separator)
		records = append(records, record)
	}
	return records[:len(records)-1]
}

func expectRecordPrefixes(t *testing.T, records []string, starts ...string) {
	t.Helper()
	if len(records) != len(starts) {
		t.Fatalf("got the records %q, expected %q", records, starts)
	}
	for i, start := range starts {
		expectEqual(t, "a record", records[i][:min(len(start), len(records[i]))], start)
	}
}

func TestPHPErrorsAreLoggedAtTheirLevels(t *testing.T) {
	const body = `
		trigger_error('d', E_USER_DEPRECATED);
		trigger_error('n', E_USER_NOTICE);
		echo $undefined;
		@trigger_error('silenced', E_USER_WARNING);
		error_log("two\nlines");
		throw new Exception('e');`
	runInBothModes(t, func(t *testing.T, m mode) {
		expectRecordPrefixes(t, collectPHPRecords(t, m, "plain", body),
			`DEBUG php: PHP Deprecated:  d in /app.php`, `INFO php: PHP Notice:  n in`, `WARN php: PHP Warning:  Undefined variable`,
			`ERROR php: two\nlines`, `ERROR php: PHP Fatal error:  Uncaught Exception: e in`)
		expectRecordPrefixes(t, collectPHPRecords(t, m, "json", body),
			`"level":"DEBUG","target":"php","message":"PHP Deprecated:`, `"level":"INFO","target":"php","message":"PHP Notice:`,
			`"level":"WARN","target":"php","message":"PHP Warning:`, `"level":"ERROR","target":"php","message":"two\nlines"}`,
			`"level":"ERROR","target":"php","message":"PHP Fatal error:`)
	})
}

func TestLogWritesAtEachEnumLevel(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		expectRecordPrefixes(t, collectPHPRecords(t, m, "plain", `
			foreach (Rapira\LogLevel::cases() as $level) {
				Rapira\log($level->name, $level);
			}
			Rapira\log('default');
			Rapira\log(context: ['a' => 1], message: 'named');`),
			"ERROR app: Error", "WARN app: Warning", "INFO app: Info", "DEBUG app: Debug", "TRACE app: Trace",
			"INFO app: default", "INFO app: named a=1")
	})
}

func TestLogKeepsAnyMessageAndContextOnOneLine(t *testing.T) {
	const repaired, escaped = "\ufffd", `\ufffd`
	const body = `
		$loop = new stdClass();
		$loop->self = $loop;
		Rapira\log("a\n\e[0m\0\xff", context: ['text' => "x y\n", 'list' => [1.5, null], 'level' => true]);
		Rapira\log('odd', context: ['loop' => $loop, 'file' => tmpfile(), 'error' => new Exception('e')]);
		Rapira\log('list', context: [1, 2]);
		Rapira\log('latin', context: ['form' => ["\xe4" => 1, "\xf6" => 2], 'order' => 7]);
		Rapira\log(str_repeat('m', 1 << 20), context: ['big' => str_repeat('c', 1 << 20)]);
		echo json_last_error() ?: '';`
	runInBothModes(t, func(t *testing.T, m mode) {
		expectRecordPrefixes(t, collectPHPRecords(t, m, "plain", body),
			`INFO app: a\n\x1b[0m\x00\xff text="x y\n" list=[1.5,null] level=true`,
			`INFO app: odd loop="{\"self\":null}" file=null error="Exception: e in /app.php`, `INFO app: list context=[1,2]`,
			`INFO app: latin form="{\"`+repaired+`\":1,\"`+repaired+`\":2}" order=7`, `INFO app: mmm`)
		const info = `"level":"INFO","target":"app","message":`
		expectRecordPrefixes(t, collectPHPRecords(t, m, "json", body),
			info+`"a\n\u001b[0m\u0000`+escaped+`","text":"x y\n","list":[1.5,null],"context.level":true}`,
			info+`"odd","loop":{"self":null},"file":null,"error":"Exception: e`, info+`"list","context":[1,2]}`,
			info+`"latin","form":{"`+escaped+`":1,"`+escaped+`":2},"order":7}`, info+`"mmm`)
	})
}

func TestErrorLogSettingRedirectsPHPErrors(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(`error_log('to the file'); Rapira\log('to the server');`, serverOptions{ini: "error_log=${PHPRC}/errors"}))
		s.get("/")
		expectContains(t, "the file", s.waitForMarker("errors"), "to the file")
		s.waitForLog("to the server", 1)
		expectEqual(t, "the error is in the server's log", strings.Contains(s.log(), "to the file"), false)
	})
}

func TestPHPIniErrorIsOneErrorRecord(t *testing.T) {
	t.Parallel()
	for ini, expected := range map[string]string{
		"precision=(":            "syntax error",
		"extension=missing":      "Unable to load dynamic library 'missing'",
		"zend_extension=missing": "Failed loading Zend extension 'missing'",
	} {
		s := startServer(t, classic.newAppOptions(``, serverOptions{config: `log.format = "json"`, ini: ini, env: []string{"RAPIRA_LOG=error"}}))
		s.waitForLog(expected, 1)
		var record struct{ Level, Target string }
		requireNoError(t, json.Unmarshal([]byte(s.log()), &record))
		expectEqual(t, ini, record.Level+" "+record.Target, "ERROR php")
	}
}

func TestFatalPHPIniErrorLogsOnlyRecordsWithCause(t *testing.T) {
	t.Parallel()
	for ini, expected := range map[string]string{
		"opcache.memory_consumption=16\nopcache.interned_strings_buffer=512": "Insufficient shared memory",
		"log_errors=0\ntrack_errors=1":                                       "PHP did not start; check php.ini",
	} {
		s := launchServer(t, classic.newAppOptions(``, serverOptions{config: `log.format = "json"`, ini: ini}))
		expectEqual(t, "the exit status", s.wait(), 70)
		expectContains(t, "the log", s.log(), expected)
		for line := range strings.Lines(s.log()) {
			expectEqual(t, "validity of "+line, json.Valid([]byte(line)), true)
		}
	}
}
