package main

import (
	"slices"
	"syscall"
	"time"

	"rapira/phpembed"
)

// reconcilePool moves the actual state toward the desired state, and returns the deadline for its next call.
func (s *supervisor) reconcilePool() monotonicTime {
	isTick := s.now >= s.nextTickAt
	if isTick {
		s.nextTickAt = s.now.add(reconcileInterval)
	}
	s.scaler.pollListeners, s.scaler.recheckSoon = false, false
	s.checkBootTimeouts()
	s.limitDrains()
	if s.shutdown.stopping {
		s.spawnForShutdown()
	} else {
		s.checkRequestTimeouts()
		s.reloadForOpcache()
		s.replaceTransferringWorkers()
		s.shortenBackoffs()
		s.resizePool(isTick)
		s.fillSlots()
		s.advanceRollout()
		s.advanceTakeover()
	}
	s.signalWorkers()
	s.reconcileEngines()
	s.updateState()
	return s.computeNextDeadline()
}

func (s *supervisor) exceedsStateTimeout(c *child, state entryState, timeout time.Duration) bool {
	entry := s.entryFor(c)
	return entry.state.Load() == state && s.now.sub(monotonicTime(entry.stateSince.Load())) > timeout
}

// checkRequestTimeouts is the watchdog for pool.request_terminate_timeout_secs.
func (s *supervisor) checkRequestTimeouts() {
	if s.cfg.TerminateTimeout == 0 || s.isReloading() {
		return
	}
	for _, c := range s.children {
		if c.state == childServing && !c.termination.forced && s.exceedsStateTimeout(c, entryBusy, s.cfg.TerminateTimeout) {
			logs.master.Warn("terminating a worker: its request has passed pool.request_terminate_timeout_secs",
				append([]any{"pid", c.pid, "slot", c.slot}, s.getRequestAttrs(c)...)...)
			c.termination.forceStop("request timeout", s.now)
		}
	}
}

// replaceTransferringWorkers frees the slot of each worker that cannot exit because the handoff queue is full: the queue
// may need that slot's next worker to empty it. The drain timeout does not run meanwhile, as it would abort the connections.
func (s *supervisor) replaceTransferringWorkers() {
	for _, c := range s.children {
		if !s.isTransferring(c) {
			continue
		}
		c.termination.awaitDrain("script ended", s.now.add(s.cfg.ControlTimeout))
		if !c.isSurge && s.hasSpareEntry() {
			c.isSurge = true
			s.slots[c.slot].desired = s.slots[c.slot].desired && !s.isOndemand()
		}
	}
}

func (s *supervisor) collectPoolStats(isTick bool) (stats poolStats, freeSlots []int) {
	for i, worker := range s.listSlotWorkers() {
		slot := &s.slots[i]
		available := worker == nil && s.now >= slot.retryAt
		switch {
		case !slot.desired && available:
			freeSlots = append(freeSlots, i)
		case !slot.desired:
		case available, worker != nil && worker.state < childServing:
			stats.startingCount++
		case worker != nil && s.isIdle(worker):
			stats.idle = append(stats.idle, idleWorker{i, s.now.sub(worker.startedAt), s.now.sub(monotonicTime(s.entryFor(worker).stateSince.Load()))})
		}
		if slot.desired {
			stats.desiredCount++
		}
	}
	stats.freeSlotCount, stats.isTick, stats.spawnRate = len(freeSlots), isTick, s.scaler.spawnRate
	// Read after the scoreboard, so that a connection that a busy worker has just accepted is not counted as pending.
	if s.isOndemand() && len(stats.idle) == 0 && s.processes.hasPendingConns() {
		stats.pendingCount = max(s.processes.countPendingConns(), 1)
	}
	return stats, freeSlots
}

