package tests

import (
	"io"
	"net"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestResponseHasContentLengthUnlessFlushedOrLarge(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		c := startEvalServer(t, m).dial()
		const chunked = -1
		for code, expected := range map[string]struct{ declared, size int }{
			``:                                       {0, 0},
			`echo 'x', 'x';`:                         {2, 2},
			`echo str_repeat('x', 1 << 20);`:         {1 << 20, 1 << 20},
			`echo str_repeat('x', 1 << 20), 'x';`:    {chunked, 1<<20 + 1},
			`flush();`:                               {chunked, 0},
			`echo 'x'; flush(); flush(); echo 'x';`:  {chunked, 2},
			`header('Content-Length: 9'); echo 'x';`: {1, 1},
			`header('Content-Length: 2'); echo 'x'; flush(); echo 'x';`:         {2, 2},
			`header('Content-Length: 2000000'); echo str_repeat('x', 2000000);`: {2000000, 2000000},
			`header('Transfer-Encoding: chunked'); echo 'x';`:                   {1, 1},
			`echo 'x'; fastcgi_finish_request(); echo 'x';`:                     {1, 1},
		} {
			r := c.get(buildEvalURL(code))
			expectEqual(t, code+": Content-Length", int(r.ContentLength), expected.declared)
			expectEqual(t, code+": body", r.body, strings.Repeat("x", expected.size))
			expectEqual(t, code+": Date headers", len(r.Header["Date"]), 1)
		}
		c.expectConnReusable()
	})
}

func TestSmallResponseIsOnePacket(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		c := startEvalServer(t, m).dial()
		c.get(buildEvalURL(`for ($n = 0; $n < 1000; $n++) { echo 'piece'; }`))
		socket, err := c.Conn.(*net.TCPConn).SyscallConn()
		requireNoError(t, err)
		var info *unix.TCPInfo
		socket.Control(func(fd uintptr) { info, err = unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO) })
		requireNoError(t, err)
		expectEqual(t, "packets with data", info.Data_segs_in, 1)
	})
}

func TestStreamWithWrongContentLengthClosesConnection(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startEvalServer(t, m)
		for rest, expected := range map[string]string{"b": "ab", "bcde": "abc"} {
			c := s.dial()
			c.send(formatRequest("GET", buildEvalURL(`header('Content-Length: 3'); echo 'a'; flush(); echo '`+rest+`';`), ""))
			expectEqual(t, "Content-Length", c.readHeaders().ContentLength, 3)
			sent, err := io.ReadAll(c.reader)
			requireNoError(t, err)
			expectEqual(t, "bytes up to the close", string(sent), expected)
		}
		s.waitForLog("does not match the script's Content-Length", 2)
	})
}

func TestStreamToHTTP10ClientIsCloseDelimited(t *testing.T) {
	t.Parallel()
	c := startEvalServer(t, worker).dial()
	c.send("GET " + buildEvalURL(`echo 'a'; flush(); echo 'b';`) + " HTTP/1.0\r\nConnection: keep-alive\r\n\r\n")
	r := c.read("GET")
	expectEqual(t, "body", r.body, "ab")
	expectEqual(t, "transfer codings", len(r.TransferEncoding), 0)
}

func TestServerSentEventsArriveIndividually(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startEvalServer(t, m)
		c := s.dial()
		c.send(formatRequest("GET", buildEvalURL(`
			header('Content-Type: text/event-stream');
			flush();
			foreach (['a', 'b', 'c'] as $event) {
				wait_for_barrier($event);
				echo "data: $event\n\n";
				flush();
			}`), ""))
		r := c.readHeaders()
		for _, name := range []string{"a", "b", "c"} {
			s.releaseBarrier(name)
			event := make([]byte, len("data: a\n\n"))
			_, err := io.ReadFull(r.Body, event)
			requireNoError(t, err)
			expectEqual(t, "event", string(event), "data: "+name+"\n\n")
		}
		requireNoError(t, r.Body.Close())
		c.expectConnReusable()
	})
}

