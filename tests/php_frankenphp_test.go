package tests

import (
	"fmt"
	"strings"
	"testing"
)

// buildFrankenPHPScript returns a front controller that uses what the worker loops of Symfony Runtime and Laravel Octane
// rely on. It runs boot once, and body for each request, and ends after runLength requests.
func buildFrankenPHPScript(boot, body string, runLength int) string {
	return prelude + fmt.Sprintf(`
		if (!($_SERVER['FRANKENPHP_WORKER'] ?? false) || !function_exists('frankenphp_handle_request')) {
			exit('not a worker');
		}
		%s
		$handler = static function (): void {
			%s
		};
		for ($served = 0; $served < %d && @frankenphp_handle_request($handler); $served++);
		exit(0);`, boot, body, runLength)
}

func newFrankenPHPOptions(script, config string) serverOptions {
	return serverOptions{
		files: map[string]string{"public/index.php": script}, config: config, args: []string{"public/index.php", "--root", "public"},
	}
}

func TestFrankenPHPInterfaceAtBootAndInRequests(t *testing.T) {
	t.Parallel()
	script := buildFrankenPHPScript(`
		$_SERVER['APP_BASE_PATH'] = dirname(__DIR__);
		fwrite(STDERR, "to stderr\n");
		fwrite(STDOUT, "to stdout\n");
		write_marker('boot', json_encode([$_SERVER['FRANKENPHP_WORKER'], $_SERVER['SCRIPT_FILENAME'] === __FILE__, getcwd() === __DIR__,
			defined('STDIN'), isset($_SERVER['argv']), isset($_SERVER['REQUEST_METHOD'])]));`, `
		fwrite(STDERR, "from a request\n");
		echo json_encode([$_SERVER['FRANKENPHP_WORKER'], $_SERVER['APP_BASE_PATH'] === dirname(__DIR__), getcwd() === __DIR__,
			$_SERVER['REQUEST_URI'], exec('echo $FRANKENPHP_WORKER')], JSON_UNESCAPED_SLASHES);`, 2)
	s := startServer(t, newFrankenPHPOptions(script, "pool.processes = 1"))
	expectEqual(t, "the boot's state", s.waitForMarker("boot"), `["1",true,true,false,false,false]`)
	for range 5 {
		expectEqual(t, "the request's state", s.get("/a?b").body, `["1",true,true,"/a?b",""]`)
	}
	s.waitForLog("to stderr\n", 3)
	s.waitForLog("from a request\n", 5)
	waitUntil(t, "the output on stdout", func() bool { return s.stdout.String() == strings.Repeat("to stdout\n", 3) })
	s.expectNoErrorRecords()
	s.expectCleanStop()
}

func TestFrankenPHPInterfaceIsAbsentInOtherModes(t *testing.T) {
	t.Parallel()
	const probe = `echo json_encode([isset($_SERVER['FRANKENPHP_WORKER']), function_exists('frankenphp_handle_request')]);`
	expectEqual(t, "classic mode", startServer(t, classic.newAppOptions(probe, serverOptions{})).get("/").body, "[false,false]")
	expectEqual(t, "rapira run", runPHP(t, probe).stdout, "[false,false]")
}

func TestSilencedHandleRequestDoesNotSilenceHandler(t *testing.T) {
	t.Parallel()
	script := buildFrankenPHPScript(`error_reporting(E_ALL & ~E_DEPRECATED);`, `echo json_encode(error_reporting() === (E_ALL & ~E_DEPRECATED));`, 10)
	s := startServer(t, newFrankenPHPOptions(script, "pool.processes = 1"))
	for range 3 {
		expectEqual(t, "the handler has the boot's error_reporting", s.get("/").body, "true")
	}
}

