package tests

import (
	"io"
	"strings"
	"syscall"
	"testing"
)

func TestScriptSignalHandlersDoNotDisableIsolation(t *testing.T) {
	t.Parallel()
	skipWithoutPcntl(t)
	for name, handler := range map[string]string{"handler": "static fn () => null", "ignored": "SIG_IGN", "default": "SIG_DFL"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startServer(t, worker.newAppOptionsWithBoot(
				testAppBoot+"pcntl_async_signals(true); pcntl_signal(SIGTERM, "+handler+"); pcntl_signal(SIGQUIT, "+handler+");",
				testAppScript, serverOptions{config: "pool.request_terminate_timeout_secs = 5\nhttp.write_timeout_secs = 600"}))
			old, download := s.dial().getServingPID("/"), s.beginDownload()
			s.mustReload()
			s.expectGracefulExit(old, "reload")
			hung, _ := s.blockWorker("held")
			expectEqual(t, "the status of the hung request", hung.read("GET").StatusCode, 504)
			download.finishDownload()
		})
	}
}

func TestShutdownTimeoutLogsEveryLostRequest(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions("pool.processes = 2\nhttp.write_timeout_secs = 600\n"+shortControlTimeoutConfig))
	download, upload, blockers, waiting := s.dial(), s.dial(), s.dialMany(2), s.dialMany(3)
	download.send("GET /download?megabytes=24 HTTP/1.0\r\n\r\n")
	_, err := download.reader.Peek(1)
	requireNoError(t, err)
	upload.send(formatRequest("POST", "/upload", "", "Content-Length: 10", "Expect: 100-continue"))
	upload.read("POST")
	s.blockWorkers(blockers, "busy")
	for _, c := range waiting {
		c.send(formatRequest("GET", "/waiting", ""))
	}
	s.waitForStatus("3 waiting requests", func(st statusReport) bool { return st.AcceptQueue == 3 })
	s.signal(syscall.SIGTERM)
	expectEqual(t, "the exit status", s.wait(), 0)
	for _, c := range append(waiting, upload) {
		expectEqual(t, "the status of a request that did not start", c.read("GET").StatusCode, 503)
	}
	if _, err := io.Copy(io.Discard, download.reader); err == nil {
		t.Error("the truncated HTTP/1.0 response looks complete")
	}
	records := strings.Join(s.findRecords("ERROR"), "\n")
	for part, count := range map[string]int{"path=/download": 1, "path=/upload": 1, "path=/waiting": 3, "request killed": 2} {
		expectEqual(t, "records with "+part, strings.Count(records, part), count)
	}
}

func TestCrashAfterHeadersCountsAsError(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newAppOptionsWithBoot(testAppBoot, `echo 'partial'; flush();`+testAppScript, serverOptions{}))
	c := s.dial()
	c.send(formatRequest("GET", "/?segfault", ""))
	c.expectConnAborted()
	expectEqual(t, "errors", s.waitForStatus("the crash", func(st statusReport) bool { return st.Crashes == 1 }).Errors, 1)
}

func TestUploadSurvivesRestartWithStricterLimits(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions(""))
	c, body := s.dial(), buildNumberedText(2<<20)
	old, request := c.getServingPID("/"), formatRequest("POST", "/", body, "X_Unsafe: 1")
	c.send(request[:1<<20])
	s.waitForSpoolFiles(1)
	s.setConfig("http.unsafe_field_names", "'reject'")
	s.setConfig("http.max_body_size_mb", "1")
	s.mustRestart()
	waitForExit(t, old)
	c.send(request[1<<20:])
	requireNoError(t, c.tryReadEcho(body))
}
