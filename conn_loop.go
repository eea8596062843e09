package main

import "golang.org/x/sys/unix"

// A workerPhase is how far a worker has advanced toward its exit. It never decreases.
type workerPhase int

const (
	phaseServing  workerPhase = iota
	phaseDraining             // accepts no connection, and serves the requests that it has received
	phaseExiting              // starts no further request, and hands off its connections
)

// A loopState is the state that every part of a worker's event loop reads.
// Only worker writes it, and worker.mu guards it.
type loopState struct {
	cfg          *config
	scoreboard   scoreboard
	entry        *scoreboardEntry // this worker's
	queues       handoffQueues
	fdLimit      int           // the limit on open files
	now          monotonicTime // read after each poll and after each return from PHP
	phase        workerPhase
	masterDiedAt monotonicTime // 0 while the master is alive
}

// isPoolStopping reports whether all workers are exiting, so that none will take over a connection.
func (s *loopState) isPoolStopping() bool { return s.masterDiedAt != 0 || s.scoreboard.stopping.Load() }

// A poller is a worker's epoll instance. epollFD is immutable, and worker.mu guards the other fields.
type poller struct {
	epollFD  int
	events   [128]unix.EpollEvent
	polledAt monotonicTime
}

func (p *poller) addFD(fd int, events uint32) error {
	return unix.EpollCtl(p.epollFD, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: events, Fd: int32(fd)})
}

func (p *poller) modifyFD(fd int, events uint32) error {
	return unix.EpollCtl(p.epollFD, unix.EPOLL_CTL_MOD, fd, &unix.EpollEvent{Events: events, Fd: int32(fd)})
}

func (p *poller) removeFD(fd int) error { return unix.EpollCtl(p.epollFD, unix.EPOLL_CTL_DEL, fd, nil) }

// waitEvents waits for up to timeout milliseconds. Its result is valid until the next call.
func (p *poller) waitEvents(timeout int) []unix.EpollEvent {
	count, _ := unix.EpollWait(p.epollFD, p.events[:], timeout)
	p.polledAt = readMonotonicClock()
	return p.events[:max(count, 0)]
}
