package main

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"rapira/phpembed"
)

// A master runs the supervisor against the operating system, as its processController. It owns the descriptors
// below. Only the main goroutine accesses its fields; other goroutines communicate with it through events.
type master struct {
	cfg        *config
	supervisor *supervisor
	events     *eventQueue
	detector   changeDetector
	preloader  preloader

	listeners       *listeners
	statusListeners *listeners
	handoffQueues   handoffQueues
	unsentConns     []int  // accepted by stopListening, and waiting for space in the connection queue
	parentDeathFDs  [2]int // children get the read end; the write end closes when the master exits
	scoreboardFD    int
	pidfile         pidfile
	controlFD       int // of controlSocket, whose Fd method would clear O_NONBLOCK
	controlSocket   *os.File

	binaryPath   string
	startupFiles fileVersions
	restart      *restartAttempt // nil unless a restart is being checked

	reloadWaiters   []reloadWaiter
	messageBuffer   []byte
	startedAt       monotonicTime
	termSignalCount int  // SIGTERM and SIGINT signals received
	readyNotified   bool // notifyReady has been called
	checkOnly       bool // rapira check: shut down as soon as a worker is ready
}

// runServer implements rapira serve and rapira work, including their invocations by a restart.
func runServer(cfg *config) error {
	previous, err := readRestartState()
	if err != nil {
		return err
	}
	if previous != nil {
		cfg.ReadyFD = 0 // the first master has closed it
		if previous.IsCheck {
			runRestartCheck(cfg, previous)
		}
	}
	return runMaster(cfg, previous, false)
}

// runMaster returns when the pool has stopped. previous is nil unless a master has started this process for a restart.
func runMaster(cfg *config, previous *restartState, checkOnly bool) error {
	if cfg.ReadyFD != 0 {
		// An inherited descriptor cannot have FD_CLOEXEC. One that has it belongs to the Go runtime.
		if flags, err := unix.FcntlInt(uintptr(cfg.ReadyFD), unix.F_GETFD, 0); err != nil || flags != 0 {
			return usageErrorf("--ready-fd %d is not an open descriptor", cfg.ReadyFD)
		}
		unix.CloseOnExec(cfg.ReadyFD)
	}
	// PHP must not get the descriptors that the master inherited.
	if err := unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return fmt.Errorf("close_range(CLOSE_RANGE_CLOEXEC) failed; rapira requires Linux 5.11 or later: %w", err)
	}
	os.WriteFile("/proc/self/comm", []byte("rapira"), 0)
	runtime.GOMAXPROCS(2)
	reserveThreads(8) // for the goroutines that block on signals, the log, the control socket and the changeDetector
	startLogging(cfg.Log)
	m := &master{cfg: cfg, listeners: &listeners{}, messageBuffer: make([]byte, phpembed.MaxMessage), startedAt: readMonotonicClock(), checkOnly: checkOnly}
	m.binaryPath = findBinaryPath()
	m.startupFiles = readFileVersions(m.binaryPath, cfg.ConfigPath)
	var err error
	if m.events, err = newEventQueue(); err != nil {
		return err
	}
	var inheritedListeners, inheritedStatusListeners []restartListener
	if previous == nil || checkOnly {
		err = m.createPersistentResources()
	} else {
		m.inheritPersistentResources(previous)
		inheritedListeners, inheritedStatusListeners = previous.Listeners, previous.StatusListeners
	}
	if m.pidfile.File != nil {
		defer m.pidfile.remove()
		defer os.Remove(controlPath(cfg.Pidfile))
	}
	if err == nil && m.controlSocket != nil {
		m.controlFD = int(m.controlSocket.Fd())
		err = serveControl(m.controlSocket, m.events)
	}
	if err != nil {
		return err
	}
	logs.writer.shareLock(m.parentDeathFDs[0])
	if len(cfg.Listen) > 0 {
		if m.listeners, err = openListeners(cfg.Listen, inheritedListeners); err != nil {
			return err
		}
		defer m.listeners.close()
	}
	if m.statusListeners, err = bindListeners(cfg.StatusListen, inheritedStatusListeners); err != nil {
		return err
	}
	defer m.statusListeners.close()
	for _, fd := range m.statusListeners.fds {
		defer unix.Shutdown(fd, unix.SHUT_RD) // frees the port before the status server has exited
		go superviseStatusServer(fd, cfg.Credentials, m.events)
	}
	if err := m.createSupervisor(previous); err != nil {
		return err
	}
	if !checkOnly {
		if err := m.detector.start(cfg, m.events); err != nil {
			return err
		}
	}
	return m.runLoop()
}

