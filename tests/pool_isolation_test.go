package tests

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
)

// A deathCause is a way to end a worker while it runs a request.
type deathCause struct {
	config, ini, query string
	trigger            func(s *server, pid int)
	status             int
}

var deathCauses = map[string]deathCause{
	"segfault":         {query: "&segfault", status: 500, trigger: func(s *server, _ int) { s.releaseBarrier("go") }},
	"external SIGABRT": {status: 500, trigger: func(_ *server, pid int) { syscall.Kill(pid, syscall.SIGABRT) }},
	"external SIGTERM": {status: 500, trigger: func(_ *server, pid int) { syscall.Kill(pid, syscall.SIGTERM) }},
	"watchdog":         {config: "pool.request_terminate_timeout_secs = 5", status: 504, trigger: func(*server, int) {}},
	"drain timeout":    {config: shortControlTimeoutConfig, status: 504, trigger: func(s *server, _ int) { s.signal(syscall.SIGHUP) }},
	"hard timeout": {
		ini: "max_execution_time=1\nhard_timeout=1", query: "&spin", status: 504,
		trigger: func(s *server, _ int) { s.releaseBarrier("go") },
	},
}

// The pool has one worker, so the worker that dies holds every connection.
func TestDyingWorkerSavesOtherConnections(t *testing.T) {
	const spinInOneCall = `if (isset($_GET['spin'])) { hash_pbkdf2('sha256', 'a', 'b', 2_000_000_000); }`
	file := buildNumberedText(12 << 20)
	runInBothModes(t, func(t *testing.T, m mode) {
		for name, cause := range deathCauses {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				s := startServer(t, m.newAppOptionsWithBoot(testAppBoot, `if (isset($_GET['file'])) { readfile('large.txt'); }`+testAppScript+spinInOneCall,
					serverOptions{config: "http.root = '.'\nhttp.write_timeout_secs = 600\n" + cause.config, ini: cause.ini, files: map[string]string{"large.txt": file}}))
				downloads, uploads, idle := s.dialMany(2), s.dialMany(4), s.dial()
				for i, target := range []string{"/?file", "/large.txt"} {
					downloads[i].send(formatRequest("GET", target, "") + formatRequest("POST", "/", "pipelined"))
					_, err := downloads[i].reader.Peek(1)
					requireNoError(t, err)
				}
				bodies := []string{"in the headers", "complete", file[:40_000], file[:400_000]}
				var remainders []string
				for i, c := range uploads {
					request := formatRequest("POST", "/", bodies[i])
					sentSize := []int{10, len(request), 30_000, 300_000}[i]
					remainders = append(remainders, request[sentSize:])
					if i != 1 {
						c.send(request[:sentSize])
					}
				}
				idle.getServingPID("/")
				victim := s.dial()
				victim.send(formatRequest("GET", "/?hold=held"+cause.query, ""))
				pid := parsePID(t, s.waitForMarker("held"))
				uploads[1].send(formatRequest("POST", "/", bodies[1]))

				cause.trigger(s, pid)
				expectEqual(t, "the status of the running request", victim.read("GET").StatusCode, cause.status)
				waitForExit(t, pid)
				for i, c := range uploads {
					c.send(remainders[i])
					requireNoError(t, c.tryReadEcho(bodies[i]))
				}
				for _, c := range downloads {
					expectEqual(t, "the download is intact", c.read("GET").body == file, true)
					requireNoError(t, c.tryReadEcho("pipelined"))
				}
				idle.getServingPID("/")
				victim.getServingPID("/")
				s.waitForSpoolFiles(0)
			})
		}
	})
}

func TestCrashAfterHeadersAbortsResponse(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newAppOptionsWithBoot(testAppBoot, `echo 'partial'; flush();`+testAppScript, serverOptions{}))
	for _, protocol := range []string{"HTTP/1.1", "HTTP/1.0"} {
		c := s.dial()
		c.send("GET /?segfault " + protocol + "\r\nHost: test\r\n\r\n")
		if r, err := c.tryRead("GET"); err == nil {
			t.Errorf("%s: the truncated body %q looks complete", protocol, r.body)
		}
	}
}