func (s *supervisor) resizePool(isTick bool) {
	stats, freeSlots := s.collectPoolStats(isTick)
	plan := s.scaler.policy.planScaling(stats)
	s.scaler.spawnRate, s.scaler.pollListeners = plan.spawnRate, plan.pollListeners
	s.scaler.recheckSoon = s.scaler.recheckSoon || plan.recheckSoon
	s.scoreboard.minServingCount.Store(int64(stats.desiredCount+plan.spawnCount) / 2)
	for _, i := range freeSlots[:plan.spawnCount] {
		s.slots[i].desired = true
	}
	if plan.workerToStop != nil {
		s.slots[plan.workerToStop.slot].desired = false
		s.listSlotWorkers()[plan.workerToStop.slot].termination.requestDrain("idle", s.now)
	}
	if isFull := plan.atMaxWorkers && stats.desiredCount == len(s.slots); isFull && !s.scaler.maxWorkersWarned {
		logs.master.Warn("the pool has reached its maximum size and needs more workers; consider raising pool.processes", "processes", len(s.slots))
		s.scaler.maxWorkersWarned = true
	} else if isTick && !isFull {
		s.scaler.maxWorkersWarned = false
	}
}

func (s *supervisor) fillSlots() {
	g := s.findSpawnGeneration()
	capacity := s.computeBootCapacity(g)
	for i, worker := range s.listSlotWorkers() {
		if worker == nil && s.slots[i].desired && s.now >= s.slots[i].retryAt && g.engine == engineUp && capacity > 0 {
			s.spawnChild(g, i, false)
			capacity--
		}
	}
}

// spawnForShutdown starts a worker if connections are pending during a shutdown and no worker is left to serve them.
func (s *supervisor) spawnForShutdown() {
	hasWorker := s.findWorker(func(c *child) bool { return c.adopted == nil && !s.isTransferring(c) }) != nil
	hasFreeEntry := s.countWorkers(func(c *child) bool { return c.adopted == nil }) < len(s.scoreboard.entries)
	if g := s.findSpawnGeneration(); !hasWorker && hasFreeEntry && s.canSpawnForShutdown() && g.engine == engineUp && s.processes.hasPendingConns() {
		s.shutdown.spawnCount++
		s.spawnChild(g, 0, false).termination.requestDrain("stop", s.now)
	}
}

func (s *supervisor) canSpawnForShutdown() bool {
	return s.shutdown.failure == nil && s.now < s.shutdown.deadline && s.shutdown.spawnCount < maxShutdownSpawns
}

func (s *supervisor) spawnChild(g *generation, slot int, isSurge bool) *child {
	isEntryUsed := make([]bool, len(s.scoreboard.entries))
	for _, c := range s.children {
		isEntryUsed[c.entryIndex] = isEntryUsed[c.entryIndex] || c.adopted == nil
	}
	c := &child{gen: g, slot: slot, entryIndex: slices.Index(isEntryUsed, false), startedAt: s.now, isSurge: isSurge, channel: -1}
	c.termination.signalAt = noDeadline
	s.children = append(s.children, c)
	s.entryFor(c).clear()
	if s.isJobMode() {
		s.entryFor(c).setState(entryBusy, noDeadline) // the watchdog measures from the first keep_running call
	} else {
		s.entryFor(c).setState(entryStarting, s.now)
	}

	// Jitter keeps workers from recycling at the same time. The master draws it because forked workers share a random state.
	spawnRequest := phpembed.SpawnRequest{
		EntryOffset: entryOffset(c.entryIndex), MaxMemory: s.cfg.MaxMemory, ControlTimeout: int64(s.cfg.ControlTimeout),
		MaxRequests: s.cfg.MaxRequests + s.random.Int64N(s.cfg.MaxRequests/2+1),
	}
	if age := s.cfg.MaxLifetime; age > 0 {
		spawnRequest.LifetimeDeadline = int64(s.now.add(age)) + s.random.Int64N(int64(age/10))
	}
	if err := s.processes.spawnWorker(c, spawnRequest); err != nil {
		c.failure = err.Error()
		s.onExit(c, "")
	}
	return c
}

