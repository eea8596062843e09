package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// recordExit counts and logs the exit of c, applies its backoff, and clears its scoreboard entry.
func (s *supervisor) recordExit(c *child, cause string) {
	slot, entry := &s.slots[c.slot], s.entryFor(c)
	totals := counters{Handled: entry.handled.Load(), Errors: entry.errors.Load()}
	slot.add(totals)
	s.exitedResponses.addMetrics(&entry.responses)
	if totals.Handled > 0 {
		s.shutdown.spawnCount = 0
	}
	// A request that crashes its worker counts as an error, so it does not reset the backoff.
	if totals.Handled > totals.Errors && !c.isSurge {
		slot.failureCount = 0
	}
	if s.isOndemand() && !c.isSurge {
		slot.desired = false
	}

	// A job's drain request is SIGTERM, so dying of that signal is a valid response.
	drained := c.termination.isRequested() && (cause == "" || s.isJobMode() && cause == "signal SIGTERM")
	scriptEnded := cause == "" && c.state == childServing
	if c.failure == "" && (c.termination.forced || drained || scriptEnded) || s.shutdown.failure != nil {
		s.recordExpectedExit(c, totals.Handled)
		if c.termination.forced && cause != "" {
			s.reportKilledWork(c, c.termination.reason)
		}
	} else {
		s.recordCrash(c, cause)
	}
	entry.clear()
}

func (s *supervisor) recordExpectedExit(c *child, handledCount int64) {
	slot, message := &s.slots[c.slot], "worker retired"
	if c.termination.forced {
		slot.Crashes++
		message = "worker terminated"
	} else {
		slot.Recycles++
	}
	logs.master.Info(message, "pid", c.pid, "slot", c.slot, "generation", c.gen.id,
		"reason", cmp.Or(c.termination.reason, "script ended"), "handled", handledCount)
	switch {
	case !s.isJobMode() || c.isSurge:
	case !c.termination.isRequested() && s.now.sub(c.startedAt) < jobMinUptime: // it must not restart in a busy loop
		slot.recordFailure(c.startedAt, s.now)
		slot.earliestRetryAt = slot.retryAt
	default:
		slot.failureCount = 0
	}
}

// reportKilledWork logs the request or job, if any, that was lost because the master killed c.
func (s *supervisor) reportKilledWork(c *child, reason string) {
	attrs := []any{"pid", c.pid, "slot", c.slot, "generation", c.gen.id, "reason", reason}
	var work string
	switch method, path := s.entryFor(c).getCurrentRequest(); {
	case c.state != childServing:
		return
	case s.isJobMode():
		logs.master.Error("job killed", append(attrs, "script", s.cfg.Entrypoint)...)
		work = "a job of " + s.cfg.Entrypoint
	case s.isTransferring(c):
		logs.master.Error("responses to slow clients aborted", attrs...)
		return
	case method != "":
		logs.master.Error("request killed", c.appendBacktrace(append(attrs, s.getRequestAttrs(c)...))...)
		work = method + " " + path
	default:
		return
	}
	if reason == "reload" {
		s.processes.reportReloadKill(fmt.Sprintf("killed %s in worker %d: %s", work, c.pid, s.formatTimeout("drain")))
	}
}

func (s *supervisor) recordCrash(c *child, cause string) {
	reason := cmp.Or(c.failure, cause, "the worker exited before it was ready")
	if c.failure != "" && strings.HasPrefix(cause, "signal") && !c.termination.forced {
		reason += ", and then " + cause
	}
	if c.state == childBooting && c.gen.id == firstGenerationID && !s.shutdown.stopping && !s.hasServedRequest() {
		s.abortStartup(reason)
		return
	}
	s.slots[c.slot].Crashes++
	// An ondemand pool may fork no further worker for a long time, and a crash does not show that a fork would fail.
	if !c.isSurge && (c.state < childServing || !s.isOndemand()) {
		s.lastWorkerFailed = true
	}
	requestAttrs := s.getRequestAttrs(c)
	delay := s.applyBackoff(c, requestAttrs != nil)
	message := "worker crashed"
	if c.state < childServing {
		message = "worker failed to boot"
		s.onRolloutBootFailure(c, reason)
		s.onTakeoverFailure(reason)
	}
	attrs := append([]any{"pid", c.pid, "slot", c.slot, "generation", c.gen.id, "cause", reason}, requestAttrs...)
	logs.master.Error(message, c.appendBacktrace(append(attrs, "retry_in", delay))...)
}

func (c *child) appendBacktrace(attrs []any) []any {
	if c.backtrace == "" {
		return attrs
	}
	return append(attrs, "backtrace", c.backtrace)
}

// hasServedRequest reports whether any worker has sent a status below 500 or, in job mode, has been ready.
// After a restart it is always true.
func (s *supervisor) hasServedRequest() bool {
	hasSucceeded := func(c *child) bool { return s.entryFor(c).handled.Load() > s.entryFor(c).errors.Load() }
	return s.takeover.isRestart || s.isJobMode() && s.wasReady || s.findWorker(hasSucceeded) != nil ||
		slices.ContainsFunc(s.slots, func(slot slot) bool { return slot.Handled > slot.Errors })
}

// getRequestAttrs returns the log attributes of c's current request, or nil if it has none.
func (s *supervisor) getRequestAttrs(c *child) []any {
	if method, path := s.entryFor(c).getCurrentRequest(); method != "" {
		return []any{"method", method, "path", path}
	}
	return nil
}