func TestSegfaultsFailNoOtherKeepAliveRequest(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions("pool.processes = 4"))
	load := startLoad(t, s.address, 256, 0)
	for range 5 {
		load.waitForResponses(300)
		expectEqual(t, "the status of the crashing request", s.get("/?segfault").StatusCode, 500)
	}
	load.waitForResponses(300)
	load.stop()
	s.waitForStatus("5 crashes", func(st statusReport) bool { return st.Crashes == 5 })
}

// startKeepAliveProxy starts an nginx that keeps its connections to s open, and retries a GET if one is closed.
func (s *server) startKeepAliveProxy() *server {
	s.t.Helper()
	return startNginx(s.t, `upstream app { server `+s.address+`; keepalive 32; }
		server {
			listen $LISTEN;
			client_max_body_size 8m;
			location / { proxy_pass http://app; proxy_http_version 1.1; proxy_set_header Connection ""; }
		}`)
}

func TestFailingRequestBehindNginxRunsOnce(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptionsWithBoot(testAppBoot, `file_put_contents(getenv('PHPRC').'/runs', $_SERVER['REQUEST_URI']."\n", FILE_APPEND);`+testAppScript,
			serverOptions{config: "pool.processes = 4\npool.request_terminate_timeout_secs = 5"}))
		proxy := s.startKeepAliveProxy()
		clients := proxy.dialMany(4)
		s.blockWorkers(clients, "warm")
		s.unblockWorkers(clients, "warm")
		for target, status := range map[string]int{"/?segfault": 500, "/?hold=hung&barrier=never": 504} {
			expectEqual(t, target, proxy.get(target).StatusCode, status)
			runs, err := os.ReadFile(s.path("runs"))
			requireNoError(t, err)
			expectEqual(t, "executions of "+target, strings.Count(string(runs), target), 1)
		}
	})
}

func TestStaticFileDoesNotWaitForBusyPHP(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptionsWithBoot(testAppBoot, testAppScript,
			serverOptions{config: "pool.processes = 3\nhttp.root = '.'", files: map[string]string{"a.css": "body{}", "large.txt": buildNumberedText(5 << 20)}}))
		s.waitForIdlePool(3)
		kept, blockers, waiting := s.dialMany(6), s.dialMany(3), s.dialMany(20)
		for _, c := range kept {
			c.getServingPID("/")
		}
		s.blockWorkers(blockers, "busy")
		for _, c := range waiting {
			c.send(formatRequest("GET", "/", ""))
		}
		for _, c := range append(kept, s.dialMany(6)...) {
			c.send(formatRequest("GET", "/a.css", "") + formatRequest("GET", "/large.txt", ""))
			expectEqual(t, "the small file", c.read("GET").body, "body{}")
			expectEqual(t, "the size of the large file", len(c.read("GET").body), 5<<20)
		}
		s.waitForStatus("20 waiting requests", func(st statusReport) bool { return st.AcceptQueue == 20 })
		s.unblockWorkers(append(blockers, waiting...), "busy")
	})
}

func TestOnlyWorkerServesStaticFileToItsOwnScript(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(`echo file_get_contents("http://127.0.0.1:$_SERVER[SERVER_PORT]/a.css");`,
			serverOptions{config: "http.root = '.'", files: map[string]string{"a.css": "body{}"}}))
		expectEqual(t, "the file", s.get("/").body, "body{}")
	})
}

