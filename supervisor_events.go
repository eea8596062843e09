package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"
)

// The supervisor's event handlers. A cause parameter is the result of formatWaitStatus: empty for exit status 0.

// setTime sets the time of the events that follow.
func (s *supervisor) setTime(now monotonicTime) { s.now = now }

func (s *supervisor) onStop() {
	if s.shutdown.stopping {
		return
	}
	logs.master.Info("stopping")
	s.shutdown.stopping, s.shutdown.deadline = true, s.now.add(s.cfg.ControlTimeout)
	s.scoreboard.stopping.Store(true)
	s.processes.stopListening()
	s.rollout = rollout{}
	s.processes.endReload(s.latestGeneration, cmp.Or(s.shutdown.failure, errors.New("the master is stopping")))
	for _, c := range s.children {
		c.termination.requestDrain("stop", s.now)
	}
}

// abortStartup shuts the master down with exitBoot. It is for a boot failure before the pool has served a request.
func (s *supervisor) abortStartup(reason string) {
	if s.shutdown.stopping {
		return
	}
	s.shutdown.failure = &exitError{exitBoot, fmt.Errorf("the application cannot boot: %s", reason)}
	s.onStop()
	for _, c := range s.children {
		if c.state < childServing {
			c.termination.forceStop("stop", s.now)
		}
	}
}

func (s *supervisor) onEngineReady(g *generation) {
	if g.engine != engineStarting {
		return
	}
	logs.master.Info("engine is up", "pid", g.pid, "generation", g.id)
	g.engine, g.killAt, g.engineWasReady = engineUp, noDeadline, true
	s.wasReady = s.wasReady || s.isOndemand()
	if s.isPending(g) {
		s.beginRollout(g)
	}
}

// onEngineFailure records the error that an engine reports before it exits. The first one is the most specific.
func (s *supervisor) onEngineFailure(g *generation, message string) {
	g.failure = cmp.Or(g.failure, message)
}

func (s *supervisor) onEngineExit(g *generation, cause string) {
	previousState, pid := g.engine, g.pid
	g.engine, g.pid, g.killAt = engineDown, 0, noDeadline
	reason := cmp.Or(g.failure, "the engine exited with "+cmp.Or(cause, "exit status 0"))
	switch {
	case previousState == engineClosing:
		logs.master.Info("engine exited", "pid", pid, "generation", g.id)
	case s.isPending(g):
		s.rollout.pending = slices.DeleteFunc(s.rollout.pending, func(other *generation) bool { return other == g })
		g.discarded = true
		s.failReload(g, "the new engine failed to start, and nothing has changed: "+reason)
	case !g.engineWasReady && g.id == firstGenerationID && !s.takeover.isRestart:
		s.abortStartup(reason)
	default:
		s.onTakeoverFailure(reason)
		logs.master.Error("engine died", "pid", pid, "generation", g.id, "cause", reason, "retry_in", g.recordFailure(g.startedAt, s.now))
	}
}

func (s *supervisor) onWorkerStarted(c *child, pid int) {
	c.state, c.pid = childBooting, pid
	logs.master.Debug("worker started", "pid", pid, "slot", c.slot, "generation", c.gen.id)
}

func (s *supervisor) onReady(c *child) {
	if c.state != childBooting {
		return
	}
	logs.master.Info("worker is ready", "pid", c.pid, "slot", c.slot, "generation", c.gen.id)
	c.state, s.wasReady, s.lastWorkerFailed = childServing, true, false
	c.gen.bootCPUTime = max(s.processes.readCPUTime(c.pid), time.Millisecond)
	if !c.gen.hadReadyWorker && !c.gen.discarded && c.gen.id > firstGenerationID {
		for i := range s.slots {
			s.slots[i].backoff = backoff{} // the failures belong to the previous release
		}
	}
	c.gen.hadReadyWorker = true
	s.takeover.readyCount++
	if c.isSurge && !c.termination.isRequested() {
		s.promoteSurgeWorker(c)
	}
}

// onFailure records the error that a worker reports before it exits.
func (s *supervisor) onFailure(c *child, message string) { c.failure = message }

func (s *supervisor) onBacktrace(c *child, backtrace string) { c.backtrace = backtrace }

// onOpcacheRestartPending records that c's generation needs a new engine for OPcache to work again.
func (s *supervisor) onOpcacheRestartPending(c *child) { c.gen.opcacheRestartPending = true }

// onWorkerExiting handles a worker that has started to drain on its own, for example at a recycling limit.
func (s *supervisor) onWorkerExiting(c *child, reason string) {
	if !c.termination.isRequested() && c.state == childServing {
		c.termination.awaitDrain(cmp.Or(reason, "recycle"), s.now.add(s.cfg.ControlTimeout))
	}
}

func (s *supervisor) onExit(c *child, cause string) {
	if s.isJobMode() && cause == "" && c.failure == "" {
		s.onReady(c) // a script that finished successfully within jobMinUptime
	}
	s.recordExit(c, cause)
	s.children = slices.DeleteFunc(s.children, func(other *child) bool { return other == c })
}
