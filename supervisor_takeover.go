package main

import (
	"errors"
	"slices"
)

// A takeover is the new master's side of a restart: the previous master's workers serve until the new pool is ready.
type takeover struct {
	isRestart  bool // this master has replaced another one
	isPending  bool // the adopted workers have not yet been told to drain
	readyCount int  // workers of this master that have become ready
	deadline   monotonicTime
	failure    error // the first failure of an engine or a boot while isPending

	jobsCallKeepRunning bool // as the previous master observed
}

// An adoptedEntry stands for the scoreboard entry of a worker of a previous master, whose layout may differ.
// The processController copies only requestBytes from there.
type adoptedEntry struct {
	scoreboardEntry
	scoreboardFD  int
	requestOffset int64
}

// onRestart adopts the previous master's workers, which need only pid, channel, startedAt, termination and adopted.
// They belong to generation 0 and hold no slot.
func (s *supervisor) onRestart(workers []*child) {
	s.wasReady = true
	s.takeover.isRestart, s.takeover.isPending, s.takeover.deadline = true, true, s.now.add(s.cfg.ControlTimeout)
	previous := &generation{}
	for _, c := range workers {
		c.gen, c.state, c.isSurge = previous, childServing, true
		c.adopted.stateSince.Store(int64(noDeadline)) // exceedsStateTimeout is never true
	}
	s.children = workers
}

// advanceTakeover drains the adopted workers when every desired slot has had a ready worker. After the deadline one is
// enough, because the others may need a resource that the adopted workers hold, such as database connections.
func (s *supervisor) advanceTakeover() {
	t := &s.takeover
	if !t.isPending || s.findSpawnGeneration().engine != engineUp {
		return
	}
	desiredSlots := slices.DeleteFunc(slices.Clone(s.slots), func(slot slot) bool { return !slot.desired })
	if t.readyCount < len(desiredSlots) && (t.readyCount == 0 || s.now < t.deadline) {
		return
	}
	t.isPending, t.failure, t.jobsCallKeepRunning = false, nil, false
	for _, c := range s.children {
		if c.adopted != nil {
			c.termination.requestDrain("restart", s.now)
		}
	}
	logs.master.Info("restart finished")
	s.processes.endReload(firstGenerationID, nil)
}

// onTakeoverFailure reports a failure of the new pool to rapira restart. The master keeps retrying with backoff.
func (s *supervisor) onTakeoverFailure(reason string) {
	if t := &s.takeover; t.isPending && t.failure == nil {
		t.failure = errors.New("the new master is running and will retry, but its pool failed to start, so the old workers still serve: " + reason)
		s.processes.endReload(firstGenerationID, t.failure)
	}
}
