package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// The old master's side of rapira restart: it runs the new binary as a check, and then replaces itself with that binary.

const maxCheckOutputBytes = 64 << 10 // of the end of the check's stderr

// A restartAttempt is a restart that has not yet reached exec.
type restartAttempt struct {
	reply       chan controlReply
	files       fileVersions // as they were before the check
	checkPID    int          // 0 after the check has passed
	checkStderr *os.File
	deadline    monotonicTime
}

// beginRestart starts the check. reply gets an error, or else its connection closes at exec.
func (m *master) beginRestart(reply chan controlReply) error {
	attempt := &restartAttempt{reply: reply, files: readFileVersions(m.binaryPath, m.cfg.ConfigPath)}
	switch {
	case m.restart != nil:
		return errors.New("another restart is in progress")
	case !m.supervisor.wasReady:
		return errors.New("the master is still starting")
	case m.cfg.ConfigPath != "" && attempt.files.config == nil:
		return fmt.Errorf("%s is not a readable regular file", m.cfg.ConfigPath)
	}
	state := m.buildRestartState()
	state.IsCheck = true
	stateFD, err := state.createMemfd()
	if err != nil {
		return err
	}
	defer unix.Close(stateFD)
	stderrFD, err := createSealedMemfd("check", nil, 0)
	if err != nil {
		return err
	}
	attempt.checkStderr = os.NewFile(uintptr(stderrFD), "check")
	attempt.checkPID, err = syscall.ForkExec(m.binaryPath, os.Args, &syscall.ProcAttr{
		Env: append(os.Environ(), restartStateVariable+"=3"), Files: []uintptr{0, 1, uintptr(stderrFD), uintptr(stateFD)},
	})
	if err != nil {
		attempt.checkStderr.Close()
		return fmt.Errorf("execute %s: %w", m.binaryPath, err)
	}
	// The check's own timeouts, for PHP's start-up, the boot and the drain, report a more precise cause.
	attempt.deadline = m.supervisor.now.add(4 * m.cfg.ControlTimeout)
	m.restart = attempt
	return nil
}

// handleCheckExit logs the check's stderr, except for the last line, which is its result.
func (m *master) handleCheckExit(exits map[int]unix.WaitStatus) {
	if m.restart == nil {
		return
	}
	status, exited := exits[m.restart.checkPID]
	if !exited {
		return
	}
	m.restart.checkPID = 0
	size, _ := m.restart.checkStderr.Seek(0, io.SeekEnd)
	output, _ := io.ReadAll(io.NewSectionReader(m.restart.checkStderr, max(size-maxCheckOutputBytes, 0), maxCheckOutputBytes))
	lines := strings.Split(strings.TrimSpace(string(output)), "\n")
	for _, line := range lines[:len(lines)-1] {
		logs.writer.enqueueLine([]byte(line + "\n"))
	}
	switch result := lines[len(lines)-1]; {
	case result == restartCheckPassed && status == 0:
	case strings.HasPrefix(result, "rapira: "):
		m.failRestart(errors.New(strings.TrimPrefix(result, "rapira: ")))
	default:
		m.failRestart(fmt.Errorf("%s ended with %s without passing the check: %q", m.binaryPath, cmp.Or(formatWaitStatus(status), "exit status 0"), result))
	}
}

// advanceRestart calls exec once the check has passed and the pid of every worker is known.
func (m *master) advanceRestart() {
	switch s := m.supervisor; {
	case m.restart == nil:
	case s.shutdown.stopping:
		m.failRestart(errors.New("the master is stopping"))
	case s.now >= m.restart.deadline:
		m.failRestart(fmt.Errorf("the check by %s timed out after %v (4 times supervisor.process_control_timeout_secs)", m.binaryPath, 4*m.cfg.ControlTimeout))
	case m.restart.checkPID != 0 || slices.ContainsFunc(s.children, func(c *child) bool { return c.pid == 0 }):
	case len(m.events.events) > 0: // exec would discard them
	case m.restart.files.listChanges(m.binaryPath, m.cfg.ConfigPath) != nil:
		m.failRestart(errors.New("the binary or the configuration changed during the check"))
	default:
		m.failRestart(m.execNewMaster())
	}
}

