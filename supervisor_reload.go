package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
)

const (
	maxPendingGenerations  = 2 // engines of reloads that start concurrently
	maxConsecutiveFailures = 2 // skipped slots after which a rollout is abandoned

	minOpcacheReloadDelay = 10 * time.Second
	maxOpcacheReloadDelay = time.Hour
)

// A rollout is the state of a rolling reload. A newer generation can be pending while target is being rolled out.
type rollout struct {
	pending []*generation // generations whose engine is starting, oldest first
	target  *generation   // the generation whose workers are replacing the others, or nil

	slot         int           // the slot that the current step replaces
	stepDeadline monotonicTime // 0 between steps
	backoff                    // of the current step's replacement worker

	skipped             map[int]bool // slots that keep their old worker
	consecutiveFailures int
	lastFailure         string
}

// An opcacheBackoff limits the rate of the reloads that reloadForOpcache starts.
type opcacheBackoff struct {
	delay      time.Duration
	reloadedAt monotonicTime
}

func (s *supervisor) isReloading() bool { return len(s.rollout.pending) > 0 || s.rollout.target != nil }

// onReload starts a reload and returns the id of its generation, or 0 during a shutdown.
func (s *supervisor) onReload() int {
	if s.shutdown.stopping {
		return 0
	}
	// Keep the newest pending generation, which has the current files, and the oldest,
	// so that one engine finishes starting even if reloads arrive continuously.
	r := &s.rollout
	if last := len(r.pending) - 1; len(r.pending) == maxPendingGenerations {
		r.pending[last].discarded, r.pending = true, r.pending[:last]
	}
	r.pending = append(r.pending, s.addGeneration())
	logs.master.Info("reloading", "generation", s.latestGeneration)
	if s.state == serviceReloading {
		s.processes.notifyState(s.state) // systemd expects RELOADING=1 for each reload
	}
	s.updateState()
	return s.latestGeneration
}

func (s *supervisor) isPending(g *generation) bool { return slices.Contains(s.rollout.pending, g) }

// findOlderReload returns the id of the newest generation below generationID whose reload is in progress, or 0.
func (s *supervisor) findOlderReload(generationID int) (id int) {
	for _, g := range s.generations {
		if g.id < generationID && (g == s.rollout.target || s.isPending(g)) {
			id = g.id
		}
	}
	return id
}

func (s *supervisor) beginRollout(g *generation) {
	s.clearRolloutTarget()
	i := slices.Index(s.rollout.pending, g)
	for _, superseded := range s.rollout.pending[:i] {
		superseded.discarded = true
	}
	s.rollout = rollout{pending: s.rollout.pending[i+1:], target: g, skipped: map[int]bool{}}
}

func (s *supervisor) clearRolloutTarget() {
	// An ondemand generation stays usable without a ready worker, since it forks none until there is traffic.
	if old := s.rollout.target; old != nil && !old.hadReadyWorker && !s.isOndemand() {
		old.discarded = true
	}
	if c := s.findWorker(s.isReplacement); c != nil {
		c.termination.requestDrain("reload", s.now)
	}
	s.rollout = rollout{pending: s.rollout.pending}
}

// isReplacement reports whether c is booting to take over the slot of the rollout's current step.
func (s *supervisor) isReplacement(c *child) bool {
	return c.isSurge && c.gen == s.rollout.target && c.state < childServing
}

// advanceRollout replaces one slot at a time: start a new worker, wait until it serves, drain the old one.
// The drains of workers that are inside a long request overlap the following steps.
func (s *supervisor) advanceRollout() {
	r := &s.rollout
	if r.target == nil {
		return
	}
	if r.stepDeadline != 0 && s.now >= r.stepDeadline {
		if s.skipSlot(); r.consecutiveFailures == maxConsecutiveFailures {
			s.endRollout()
			return
		}
	}
	if s.findWorker(s.blocksNextStep) != nil {
		return
	}
	if r.stepDeadline == 0 {
		if r.slot = s.selectNextSlot(); r.slot < 0 {
			isDraining := func(c *child) bool {
				return c.gen != r.target && c.termination.isRequested() && !c.termination.isUnlimited && !s.isTransferring(c)
			}
			if s.findWorker(isDraining) == nil {
				s.endRollout()
			}
			return
		}
		if s.isOndemand() {
			s.drainOldWorker(s.listSlotWorkers()[r.slot])
			s.scaler.recheckSoon = true // the next step may be due at once
			return
		}
		if !s.hasSpareEntry() {
			return
		}
		r.stepDeadline, r.backoff, r.lastFailure = s.now.add(s.cfg.ControlTimeout), backoff{}, ""
	}
	if s.now >= r.retryAt && r.target.engine == engineUp && s.hasSpareEntry() {
		s.spawnChild(r.target, r.slot, true)
	}
}

// blocksNextStep reports whether the rollout must wait for c to finish its boot or to exit.
func (s *supervisor) blocksNextStep(c *child) bool {
	isNew := c.isSurge || s.isOndemand() && c.gen == s.rollout.target
	return isNew && c.state < childServing || s.now < c.awaitedUntil
}

