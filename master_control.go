package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// The control socket is in the pidfile's directory. A client sends a command as one line, and receives one JSON value.
// A successful "restart" closes the connection instead, and the client asks the new master for the "restart-result".
const (
	controlIOTimeout        = 5 * time.Second
	controlAcceptRetryDelay = 100 * time.Millisecond // after accept fails, for example with EMFILE
)

type controlRequest struct {
	command string
	reply   chan controlReply // buffered, so that the master never blocks on it
}

type controlReply struct {
	Report   *statusReport `json:",omitempty"`
	Error    string        `json:",omitempty"`
	Warnings []string      `json:",omitempty"` // for the command's stderr
}

// A reloadWaiter gets its reply when the reload to generationID, or to a newer generation, has finished or failed.
type reloadWaiter struct {
	generationID int
	reply        chan controlReply
	warnings     []string
}

func controlPath(pidfile string) string { return pidfile + ".sock" }

// withSocketAddress calls use with an address that is relative to a descriptor of the socket's directory,
// because sun_path is limited to 107 bytes.
func withSocketAddress(pidfile string, use func(*net.UnixAddr) error) error {
	directory, name := filepath.Split(controlPath(pidfile))
	fd, err := unix.Open(directory, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err = use(&net.UnixAddr{Net: "unix", Name: fmt.Sprintf("/proc/self/fd/%d/%s", fd, name)}); err != nil {
		return errors.Unwrap(err) // the outer error contains the /proc path
	}
	return nil
}

// bindControlSocket must be called with the pidfile locked, which guarantees that an existing socket file is stale.
func bindControlSocket(pidfile string) (*os.File, error) {
	os.Remove(controlPath(pidfile))
	var listener *net.UnixListener
	previousUmask := unix.Umask(0o177) // only the master's user and root may connect
	err := withSocketAddress(pidfile, func(a *net.UnixAddr) (err error) {
		listener, err = net.ListenUnix("unix", a)
		return err
	})
	unix.Umask(previousUmask)
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %s: %w", controlPath(pidfile), err)
	}
	listener.SetUnlinkOnClose(false)
	defer listener.Close()
	return listener.File()
}

func serveControl(socket *os.File, events *eventQueue) error {
	listener, err := net.FileListener(socket)
	if err != nil {
		return fmt.Errorf("accept from the control socket: %w", err)
	}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				time.Sleep(controlAcceptRetryDelay)
				continue
			}
			go handleControlConn(conn, events)
		}
	}()
	return nil
}

func handleControlConn(conn net.Conn, events *eventQueue) {
	defer conn.Close()
	conn.SetDeadline(time.Now().Add(controlIOTimeout))
	line, err := bufio.NewReader(io.LimitReader(conn, 16)).ReadString('\n')
	if err != nil {
		return
	}
	request := controlRequest{strings.TrimSpace(line), make(chan controlReply, 1)}
	events.pushEvent(request)
	reply := <-request.reply
	conn.SetDeadline(time.Now().Add(controlIOTimeout))
	json.NewEncoder(conn).Encode(reply)
}

func (m *master) onControl(request controlRequest) {
	var err error
	switch takeover := m.supervisor.takeover; {
	case request.command == "status":
		request.reply <- controlReply{Report: m.buildStatusReport()}
	case m.supervisor.shutdown.stopping:
		err = errors.New("the master is stopping")
	case request.command == "reload":
		generationID, warnings := m.beginReload()
		m.reloadWaiters = append(m.reloadWaiters, reloadWaiter{generationID, request.reply, warnings})
	case request.command == "restart":
		if err = m.beginRestart(request.reply); err != nil {
			logs.master.Error("restart failed", "cause", err)
		}
	case request.command != "restart-result":
		err = errors.New("unknown request")
	case !takeover.isRestart:
		err = errors.New("the master exited during the restart, and another one has been started")
	case takeover.failure != nil:
		err = takeover.failure
	case takeover.isPending:
		m.reloadWaiters = append(m.reloadWaiters, reloadWaiter{generationID: firstGenerationID, reply: request.reply})
	default:
		request.reply <- controlReply{}
	}
	if err != nil {
		request.reply <- controlReply{Error: err.Error()}
	}
}

func (m *master) reportReloadKill(description string) {
	for i := range m.reloadWaiters {
		m.reloadWaiters[i].warnings = append(m.reloadWaiters[i].warnings, description)
	}
}

func (m *master) endReload(generationID int, err error) {
	var reply controlReply
	if err != nil {
		reply.Error = err.Error()
	}
	olderReload := m.supervisor.findOlderReload(generationID) // its waiters get its own result later
	m.reloadWaiters = slices.DeleteFunc(m.reloadWaiters, func(w reloadWaiter) bool {
		ended := olderReload < w.generationID && w.generationID <= generationID
		if ended {
			reply.Warnings = w.warnings
			w.reply <- reply
		}
		return ended
	})
}
