package main

import (
	"cmp"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"rapira/phpembed"
)

const (
	maxMessagesPerPoll   = 64      // per child, so that one child cannot starve the master's loop
	maxMessagesAfterExit = 1 << 14 // exceeds the socket's capacity, so the channel is read to EOF
)

// reapChildren returns the wait status of every exited child by pid. That includes the orphans that are
// reparented to this process as a subreaper or as PID 1.
func reapChildren() map[int]unix.WaitStatus {
	exits := map[int]unix.WaitStatus{}
	for {
		var status unix.WaitStatus
		pid, _ := unix.Wait4(-1, &status, unix.WNOHANG, nil)
		if pid <= 0 {
			return exits
		}
		exits[pid] = status
	}
}

// formatWaitStatus describes how a process ended. The result is empty for exit status 0.
func formatWaitStatus(status unix.WaitStatus) string {
	if status.Signaled() {
		return "signal " + cmp.Or(unix.SignalName(status.Signal()), status.Signal().String())
	}
	if status == 0 {
		return ""
	}
	return fmt.Sprintf("exit status %d", status.ExitStatus())
}

// readChannel logs the MsgLog messages in channel and passes the others to handle. It closes channel at EOF or if exited is set.
func (m *master) readChannel(channel *int, exited bool, handle func(kind byte, text string, senderPID int)) {
	control := make([]byte, unix.CmsgSpace(unix.SizeofUcred)) // too small for SCM_RIGHTS, so the kernel closes any descriptors
	maxMessages := maxMessagesPerPoll
	if exited {
		maxMessages = maxMessagesAfterExit
	}
	for range maxMessages {
		n, controlLength, _, _, err := unix.Recvmsg(*channel, m.messageBuffer, control, unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
		switch {
		case err == unix.ECONNRESET: // the child closed its end with unread data; its messages are still readable
		case err == unix.EAGAIN && !exited:
			return
		case n <= 0:
			closeFD(channel)
			return
		case m.messageBuffer[0] == phpembed.MsgLog:
			logPHP(m.messageBuffer[1:n])
		default:
			handle(m.messageBuffer[0], string(m.messageBuffer[1:n]), parseSenderPID(control[:controlLength]))
		}
	}
	if exited {
		closeFD(channel)
	}
}

func parseSenderPID(control []byte) int {
	if messages, _ := unix.ParseSocketControlMessage(control); len(messages) > 0 {
		if credentials, err := unix.ParseUnixCredentials(&messages[0]); err == nil {
			return int(credentials.Pid)
		}
	}
	return 0
}

func (m *master) handleEngineMessages(g *generation, isReadable bool, exits map[int]unix.WaitStatus) {
	status, exited := exits[g.pid]
	if isReadable || exited {
		m.readChannel(&g.channel, exited, func(kind byte, text string, _ int) {
			switch kind {
			case phpembed.MsgReady:
				m.supervisor.onEngineReady(g)
			case phpembed.MsgFailed:
				m.supervisor.onEngineFailure(g, text)
			case phpembed.MsgPreload:
				m.handlePreloadRecords(g, text)
			}
		})
	}
	if exited && g.engine == engineStarting && g.preload != nil && len(g.preload.offeredPaths) > 0 {
		m.supervisor.onPreloadFailure(g, formatWaitStatus(status))
	} else if exited {
		m.supervisor.onEngineExit(g, formatWaitStatus(status))
	}
}

func (m *master) handleWorkerMessages(c *child, isReadable bool, exits map[int]unix.WaitStatus) {
	if c.adopted != nil {
		unix.Pread(c.adopted.scoreboardFD, c.adopted.requestBytes(), c.adopted.requestOffset)
	}
	handle := func(kind byte, text string, senderPID int) {
		switch kind {
		case phpembed.MsgStarted:
			m.registerWorkerPID(c, senderPID, exits)
		case phpembed.MsgReady:
			m.supervisor.onReady(c)
		case phpembed.MsgExiting:
			m.supervisor.onWorkerExiting(c, text)
		case phpembed.MsgFailed:
			m.supervisor.onFailure(c, text)
		case phpembed.MsgBacktrace:
			m.supervisor.onBacktrace(c, text)
		case phpembed.MsgPreload:
			m.handlePreloadRecords(c.gen, text)
		case msgOpcacheRestartPending:
			m.supervisor.onOpcacheRestartPending(c)
		case msgNoIdleWorker: // its only purpose is to make the loop call reconcilePool
		}
	}
	// A pid in exits can belong to a worker whose MsgStarted is still unread.
	if isReadable || c.state == childForking && len(exits) > 0 {
		m.readChannel(&c.channel, false, handle)
	}
	if status, exited := exits[c.pid]; exited {
		m.readChannel(&c.channel, true, handle)
		m.supervisor.onExit(c, formatWaitStatus(status))
		m.closeAdoptedScoreboard(c)
	} else if c.state == childForking && c.channel < 0 {
		m.supervisor.onFailure(c, cmp.Or(c.failure, "the worker did not start: the engine died, or the limit on processes and threads or on memory is too low"))
		m.supervisor.onExit(c, "")
	}
}

// registerWorkerPID assigns pid, which comes from SCM_CREDENTIALS, to c and sends the worker its sockets.
// It ignores a pid that is not a child of the master or is already assigned.
func (m *master) registerWorkerPID(c *child, pid int, exits map[int]unix.WaitStatus) {
	_, reaped := exits[pid]
	isChild := reaped || unix.Waitid(unix.P_PID, pid, nil, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) == nil
	known := slices.ContainsFunc(m.supervisor.children, func(other *child) bool { return other.pid == pid }) ||
		slices.ContainsFunc(m.supervisor.generations, func(g *generation) bool { return g.pid == pid })
	if c.state != childForking || pid <= 0 || !isChild || known {
		return
	}
	m.supervisor.onWorkerStarted(c, pid)
	if m.cfg.ExecutionMode != modeJob && sendSockets(c.channel, m.handoffQueues, m.listeners.fds) != nil {
		unix.Shutdown(c.channel, unix.SHUT_WR) // the worker reads EOF, reports the error and exits
	}
}
