package main

// tryAcquireExitPermit reports whether the worker that owns entry own may stop serving for a planned reason, such as a
// recycling limit. That requires minServingCount other workers to keep serving. After false, the worker must keep serving.
// Each worker sets its flag before it reads the others, so concurrent callers cannot count on each other.
func (s scoreboard) tryAcquireExitPermit(own *scoreboardEntry) bool {
	own.isExiting.Store(true)
	var servingCount int64
	for i := range s.entries {
		// isExiting is read first, because releaseExitPermit clears it after the state has changed.
		if e := &s.entries[i]; !e.isExiting.Load() && e.isServing() {
			servingCount++
		}
	}
	if servingCount < s.minServingCount.Load() {
		own.releaseExitPermit()
		return false
	}
	return true
}

func (e *scoreboardEntry) isServing() bool {
	state := e.state.Load()
	return state == entryIdle || state == entryBusy || state == entryAtConnLimit
}

// releaseExitPermit is for a worker that serves again, or that has entered entryStarting to boot again in the same process.
func (e *scoreboardEntry) releaseExitPermit() { e.isExiting.Store(false) }
