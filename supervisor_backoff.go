package main

import "time"

const (
	initialBackoff     = 100 * time.Millisecond
	maxBackoffShift    = 8                // the maximum backoff is initialBackoff << 8 = 25.6 s
	backoffResetUptime = 10 * time.Second // this much uptime resets failureCount
)

// A backoff is an exponential delay between consecutive failures of a process and its restarts.
type backoff struct {
	failureCount int
	retryAt      monotonicTime
}

// recordFailure counts the failure of a process that started at startedAt, and returns the delay until retryAt.
func (b *backoff) recordFailure(startedAt, now monotonicTime) time.Duration {
	if now.sub(startedAt) >= backoffResetUptime {
		b.failureCount = 0
	}
	delay := initialBackoff << min(b.failureCount, maxBackoffShift)
	b.failureCount++
	b.retryAt = now.add(delay)
	return delay
}

// applyBackoff records c's failure and returns the delay until the next attempt. A replacement uses the
// rollout's backoff, so that a broken release does not delay the respawns of the slot's current generation.
func (s *supervisor) applyBackoff(c *child, wasInRequest bool) time.Duration {
	if s.isReplacement(c) {
		return s.rollout.recordFailure(c.startedAt, s.now)
	}
	if c.isSurge {
		return 0
	}
	slot, healthySince := &s.slots[c.slot], c.startedAt
	if c.state == childServing { // the uptime of recycled predecessors counts toward backoffResetUptime
		healthySince = min(healthySince, slot.retryAt)
	}
	delay := slot.recordFailure(healthySince, s.now)
	slot.earliestRetryAt = slot.retryAt
	if wasInRequest {
		slot.earliestRetryAt = s.now.add(initialBackoff)
	}
	return delay
}

// shortenBackoffs ends the backoffs that follow a crash inside a request if a connection is pending and
// no worker is idle. Otherwise a client could keep every slot empty by repeating that request.
func (s *supervisor) shortenBackoffs() {
	for i := range s.slots {
		slot := &s.slots[i]
		switch {
		case s.now >= slot.retryAt || s.now < slot.earliestRetryAt:
		case s.findWorker(s.isIdle) == nil && s.processes.hasPendingConns():
			slot.retryAt = s.now
		default:
			s.scaler.recheckSoon = true
		}
	}
}
