package tests

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

const statusListenConfig = "http.status_listen = '127.0.0.1:0'\n"

func (s *server) dialStatusListener() *client {
	s.t.Helper()
	c, err := tryDial(s.t, strings.TrimPrefix(s.getStatus().StatusListen, "http://"))
	requireNoError(s.t, err)
	return c
}

func TestStatusListenerRespondsWhileEveryWorkerIsStuck(t *testing.T) {
	t.Parallel()
	installPackages(t, "prometheus")
	s := startServer(t, classic.newTestAppOptions(statusListenConfig+"pool.processes = 2"))
	for _, name := range []string{"first", "second"} {
		_, pid := s.blockWorker(name)
		suspendProcess(t, pid)
	}
	s.dialStatusListener().send("GET /heal") // a stalled client
	expectEqual(t, "/healthz", s.dialStatusListener().get("/healthz").StatusCode, 200)
	metrics := s.dialStatusListener().get("/metrics")
	expectContains(t, "/metrics", metrics.body, `rapira_workers{state="busy"} 2`)
	expectContains(t, "Content-Type", metrics.Header.Get("Content-Type"), "text/plain; version=0.0.4")
	promtool := exec.Command("promtool", "check", "metrics")
	promtool.Stdin = strings.NewReader(metrics.body)
	if out := runCommand(t, promtool); out.exitCode != 0 {
		t.Errorf("promtool check metrics: %+v", out)
	}
}

func TestStatusListenerRejectsOtherRequests(t *testing.T) {
	t.Parallel()
	s := startServer(t, classic.newAppOptions(`echo 'application';`, serverOptions{config: statusListenConfig}))
	for request, expected := range map[string]int{
		formatRequest("GET", "/", ""):                                404,
		formatRequest("DELETE", "/metrics", ""):                      405,
		formatRequest("GET", "/healthz?probe=1", ""):                 200,
		"GET /healthz HTTP/1.0\r\n\r\n":                              200,
		"\x16\x03\x01":                                               400,
		"GET /healthz HTTP/1.1\r\nX: " + strings.Repeat("x", 65_536): 431,
	} {
		c := s.dialStatusListener()
		c.send(request)
		expectEqual(t, fmt.Sprintf("the status for %.30q", request), c.read("GET").StatusCode, expected)
	}
	c := s.dialStatusListener()
	expectEqual(t, "HEAD", c.do("HEAD", "/metrics", "").StatusCode, 200)
	c.expectClosed()
	expectEqual(t, "/metrics on http.listen", s.get("/metrics").body, "application")
}

func TestStatusServerIsUnprivilegedAndEndsWithMaster(t *testing.T) {
	t.Parallel()
	s := startServer(t, withNonRootUser(classic.newAppOptions(``, serverOptions{config: statusListenConfig})))
	expectEqual(t, "/healthz", s.dialStatusListener().get("/healthz").StatusCode, 200)
	pid := s.listGroupProcesses("rapira-status")[0].pid
	for _, key := range []string{"Uid", "Gid", "Groups"} {
		expectEqual(t, key, readProcValue(t, fmt.Sprintf("/proc/%d/status", pid), key),
			readProcValue(t, fmt.Sprintf("/proc/%d/status", s.waitForIdlePool(1)[0]), key))
	}
	requireNoError(t, syscall.Kill(pid, syscall.SIGKILL))
	s.waitForLog("http.status_listen is down", 1)
	expectEqual(t, "/healthz of the replacement", s.dialStatusListener().get("/healthz").StatusCode, 200)
	s.signal(syscall.SIGKILL)
	s.waitForEmptyGroup()
}

func TestHealthzFailsWhileServerIsStopping(t *testing.T) {
	t.Parallel()
	s := startServer(t, classic.newTestAppOptions("http.status_listen = 'unix:status.sock'\npool.processes = 1"))
	expectEqual(t, "/healthz", s.dialStatusListener().get("/healthz").StatusCode, 200)
	s.blockWorker("request")
	requireNoError(t, syscall.Kill(-s.pid(), syscall.SIGQUIT)) // to the process group
	s.waitForLog("stopping", 1)
	expectEqual(t, "/healthz", s.dialStatusListener().get("/healthz").StatusCode, 503)
	s.releaseBarrier("go")
	expectEqual(t, "exit status", s.wait(), 0)
	_, err := os.Lstat(s.path("status.sock"))
	expectEqual(t, "the socket is removed", os.IsNotExist(err), true)
}