func (m *master) failRestart(err error) {
	if m.restart.checkPID != 0 {
		m.sendSignal(m.restart.checkPID, unix.SIGKILL)
	}
	m.restart.checkStderr.Close()
	logs.master.Error("restart failed", "cause", err)
	m.restart.reply <- controlReply{Error: err.Error()}
	m.restart = nil
}

// execNewMaster returns only if it fails.
func (m *master) execNewMaster() error {
	state := m.buildRestartState()
	stateFD, err := state.createMemfd()
	if err != nil {
		return err
	}
	defer unix.Close(stateFD)
	for _, fd := range append(state.listFDs(), stateFD) {
		unix.FcntlInt(uintptr(fd), unix.F_SETFD, 0)
		defer unix.CloseOnExec(fd)
	}
	// At its channel's EOF an engine would shut PHP down, which destroys shared state that its workers still use.
	for _, g := range m.supervisor.generations {
		if g.pid != 0 {
			m.sendSignal(g.pid, unix.SIGKILL)
		}
	}
	// These signals would terminate the new master before it has installed its handlers.
	signal.Ignore(unix.SIGHUP, unix.SIGUSR1, unix.SIGUSR2)
	// A handler would queue these, and exec would discard them. If they terminate the master, its workers still drain.
	signal.Reset(unix.SIGTERM, unix.SIGINT)
	defer m.events.subscribeSignals()
	logs.master.Info("restarting", "binary", m.binaryPath)
	logs.writer.flushEntries()
	err = syscall.Exec(m.binaryPath, os.Args, append(os.Environ(), fmt.Sprint(restartStateVariable, "=", stateFD)))
	return fmt.Errorf("execute %s: %w", m.binaryPath, err)
}

func (m *master) buildRestartState() *restartState {
	s := m.supervisor
	state := &restartState{
		Version: restartProtocolVersion, Pidfile: []byte(m.cfg.Pidfile), PidfileFD: int(m.pidfile.Fd()), ControlFD: m.controlFD,
		IsSocketActivated: !m.listeners.boundByMaster, HandoffFDs: [2]int{m.handoffQueues.requestFD, m.handoffQueues.connFD},
		ParentDeathFDs: m.parentDeathFDs, JobsCallKeepRunning: s.doJobsCallKeepRunning(),
		Listeners: m.listeners.listForRestart(), StatusListeners: m.statusListeners.listForRestart(),
	}
	for _, c := range s.children {
		worker := restartWorker{PID: c.pid, ChannelFD: c.channel, StartedAt: c.startedAt}
		if c.termination.isRequested() {
			worker.DrainDeadline = min(c.termination.signalAt, s.now.add(m.cfg.ControlTimeout))
		}
		if c.adopted != nil {
			worker.ScoreboardFD, worker.RequestOffset = c.adopted.scoreboardFD, c.adopted.requestOffset
		} else {
			worker.ScoreboardFD, worker.RequestOffset = m.scoreboardFD, entryOffset(c.entryIndex)+int64(requestBytesOffset)
		}
		state.Workers = append(state.Workers, worker)
	}
	return state
}

// adoptWorkers is the new master's counterpart of buildRestartState.
func adoptWorkers(workers []restartWorker) (children []*child) {
	for _, worker := range workers {
		c := &child{
			pid: worker.PID, channel: worker.ChannelFD, startedAt: worker.StartedAt, termination: termination{signalAt: noDeadline},
			adopted: &adoptedEntry{scoreboardFD: worker.ScoreboardFD, requestOffset: worker.RequestOffset},
		}
		if worker.DrainDeadline != 0 {
			c.termination.awaitDrain("restart", worker.DrainDeadline)
		}
		children = append(children, c)
	}
	return children
}

// closeAdoptedScoreboard closes a previous master's scoreboard if exited was its last worker.
func (m *master) closeAdoptedScoreboard(exited *child) {
	sharesScoreboard := func(c *child) bool { return c.adopted != nil && c.adopted.scoreboardFD == exited.adopted.scoreboardFD }
	if exited.adopted != nil && m.supervisor.findWorker(sharesScoreboard) == nil {
		unix.Close(exited.adopted.scoreboardFD)
	}
}
