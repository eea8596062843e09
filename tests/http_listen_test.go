package tests

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestEachListenerServesAndReportsItsSocketAddresses(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startEchoServer(t, m, `http.listen = ["127.0.0.1:0", "127.0.0.2:0", "unix:http.sock"]`)
		listeners := s.getStatus().Listen
		expectEqual(t, "listeners", len(listeners), 3)
		for _, url := range listeners[:2] {
			s.address = strings.TrimPrefix(url, "http://")
			s.expectSocketAddresses()
		}
		s.address = listeners[2]
		expectVariables(t, s.get("/", forwardedHeaders...), "REMOTE_ADDR=127.0.0.1", "SERVER_PORT=80", "HTTPS")
	})
}

func (s *server) expectSocketAddresses() {
	s.t.Helper()
	c := s.dial()
	seen := decodeEchoResponse(s.t, c.get("/"))
	expectEqual(s.t, "the remote address", net.JoinHostPort(seen["REMOTE_ADDR"], seen["REMOTE_PORT"]), c.LocalAddr().String())
	expectEqual(s.t, "the local address", net.JoinHostPort(seen["SERVER_ADDR"], seen["SERVER_PORT"]), s.address)
}

func TestIPv6IsServedAndBarePortBindsBothFamilies(t *testing.T) {
	t.Parallel()
	probe, err := net.Listen("tcp6", "[::1]:0")
	if err != nil {
		t.Skip("this machine has no IPv6")
	}
	probe.Close()
	startEchoServer(t, worker, `http.listen = "[::1]:0"`).expectSocketAddresses()

	s := startEchoServer(t, worker, `http.listen = ":0"`)
	for _, host := range []string{"127.0.0.1", "::1"} {
		s.address = net.JoinHostPort(host, parsePort(s.address))
		s.expectSocketAddresses()
	}
}

func TestUnixListenerReplacesOnlyStaleSocket(t *testing.T) {
	t.Parallel()
	path := filepath.Join(createTempDirectory(t, nil), "http.sock")
	options := worker.newAppOptions(`echo 'ran';`, serverOptions{config: "http.listen = 'unix:" + path + "'"})
	expectRejected := func(cause string) {
		rejected := launchServer(t, options)
		expectEqual(t, "exit status", rejected.wait(), 1)
		expectContains(t, "stderr", rejected.log(), cause)
	}

	writeFile(t, path, "someone's file")
	expectRejected("not a socket")
	requireNoError(t, os.Remove(path))
	stale, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	requireNoError(t, err)
	requireNoError(t, syscall.Bind(stale, &syscall.SockaddrUnix{Name: path}))
	syscall.Close(stale)

	s := startServer(t, options)
	info, err := os.Stat(path)
	requireNoError(t, err)
	expectEqual(t, "mode", info.Mode().Perm(), 0o666)
	expectRejected("in use")
	expectEqual(t, "body", s.get("/").body, "ran")
	s.signal(syscall.SIGTERM)
	s.wait()
	_, err = os.Stat(path)
	expectEqual(t, "the socket is removed", os.IsNotExist(err), true)
}
