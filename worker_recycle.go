package main

import (
	"time"

	"rapira/phpembed"
)

// exitPermitRetryDelay is how often an idle worker that has reached a recycling limit tries to acquire an exit permit.
const exitPermitRetryDelay = 100 * time.Millisecond

// getLifetimeDeadline returns when this worker reaches pool.max_lifetime_secs, or noDeadline.
func (w *worker) getLifetimeDeadline() monotonicTime {
	if w.spawnRequest.LifetimeDeadline == 0 || w.phase >= phaseDraining {
		return noDeadline
	}
	return monotonicTime(w.spawnRequest.LifetimeDeadline)
}

// computeRecycleDeadline returns when an idle worker must call shouldExit again, or noDeadline.
func (w *worker) computeRecycleDeadline() monotonicTime {
	if w.now < w.exitPermitRetryAt {
		return w.exitPermitRetryAt
	}
	return w.getLifetimeDeadline()
}

func hasReachedMaxRequests(limits *phpembed.SpawnRequest, requestCount int64) bool {
	return limits.MaxRequests != 0 && requestCount >= limits.MaxRequests
}

// checkRecycleLimits returns the name of the key whose limit a worker has reached, or "".
func checkRecycleLimits(limits *phpembed.SpawnRequest, requestCount, memoryBytes int64, now monotonicTime) string {
	switch {
	case limits.MaxMemory != 0 && requestCount > 0 && memoryBytes > limits.MaxMemory:
		return "max_memory_mb"
	case hasReachedMaxRequests(limits, requestCount):
		return "max_requests"
	case limits.LifetimeDeadline != 0 && int64(now) >= limits.LifetimeDeadline:
		return "max_lifetime_secs"
	}
	return ""
}

// shouldExit reports, between requests, whether PHP must end. It tells the master when that is due to a recycling limit.
func (w *worker) shouldExit() bool {
	if w.phase >= phaseDraining {
		return w.phase >= phaseExiting || w.isDrained()
	}
	reason := checkRecycleLimits(&w.spawnRequest, w.php.requestCount, phpembed.MemoryUsage(), w.now)
	if reason == "" || w.isPoolStopping() {
		return false
	}
	// pool.max_requests is never exceeded, because it also bounds how many requests share a process.
	if hasReachedMaxRequests(&w.spawnRequest, w.php.requestCount) {
		w.entry.isExiting.Store(true)
	} else if !w.scoreboard.tryAcquireExitPermit(w.entry) {
		w.exitPermitRetryAt = w.now.add(exitPermitRetryDelay)
		return false
	}
	sendToMaster(phpembed.MsgExiting, reason)
	return true
}