// Each request appends its number when it starts. They arrive in groups, while all workers are blocked.
func TestOverloadStartsRequestsInArrivalOrder(t *testing.T) {
	t.Parallel()
	const groupCount, groupSize = 6, 300
	s := startServer(t, worker.newAppOptionsWithBoot(testAppBoot,
		`if (isset($_GET['group'])) { file_put_contents(getenv('PHPRC').'/order', $_GET['group'], FILE_APPEND); }`+testAppScript,
		serverOptions{config: "pool.processes = 4"}))
	s.waitForIdlePool(4)
	clients, blockers := s.dialMany(groupCount*groupSize), s.dialMany(4)
	for _, c := range clients { // one at a time, so that they all stay with one worker
		c.getServingPID("/")
	}
	s.blockWorkers(blockers, "busy")
	for i := range clients {
		if i/groupSize%2 == 1 {
			clients[i] = s.dial()
		}
		clients[i].send(formatRequest("GET", fmt.Sprint("/?work=3&group=", i/groupSize), ""))
		if (i+1)%groupSize == 0 {
			s.waitForStatus("the group to be queued", func(st statusReport) bool { return st.AcceptQueue == i+1 })
		}
	}
	s.unblockWorkers(append(blockers, clients...), "busy")
	order, err := os.ReadFile(s.path("order"))
	requireNoError(t, err)
	expectEqual(t, "started requests", len(order), len(clients))
	lateCount := 0
	for index, group := range order {
		if index/groupSize > int(group-'0')+1 {
			lateCount++
		}
	}
	if lateCount > len(order)/20 { // a worker that the kernel does not schedule delays its own requests
		t.Errorf("%d of %d requests started more than a group late", lateCount, len(order))
	}
}

func TestStopAnswersEveryWaitingRequest(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions("pool.processes = 2"))
	s.waitForIdlePool(2)
	clients, blockers := s.dialMany(600), s.dialMany(2)
	body := buildNumberedText(20_000)
	request := formatRequest("POST", "/", body)
	for _, c := range clients { // the workers read this part, so it must travel with a handoff
		c.getServingPID("/")
		c.send(request[:19_000])
	}
	pids := s.blockWorkers(blockers, "busy")
	for _, c := range clients {
		c.send(request[19_000:])
	}
	s.waitForStatus("600 waiting requests", func(st statusReport) bool { return st.AcceptQueue == 600 })
	for _, pid := range pids {
		suspendProcess(t, pid) // so that new connections stay in the listener's backlog
	}
	for _, c := range s.dialMany(200) {
		c.send(request)
		clients = append(clients, c)
	}
	s.signal(syscall.SIGQUIT)
	s.waitForStatus("the stop", func(st statusReport) bool { return st.State == "stopping" })
	for _, pid := range pids {
		syscall.Kill(pid, syscall.SIGCONT)
	}
	s.unblockWorkers(blockers, "busy")
	for _, c := range clients {
		requireNoError(t, c.tryReadEcho(body))
	}
	expectEqual(t, "the exit status", s.wait(), 0)
}

func TestStalledUploadsUseLittleMemoryAndReleaseIt(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions("http.keepalive_timeout_secs = 600"))
	const uploadCount = 1000
	pid := s.dial().getServingPID("/")
	readKilobytes := func() int { return readProcStat(pid).residentPages * os.Getpagesize() >> 10 }
	before, body := readKilobytes(), buildNumberedText(62_000)
	request := formatRequest("POST", "/", body)
	clients := s.dialMany(uploadCount)
	for _, c := range clients {
		c.send(request[:60_000])
	}
	waitUntil(t, "the uploads to be spooled", func() bool {
		count, size := s.measureSpoolFiles()
		return count >= uploadCount-64 && size > int64(count)*50_000
	})
	if os.Getenv("GORACE") == "" && os.Getenv("ASAN_OPTIONS") == "" { // those builds multiply the heap
		if each := (readKilobytes() - before) / uploadCount; each > 35 {
			t.Errorf("each stalled upload uses %d KiB", each)
		}
		defer waitUntil(t, "the memory to be released", func() bool { return readKilobytes()-before < 10<<10 })
	}
	for _, c := range clients {
		c.send(request[60_000:])
		requireNoError(t, c.tryReadEcho(body))
	}
	s.waitForSpoolFiles(0)
}