// createPersistentResources creates what a restart keeps. It also makes the master a subreaper,
// so that the workers, which the engine orphans, become the master's children.
func (m *master) createPersistentResources() (err error) {
	m.handoffQueues, err = newHandoffQueues()
	if err := errors.Join(err, unix.Pipe2(m.parentDeathFDs[:], unix.O_CLOEXEC), unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)); err != nil {
		return fmt.Errorf("create the handoff queue and the parent-death pipe: %w", err)
	}
	if m.cfg.Pidfile == "" {
		return nil
	}
	if m.pidfile, err = createPidfile(m.cfg.Pidfile); err == nil {
		m.controlSocket, err = bindControlSocket(m.cfg.Pidfile)
	}
	return err
}

// inheritPersistentResources takes over descriptors. The pidfile's lock and the subreaper attribute survive exec.
func (m *master) inheritPersistentResources(previous *restartState) {
	m.handoffQueues, m.parentDeathFDs = handoffQueues{previous.HandoffFDs[0], previous.HandoffFDs[1]}, previous.ParentDeathFDs
	m.pidfile = pidfile{os.NewFile(uintptr(previous.PidfileFD), string(previous.Pidfile))}
	m.controlSocket = os.NewFile(uintptr(previous.ControlFD), controlPath(m.cfg.Pidfile))
}

func (m *master) createSupervisor(previous *restartState) (err error) {
	if m.scoreboardFD, err = createScoreboard(m.cfg.Processes); err != nil {
		return err
	}
	scoreboard, err := mapScoreboard(m.scoreboardFD, m.cfg.Processes)
	if err != nil {
		return err
	}
	cpuCount := countUsableCPUs(os.DirFS("/"), runtime.NumCPU())
	m.supervisor = newSupervisor(m.cfg, m, scoreboard, rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64())), cpuCount, readMonotonicClock())
	if previous != nil {
		m.supervisor.takeover.jobsCallKeepRunning = previous.JobsCallKeepRunning
	}
	if previous != nil && !m.checkOnly {
		m.supervisor.onRestart(adoptWorkers(previous.Workers))
	}
	return nil
}

func (m *master) runLoop() error {
	s := m.supervisor
	for {
		m.reloadForPreloading()
		deadline := s.reconcilePool()
		if len(m.unsentConns) > 0 {
			m.unsentConns = m.handoffQueues.sendNewConns(m.unsentConns, s.now.add(m.cfg.KeepaliveTimeout))
			deadline = min(deadline, s.now.add(recheckInterval))
		}
		if m.checkOnly && s.wasReady && !s.shutdown.stopping {
			s.onStop()
			continue
		}
		m.advanceRestart()
		if s.isStopped() {
			return s.shutdown.failure
		}
		generations, children := slices.Clone(s.generations), slices.Clone(s.children)
		polled := m.waitForEvents(deadline)
		s.setTime(readMonotonicClock())

		// Reap before reading: every message of a reaped child, including MsgStarted, is then already in its channel.
		exits := reapChildren()
		m.handleCheckExit(exits)
		for i, g := range generations {
			m.handleEngineMessages(g, polled[i].Revents != 0, exits)
		}
		for i, c := range children {
			m.handleWorkerMessages(c, polled[len(generations)+i].Revents != 0, exits)
		}
		for _, event := range m.events.popEvents() {
			if err := m.handleEvent(event); err != nil {
				return err
			}
		}
	}
}

// waitForEvents is the master's only blocking call. Its result starts with one element for
// each generation's channel, followed by one for each child's channel.
func (m *master) waitForEvents(deadline monotonicTime) []unix.PollFd {
	var polled []unix.PollFd
	for _, g := range m.supervisor.generations {
		polled = appendPollFDs(polled, g.channel)
	}
	for _, c := range m.supervisor.children {
		polled = appendPollFDs(polled, c.channel)
	}
	polled = appendPollFDs(polled, m.events.pipeReadFD)
	if m.supervisor.scaler.pollListeners {
		polled = appendPollFDs(polled, m.listConnSources()...)
	}
	unix.Poll(polled, computePollTimeout(readMonotonicClock(), deadline))
	return polled
}