// selectNextSlot returns the next slot to replace, or -1 if none is left. Slots with an idle worker or
// with none come first, because their steps take the least time; then the oldest generation comes first.
func (s *supervisor) selectNextSlot() int {
	r := &s.rollout
	next, nextRank := -1, math.MaxInt
	for i, c := range s.listSlotWorkers() {
		rank := math.MaxInt
		switch {
		case !s.slots[i].desired || r.skipped[i]:
		case c == nil:
			if !r.target.hadReadyWorker && !s.isOndemand() { // fillSlots does not use the target yet
				rank = 0
			}
		case c.gen == r.target || s.isOndemand() && c.termination.isRequested():
		case s.isIdle(c):
			rank = c.gen.id
		default:
			rank = r.target.id + c.gen.id
		}
		if rank < nextRank {
			next, nextRank = i, rank
		}
	}
	return next
}

// promoteSurgeWorker assigns the slot to the replacement c. The slot's previous worker becomes a surge worker and drains.
func (s *supervisor) promoteSurgeWorker(c *child) {
	if old := s.listSlotWorkers()[c.slot]; old != nil {
		old.isSurge = true
		s.drainOldWorker(old)
	}
	c.isSurge, s.slots[c.slot].desired = false, true
	s.rollout.stepDeadline, s.rollout.consecutiveFailures = 0, 0
}

// drainOldWorker drains c. The next step waits briefly for c's exit, which limits the pool's memory, unless c is
// inside a request that has already taken longer than that. All these waits add up to a quarter of the control timeout at most.
func (s *supervisor) drainOldWorker(c *child) {
	if !c.termination.isRequested() {
		c.termination.isUnlimited = s.rollout.target.isAutomatic
	}
	c.termination.requestDrain("reload", s.now)
	since := s.now
	if entry := s.entryFor(c); entry.state.Load() == entryBusy {
		since = min(since, monotonicTime(entry.stateSince.Load()))
	}
	c.awaitedUntil = since.add(s.cfg.ControlTimeout / 4 / time.Duration(len(s.slots)))
}

func (s *supervisor) skipSlot() {
	r := &s.rollout
	if r.lastFailure == "" {
		r.lastFailure = s.formatTimeout("boot")
	}
	logs.master.Warn("a replacement worker did not become ready; the slot keeps its old worker", "slot", r.slot, "generation", r.target.id, "cause", r.lastFailure)
	s.processes.endReload(r.target.id, errors.New(r.lastFailure))
	if c := s.findWorker(s.isReplacement); c != nil {
		c.termination.forceStop("hung boot", s.now)
	}
	r.skipped[r.slot], r.stepDeadline = true, 0
	r.consecutiveFailures++
}

func (s *supervisor) endRollout() {
	r := s.rollout
	s.clearRolloutTarget()
	if len(r.skipped) > 0 {
		s.failReload(r.target, fmt.Sprintf("%d of the new workers failed to boot, so their slots keep the old workers", len(r.skipped)))
		return
	}
	logs.master.Info("reload finished", "generation", r.target.id)
	s.processes.endReload(r.target.id, nil)
}

func (s *supervisor) failReload(g *generation, reason string) {
	logs.master.Error("reload failed", "generation", g.id, "cause", reason)
	s.processes.endReload(g.id, errors.New(reason))
}

// onRolloutBootFailure applies the failed boot of c to the reload that created c's generation, if any.
func (s *supervisor) onRolloutBootFailure(c *child, reason string) {
	g := c.gen
	if s.isReplacement(c) {
		s.rollout.lastFailure = reason
		s.processes.endReload(g.id, errors.New(reason))
	} else if s.isOndemand() && c.state == childBooting && !g.hadReadyWorker && !g.discarded && g != s.findLastGoodGeneration() {
		if g.discarded = true; g == s.rollout.target {
			s.clearRolloutTarget()
		}
		s.failReload(g, "the first new worker cannot boot, so the previous generation stays in use: "+reason)
	}
}

// reloadForOpcache starts a reload when OPcache has a restart pending, which a long-running script blocks forever.
// The delay between such reloads doubles, so that a cache that is too small does not cause a reload loop.
func (s *supervisor) reloadForOpcache() {
	elapsed := s.now.sub(s.opcacheBackoff.reloadedAt)
	if !s.findSpawnGeneration().opcacheRestartPending || s.isReloading() || elapsed < s.opcacheBackoff.delay {
		return
	}
	logs.master.Warn("OPcache was reset or is full, so the pool is reloaded; if this recurs, raise opcache.memory_consumption")
	if elapsed > 2*maxOpcacheReloadDelay {
		s.opcacheBackoff.delay = 0
	}
	s.opcacheBackoff.delay = min(max(2*s.opcacheBackoff.delay, minOpcacheReloadDelay), maxOpcacheReloadDelay)
	s.opcacheBackoff.reloadedAt = s.now
	s.onReload()
}