func TestScriptEndingAfterRequestsBootsAgainInSameProcess(t *testing.T) {
	t.Parallel()
	script := buildFrankenPHPScript(`register_shutdown_function(static fn () => print('shutdown'));`, `
		static $count = 0;
		header('X-Pid: '.getmypid());
		echo ++$count;`, 3)
	s := startServer(t, newFrankenPHPOptions(script, "pool.processes = 1"))
	c, pid := s.dial(), fmt.Sprint(s.waitForIdlePool(1)[0])
	for i := range 36 { // with backoff, the last boot would be delayed by minutes
		r := c.get("/")
		expectEqual(t, "the PID and the request's index in its run", r.Header.Get("X-Pid")+" "+r.body, fmt.Sprint(pid, " ", i%3+1))
	}
	s.waitForLog("INFO php: shutdown\n", 12)
	s.waitForLog(`reason="script ended" handled=3`, 12)
	status := s.getStatus()
	expectEqual(t, "crashes and recycles", status.Crashes+status.Recycles, 0)
}

// A boot blocks while the file "hang" exists, so a worker that reaches the end of its run stays out of the pool.
func TestScriptsUnderEqualLoadDoNotEndTogether(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct{ runLength, warmupRuns int }{
		"the first run of Symfony Runtime": {500, 0},
		"a run of a learned length":        {20, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			script := buildFrankenPHPScript(testAppBoot, testAppScript, test.runLength)
			s := startServer(t, newFrankenPHPOptions(script, "pool.processes = 2"))
			clients := s.dialMany(2)
			// Each round gives both workers one request. Without an early restart, both runs would end in the last round.
			roundCount := (test.warmupRuns + 1) * test.runLength
			for i := range roundCount {
				round := fmt.Sprint("round", i)
				s.blockWorkers(clients, round)
				if i == roundCount-1 {
					s.releaseBarrier("hang")
				}
				s.unblockWorkers(clients, round)
			}
			s.waitForMarker("hanging")
			expectEqual(t, "the status while one script boots", s.get("/").StatusCode, 200)
			expectEqual(t, "crashes", s.getStatus().Crashes, 0)
		})
	}
}

// An early restart leaves two workers half a run apart. A further one would coincide with the peer's own end.
func TestStaggeredScriptsAreNotEndedEarlyAgain(t *testing.T) {
	t.Parallel()
	const runLength = 20
	s := startServer(t, newFrankenPHPOptions(buildFrankenPHPScript(testAppBoot, testAppScript, runLength), "pool.processes = 2"))
	clients := s.dialMany(2)
	for i := range 6 * runLength {
		round := fmt.Sprint("round", i)
		s.blockWorkers(clients, round)
		s.unblockWorkers(clients, round)
	}
	s.expectCleanStop()
	earlyEndCount := len(s.findRecords("script ended")) - len(s.findRecords(fmt.Sprint(`"script ended" handled=`, runLength)))
	expectEqual(t, "runs that were ended early", earlyEndCount, 1)
}

func TestScriptRestartsLeakNothing(t *testing.T) {
	t.Parallel()
	script := buildFrankenPHPScript(`putenv('BOOT=1'); $_SERVER['BOOT'] = 1;`, `putenv('REQUEST=1'); echo memory_get_usage();`, 1)
	options := newFrankenPHPOptions(script, "pool.processes = 1")
	options.env = []string{"RAPIRA_LOG=warn"}
	s := startServer(t, options)
	c, pid := s.dial(), s.waitForIdlePool(1)[0]
	measureAfter := func(restartCount int) (phpBytes string, descriptorCount int) {
		for range restartCount {
			phpBytes = c.get("/").body
		}
		waitUntil(t, "the script to boot", func() bool { return s.getStatus().Idle == 1 })
		return phpBytes, len(listOpenDescriptors(pid))
	}
	firstBytes, firstDescriptorCount := measureAfter(10)
	lastBytes, lastDescriptorCount := measureAfter(500)
	expectEqual(t, "PHP's memory usage", lastBytes, firstBytes)
	expectEqual(t, "open descriptors", lastDescriptorCount, firstDescriptorCount)
}
