package main

import (
	"encoding/json"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The status server's channel is a stream. The master sends supervisor.user's credentials, and then one statusReport for
// each byte that it receives, all as JSON.
const (
	statusServerName                  = "rapira-status" // its argv[0]
	statusChannelFD, statusListenerFD = 3, 4
	statusServerRestartDelay          = time.Second
)

// superviseStatusServer keeps a status server running on listener. It does not return.
func superviseStatusServer(listener int, user *credentials, events *eventQueue) {
	for {
		err := serveStatusChannel(listener, user, events)
		logs.master.Error("the server of http.status_listen is down", "error", err, "retry_in", statusServerRestartDelay)
		time.Sleep(statusServerRestartDelay)
	}
}

// serveStatusChannel starts a status server, and responds to its queries until it exits.
func serveStatusChannel(listener int, user *credentials, events *eventQueue) error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	channel := os.NewFile(uintptr(pair[0]), "channel")
	defer channel.Close()
	files := []uintptr{0, 1, 2, statusChannelFD: uintptr(pair[1]), statusListenerFD: uintptr(listener)}
	_, err = syscall.ForkExec(selfExecutable, []string{statusServerName}, &syscall.ProcAttr{Env: os.Environ(), Files: files})
	unix.Close(pair[1])
	if err != nil {
		return err
	}
	encoder := json.NewEncoder(channel)
	encoder.Encode(user)
	for {
		if _, err := channel.Read(make([]byte, 1)); err != nil {
			return err
		}
		request := controlRequest{command: "status", reply: make(chan controlReply, 1)}
		events.pushEvent(request)
		encoder.Encode((<-request.reply).Report)
	}
}
