package main

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// notifyState reports a change of state to the service manager.
func (m *master) notifyState(state serviceState) {
	if m.checkOnly {
		return
	}
	if state != serviceStopping && !m.readyNotified {
		m.readyNotified = true
		m.notifyReady()
	}
	switch state {
	case serviceReady:
		sendSDNotify("READY=1")
	case serviceReloading:
		sendSDNotify(fmt.Sprintf("RELOADING=1\nMONOTONIC_USEC=%d", readMonotonicClock()/1000))
	case serviceStopping:
		sendSDNotify("STOPPING=1")
	}
}

func (m *master) notifyReady() {
	if m.cfg.ReadyFD != 0 { // s6's readiness protocol: write a newline, then close the descriptor
		unix.Write(m.cfg.ReadyFD, []byte("\n"))
		unix.Close(m.cfg.ReadyFD)
	}
	urls := strings.Join(m.listeners.getURLs(), ", ")
	logs.master.Info("ready", "listen", urls, "mode", m.cfg.ExecutionMode, "pool", m.cfg.PoolMode, "processes", m.cfg.Processes)
	if m.cfg.ExecutionMode != modeJob && isTerminal(unix.Stdout) {
		fmt.Printf("rapira is serving %s in %s mode (%s pool of %d)\n", urls, m.cfg.ExecutionMode, m.cfg.PoolMode, m.cfg.Processes)
	}
}

// sendSDNotify implements sd_notify(3). Like systemd, x/sys treats a leading @ as the abstract namespace.
func sendSDNotify(state string) {
	name := os.Getenv("NOTIFY_SOCKET")
	if name == "" {
		return
	}
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(fd)
		err = unix.Sendto(fd, []byte(state), unix.MSG_DONTWAIT, &unix.SockaddrUnix{Name: name})
	}
	if err != nil {
		logs.master.Warn("cannot write to NOTIFY_SOCKET", "socket", name, "error", err)
	}
}