func TestHEAD204And304HaveNoBody(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		c := startEvalServer(t, m).dial()
		for _, output := range []string{`echo 'a';`, `echo 'a'; flush(); echo 'b';`, `header('Content-Length: 1'); echo 'a';`, `echo str_repeat('a', 2 << 20);`} {
			for status, method := range map[string]string{"200": "HEAD", "204": "GET", "304": "GET"} {
				r := c.do(method, buildEvalURL("http_response_code("+status+");"+output), "")
				expectContains(t, "status", r.Status, status)
				if status == "204" && r.Header["Content-Length"] != nil || r.TransferEncoding != nil {
					t.Errorf("%s %s frames a body: %v", status, output, r.Header)
				}
				c.expectConnReusable()
			}
		}
		expectEqual(t, "the script's length for HEAD", c.do("HEAD", buildEvalURL(`header('Content-Length: 7');`), "").ContentLength, 7)
		c.do("HEAD", buildEvalURL(`while (true) { echo 'endless'; flush(); }`), "")
		c.expectConnReusable()
	})
}

func TestScriptSetsAnyStatusFrom200To599(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		c := startEvalServer(t, m).dial()
		for code, expected := range map[string]string{
			`http_response_code(404);`:         "404 Not Found",
			`header('Status: 201');`:           "201 Created",
			`header('status: 599 Odd one');`:   "599 Odd one",
			`header('HTTP/1.0 403 Keep out');`: "403 Keep out",
			`http_response_code(101);`:         "500 Internal Server Error",
			`http_response_code(600);`:         "500 Internal Server Error",
			`header('Status: 199 Low');`:       "500 Internal Server Error",
		} {
			r := c.get(buildEvalURL(code))
			expectEqual(t, code, r.Proto+" "+r.Status+r.Header.Get("Status"), "HTTP/1.1 "+expected)
		}
	})
}

func TestHopByHopAndInvalidHeadersAreDropped(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startEvalServer(t, m)
		c := s.dial()
		r := c.get(buildEvalURL(`
			foreach (['Connection: upgrade', 'Keep-Alive: 1', 'Upgrade: h2c', 'TE: a', 'Trailer: b', 'Proxy-Connection: c',
				'Bad Name: 1', "Control: \x01", 'Set-Cookie: a=1', 'Set-Cookie: b=2', 'Date: then', 'Content-Type: a/b'] as $line) {
				header($line, false);
			}
			header("HTTP/1.1 200 OK\nInjected: 1");`))
		var headerBlock strings.Builder
		r.Header.Write(&headerBlock)
		expectEqual(t, "headers", headerBlock.String(), "Content-Length: 0\r\nContent-Type: a/b\r\nDate: then\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2\r\n")
		s.waitForLog("WARN http: dropped a response header", 2)

		large := c.get(buildEvalURL(`header('Large: '.str_repeat('x', 300000)); echo 'a';`))
		expectEqual(t, "length of a large header", len(large.Header.Get("Large")), 300000)
		expectEqual(t, "Connection: close", c.get(buildEvalURL(`header('Connection: close');`)).Close, true)
		c.expectClosed()
	})
}

func TestClientDisconnectIsDetectedAtNextWrite(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		for ignore, expected := range map[string]string{"false": "stopped 1", "true": "went on 1"} {
			s := startEvalServer(t, m)
			c := s.dial()
			c.send(formatRequest("GET", buildEvalURL(`
				ignore_user_abort(`+ignore+`);
				register_shutdown_function(static fn () => write_marker('end', ($_GET['end'] ?? 'stopped').' '.connection_aborted()));
				flush();
				wait_for_barrier('left');
				echo 'a';
				flush();
				$_GET['end'] = 'went on';`), ""))
			c.readHeaders()
			c.Close()
			s.releaseBarrier("left")
			expectEqual(t, "with ignore_user_abort "+ignore, s.waitForMarker("end"), expected)
		}
	})
}

func TestRepeatedMidStreamDisconnectsEachFreeWorker(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startEvalServer(t, m)
		streams := []string{`while (true) { echo 'a'; flush(); usleep(1000); }`, `while (true) { echo str_repeat('a', 50000); }`}
		for n := range 100 {
			c := s.dial()
			c.send(formatRequest("GET", buildEvalURL(streams[n%2]), ""))
			c.readHeaders()
			c.Close()
		}
		s.dial().expectConnReusable()
		st := s.getStatus()
		expectEqual(t, "crashes and recycles", st.Crashes+st.Recycles, 0)
		s.waitForSpoolFiles(0)
	})
}