func TestResponseMetricsSurviveWorkerExits(t *testing.T) {
	t.Parallel()
	s := startServer(t, classic.newAppOptions(`usleep((int) ($_GET['sleep'] ?? 0)); http_response_code((int) $_GET['status']);`,
		serverOptions{config: statusListenConfig + "pool.max_requests = 2"}))
	for _, query := range []string{"200", "204&sleep=300000", "302", "404", "404", "404", "503"} {
		s.get("/?status=" + query)
	}
	s.waitForStatus("seven responses", func(st statusReport) bool { return st.Handled == 7 && st.Recycles > 0 })
	requireNoError(t, syscall.Kill(s.waitForIdlePool(1)[0], syscall.SIGKILL))
	s.waitForLog("worker crashed", 1)
	metrics := s.dialStatusListener().get("/metrics").body
	for _, pattern := range []string{
		`rapira_responses_total{class="2xx"} 2`, `rapira_responses_total{class="3xx"} 1`,
		`rapira_responses_total{class="4xx"} 3`, `rapira_responses_total{class="5xx"} 1`,
		`rapira_request_duration_seconds_bucket{le="0.25"} [0-6]`, `rapira_request_duration_seconds_bucket{le="30"} 7`,
		`rapira_request_duration_seconds_bucket{le="\+Inf"} 7`, `rapira_request_duration_seconds_count 7`,
		`rapira_request_duration_seconds_sum (0\.[3-9]|[1-9]\d?\.)\d*`,
	} {
		expectLineMatches(t, "/metrics", metrics, pattern)
	}
}

func TestStatusShowsDurationOfCurrentRequest(t *testing.T) {
	t.Parallel()
	s := startServer(t, classic.newTestAppOptions("pool.processes = 1"))
	expectEqual(t, "request_seconds of an idle worker", s.getStatus().Workers[0].RequestSeconds, 0)
	s.blockWorker("request")
	st := s.waitForStatus("a request of one second", func(st statusReport) bool { return st.Workers[0].RequestSeconds >= 1 })
	expectEqual(t, "request_seconds is below age_seconds", st.Workers[0].RequestSeconds < st.Workers[0].AgeSeconds, true)
	expectLineMatches(t, "the table", s.runControlCommand("status").stdout, `.* busy .* GET /\S* \([1-9][.\d]*s\)`)
}

func TestAccessLogHasHostRefererAndUserAgent(t *testing.T) {
	t.Parallel()
	s := startServer(t, classic.newAppOptions(``, serverOptions{env: []string{"RAPIRA_LOG=access=debug"}}))
	c := s.dial()
	c.send("GET /with HTTP/1.1\r\nHost: shop.example\r\nReferer: https://example.org/a\r\nUser-Agent: x\" status=1\xff\r\n\r\n")
	c.read("GET")
	expectContains(t, "the record", s.waitForRecord("uri=/with "), ` host=shop.example referer=https://example.org/a user_agent="x\" status=1\xff"`)
	c.send("GET /without HTTP/1.0\r\n\r\n")
	expectContains(t, "the record", s.waitForRecord("uri=/without "), ` host="" referer="" user_agent=""`)
}

func TestRestartKeepsOrRebindsStatusListener(t *testing.T) {
	t.Parallel()
	s := startServer(t, classic.newAppOptions(``, serverOptions{config: statusListenConfig}))
	firstURL := s.getStatus().StatusListen
	s.mustRestart()
	expectEqual(t, "status_listen", s.getStatus().StatusListen, firstURL)
	expectEqual(t, "/healthz", s.dialStatusListener().get("/healthz").StatusCode, 200)

	s.setConfig("http.status_listen", "'unix:status.sock'")
	s.mustRestart()
	expectEqual(t, "status_listen", s.getStatus().StatusListen, "unix:"+s.path("status.sock"))
	expectEqual(t, "/healthz", s.dialStatusListener().get("/healthz").StatusCode, 200)
	waitUntil(t, "one status server", func() bool { return len(s.listGroupProcesses("rapira-status")) == 1 })
	s.expectNoErrorRecords()

	s.setConfig("http.status_listen", fmt.Sprintf("%q", s.address))
	expectContains(t, "stderr", s.runControlCommand("restart").stderr, "address already in use")
	expectEqual(t, "/healthz", s.dialStatusListener().get("/healthz").StatusCode, 200)
}

func TestHealthzProbeSurvivesRestart(t *testing.T) {
	t.Parallel()
	s := startServer(t, classic.newAppOptions(``, serverOptions{config: statusListenConfig}))
	probe := s.dialStatusListener()
	s.dialStatusListener().get("/healthz") // connections are accepted in order, so probe has been accepted
	s.mustRestart()
	expectEqual(t, "/healthz", probe.get("/healthz").StatusCode, 200)
}

func TestStatusListenerAcceptsAgainAfterConnectionLimit(t *testing.T) {
	t.Parallel()
	s := startServer(t, classic.newAppOptions(``, serverOptions{config: statusListenConfig}))
	address := strings.TrimPrefix(s.getStatus().StatusListen, "http://")
	for range 256 { // idle until the server's timeout closes them
		_, err := tryDial(t, address)
		requireNoError(t, err)
	}
	expectEqual(t, "/healthz", s.dialStatusListener().get("/healthz").StatusCode, 200)
}

func TestStatusOmitsUnknownRequestDurationAfterRestart(t *testing.T) {
	t.Parallel()
	s := startServer(t, classic.newTestAppOptions("pool.processes = 1"))
	s.blockWorker("request")
	s.mustRestart()
	expectLineMatches(t, "the table", s.runControlCommand("status").stdout, `.* draining .* GET /\S*`)
	s.releaseBarrier("go")
}
