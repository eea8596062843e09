package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

// An eventQueue carries signals and control requests from their goroutines into the master's poll loop.
type eventQueue struct {
	events                  chan any
	signals                 chan os.Signal
	pipeReadFD, pipeWriteFD int // the self-pipe, which interrupts poll
}

func newEventQueue() (*eventQueue, error) {
	var pipeFDs [2]int
	if err := unix.Pipe2(pipeFDs[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return nil, fmt.Errorf("create the self-pipe: %w", err)
	}
	queue := &eventQueue{make(chan any, 64), make(chan os.Signal, 64), pipeFDs[0], pipeFDs[1]}
	queue.subscribeSignals()
	go func() {
		for sig := range queue.signals {
			queue.pushEvent(sig)
		}
	}()
	return queue, nil
}

func (queue *eventQueue) subscribeSignals() {
	signal.Notify(queue.signals, unix.SIGTERM, unix.SIGINT, unix.SIGQUIT, unix.SIGHUP, unix.SIGUSR1, unix.SIGUSR2, unix.SIGCHLD, unix.SIGPIPE)
}

func (queue *eventQueue) pushEvent(event any) {
	queue.events <- event
	unix.Write(queue.pipeWriteFD, []byte{0})
}

func (queue *eventQueue) popEvents() (events []any) {
	unix.Read(queue.pipeReadFD, make([]byte, 4096))
	for range len(queue.events) {
		events = append(events, <-queue.events)
	}
	return events
}

// handleEvent handles one signal, control request or change. If it returns an error, the master exits immediately.
func (m *master) handleEvent(event any) error {
	if request, ok := event.(controlRequest); ok {
		m.onControl(request)
		return nil
	}
	switch event {
	case unix.SIGTERM, unix.SIGINT:
		if m.termSignalCount++; m.termSignalCount > 1 {
			m.killAll()
			return errors.New("stopped by a second signal, without a drain")
		}
		m.supervisor.onStop()
	case unix.SIGQUIT:
		m.supervisor.onStop()
	case unix.SIGHUP, unix.SIGUSR2:
		m.beginReload()
	case unix.SIGUSR1:
		m.buildStatusReport().logStatus()
	default:
		m.handleChange(event)
	}
	return nil
}

// killAll sends SIGKILL to every worker. The engines get theirs through PR_SET_PDEATHSIG.
func (m *master) killAll() {
	for _, c := range m.supervisor.children {
		if c.pid != 0 {
			m.sendSignal(c.pid, unix.SIGKILL)
			m.supervisor.reportKilledWork(c, "second signal")
		}
	}
}

// sendSignal is safe from pid reuse, because the supervisor holds only the pids of unreaped children.
func (m *master) sendSignal(pid int, sig syscall.Signal) { unix.Kill(pid, sig) }

func (m *master) requestDrain(c *child) {
	if m.cfg.ExecutionMode == modeJob {
		unix.Shutdown(c.channel, unix.SHUT_WR) // see watch_master in mode_cli.c
		return
	}
	// Address the main thread: while that has another signal pending, kill(2) would deliver SIGQUIT to PHP's thread.
	unix.Tgkill(c.pid, c.pid, unix.SIGQUIT)
}
