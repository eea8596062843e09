package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxStatusConns    = 256
	statusConnTimeout = 5 * time.Second
)

// runStatusServer is the main function of the process that serves http.status_listen, so that the master never reads
// from a client. After its channel's EOF it responds to the connections that it has accepted, and exits.
func runStatusServer() error {
	signal.Ignore(syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2) // sent to the process group
	os.WriteFile("/proc/self/comm", []byte(statusServerName), 0)
	channel := os.NewFile(statusChannelFD, "channel")
	decoder := json.NewDecoder(channel)
	var user *credentials
	if decoder.Decode(&user) != nil {
		return nil
	}
	if err := dropPrivileges(user); err != nil {
		return fmt.Errorf("switch the status server to supervisor.user: %w", err)
	}
	var handlers sync.WaitGroup
	defer handlers.Wait()
	defer unix.Close(statusListenerFD)
	var connCount atomic.Int64
	for waitForStatusConn(&connCount) {
		// The query precedes accept, so a connection that a restart leaves without a report stays queued for the next server.
		var report *statusReport
		channel.Write([]byte{0})
		if decoder.Decode(&report) != nil {
			break
		}
		fd, _, err := unix.Accept4(statusListenerFD, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
		if err != nil {
			time.Sleep(controlAcceptRetryDelay)
			continue
		}
		connCount.Add(1)
		handlers.Go(func() {
			serveStatusConn(os.NewFile(uintptr(fd), "conn"), report)
			connCount.Add(-1)
		})
	}
	return nil
}

func dropPrivileges(user *credentials) error {
	if user == nil {
		return nil
	}
	return cmp.Or(syscall.Setgroups(user.Groups), syscall.Setgid(user.GID), syscall.Setuid(user.UID))
}

// waitForStatusConn waits until a connection is queued and connCount is below maxStatusConns. It returns false at the channel's EOF.
func waitForStatusConn(connCount *atomic.Int64) bool {
	for {
		fds, timeout := []unix.PollFd{{Fd: statusChannelFD}}, int(controlAcceptRetryDelay.Milliseconds()) // only POLLHUP
		if connCount.Load() < maxStatusConns {
			fds, timeout = appendPollFDs(fds, statusListenerFD), -1
		}
		if readyCount, _ := unix.Poll(fds, timeout); readyCount > 0 {
			return fds[0].Revents == 0
		}
	}
}

// serveStatusConn responds to one request, and closes conn.
func serveStatusConn(conn *os.File, report *statusReport) {
	defer conn.Close()
	conn.SetDeadline(time.Now().Add(statusConnTimeout))
	var req request
	status := 0
	for status == 0 && req.State < stateBody {
		req.buf = slices.Grow(req.buf, 1024)
		n, err := conn.Read(req.buf[len(req.buf):cap(req.buf)])
		if err != nil {
			return
		}
		req.buf = req.buf[:len(req.buf)+n]
		status = req.parseHeaders(&config{}) // MaxBodyBytes is 0
	}
	var body bytes.Buffer
	if status == 0 {
		status = handleStatusRequest(&req, report, &body)
	}
	if body.Len() == 0 {
		fmt.Fprintln(&body, status, reasonPhrases[status])
	}
	out := new(dateCache).appendDate(appendStatusLine(nil, status, ""), readMonotonicClock())
	out = append(out, "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\nAllow: GET, HEAD\r\nConnection: close\r\n"...)
	out = append(appendContentLength(out, int64(body.Len())), "\r\n"...)
	if req.method != "HEAD" {
		out = append(out, body.Bytes()...)
	}
	conn.Write(out)
}

// handleStatusRequest returns the status of the response. It leaves body empty if the status text is sufficient.
func handleStatusRequest(req *request, report *statusReport, body *bytes.Buffer) int {
	switch path, _ := req.splitTarget(); {
	case path != "/healthz" && path != "/metrics":
		return statusNotFound
	case req.method != "GET" && req.method != "HEAD":
		return statusMethodNotAllowed
	case path == "/metrics":
		report.writeMetrics(body)
	case !report.CanServe:
		return statusServiceUnavailable
	}
	return statusOK
}