// signalWorkers sends each terminating worker its next signal, if that is due.
func (s *supervisor) signalWorkers() {
	for _, c := range s.children {
		t := &c.termination
		if t.isRequested() {
			s.entryFor(c).isExiting.Store(true)
		}
		if c.pid == 0 || s.now < t.signalAt {
			continue
		}
		drainTimedOut := t.nextSignal != signalDrain && !t.forced
		if drainTimedOut {
			logs.master.Warn("a worker has not drained within supervisor.process_control_timeout_secs",
				append([]any{"pid", c.pid, "slot", c.slot}, s.getRequestAttrs(c)...)...)
		}
		due := t.escalateSignal(s.now, s.cfg.ControlTimeout)
		if drainTimedOut && s.isJobMode() { // a job's drain request was already SIGTERM
			due = t.escalateSignal(s.now, s.cfg.ControlTimeout)
		}
		switch due {
		case signalDrain:
			s.processes.requestDrain(c)
		case signalTerm:
			s.processes.sendSignal(c.pid, syscall.SIGTERM)
		case signalKill:
			s.processes.sendSignal(c.pid, syscall.SIGKILL)
		}
	}
}

func (s *supervisor) isGenerationNeeded(g *generation) bool {
	if s.shutdown.stopping {
		return g == s.findSpawnGeneration() && g.engine == engineUp && len(s.children) > 0 && s.canSpawnForShutdown()
	}
	return g == s.findSpawnGeneration() || g == s.findLastGoodGeneration() || s.isPending(g) || g == s.rollout.target
}

func (s *supervisor) reconcileEngines() {
	for _, g := range slices.Clone(s.generations) {
		needed := s.isGenerationNeeded(g)
		hasWorkers := s.findWorker(func(c *child) bool { return c.gen == g }) != nil
		switch {
		case g.engine == engineDown && needed && s.now >= g.retryAt:
			s.startEngine(g)
		case g.engine == engineDown && !needed && !hasWorkers && !s.shutdown.stopping:
			s.generations = slices.DeleteFunc(s.generations, func(other *generation) bool { return other == g })
		case g.engine == engineStarting && !needed:
			g.engine, g.killAt = engineClosing, s.now
		case g.engine == engineUp && !needed && !hasWorkers:
			s.processes.closeEngine(g)
			g.engine, g.killAt = engineClosing, s.now.add(s.cfg.ControlTimeout)
		}
		if s.now >= g.killAt {
			if g.engine == engineStarting {
				g.failure = s.formatTimeout("PHP start-up")
			}
			s.processes.sendSignal(g.pid, syscall.SIGKILL)
			g.killAt = noDeadline
		}
	}
}

func (s *supervisor) startEngine(g *generation) {
	g.engine, g.startedAt, g.killAt, g.failure = engineStarting, s.now, s.now.add(s.cfg.ControlTimeout), ""
	var err error
	if g.pid, err = s.processes.startEngine(g); err != nil {
		g.failure = err.Error()
		s.onEngineExit(g, "")
	}
}

func (s *supervisor) updateState() {
	state := serviceReady
	switch {
	case s.shutdown.stopping:
		state = serviceStopping
	case !s.wasReady:
		state = serviceStarting
	case s.isReloading() || s.takeover.isPending:
		state = serviceReloading
	}
	if state != s.state {
		s.state = state
		s.processes.notifyState(state)
	}
}

func (s *supervisor) computeNextDeadline() monotonicTime {
	deadline := s.nextTickAt
	includeDeadline := func(t monotonicTime) {
		if t > s.now {
			deadline = min(deadline, t)
		}
	}
	if s.scaler.recheckSoon {
		includeDeadline(s.now.add(recheckInterval))
	}
	for _, c := range s.children {
		includeDeadline(c.termination.signalAt)
		includeDeadline(c.awaitedUntil)
		if c.state == childBooting && s.isJobMode() {
			includeDeadline(c.startedAt.add(jobMinUptime))
		}
	}
	for _, slot := range s.slots {
		includeDeadline(slot.retryAt)
		includeDeadline(slot.earliestRetryAt)
	}
	for _, g := range s.generations {
		includeDeadline(g.retryAt)
		includeDeadline(g.killAt)
	}
	includeDeadline(s.rollout.retryAt)
	includeDeadline(s.rollout.stepDeadline)
	return deadline
}
