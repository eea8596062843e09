package main

import "time"

// A termination is the progress of stopping one worker: a drain request, then SIGTERM, then SIGKILL.
// Its methods only schedule the steps; signalWorkers sends the signals.
type termination struct {
	reason      string // empty until a stop is requested
	forced      bool   // the drain was skipped or timed out
	isUnlimited bool   // the drain has no timeout: see limitDrains
	nextSignal  stopSignal
	signalAt    monotonicTime // when nextSignal is due, or noDeadline
}

type stopSignal int

const (
	signalDrain stopSignal = iota
	signalTerm
	signalKill
	signalNone
)

func (t *termination) isRequested() bool { return t.reason != "" }

// requestDrain schedules a graceful stop, unless a stop is already requested.
func (t *termination) requestDrain(reason string, now monotonicTime) {
	if !t.isRequested() {
		t.reason, t.signalAt = reason, now
	}
}

// awaitDrain records that the worker is already draining, and schedules SIGTERM for deadline.
func (t *termination) awaitDrain(reason string, deadline monotonicTime) {
	if !t.isRequested() {
		t.reason = reason
	}
	if !t.forced {
		t.nextSignal, t.signalAt = signalTerm, deadline
	}
}

// forceStop skips the rest of the drain, and schedules SIGTERM for termAt unless it was already sent.
func (t *termination) forceStop(reason string, termAt monotonicTime) {
	t.reason, t.forced = reason, true
	if t.nextSignal <= signalTerm {
		t.nextSignal, t.signalAt = signalTerm, termAt
	}
}

// escalateSignal returns the signal that is due, and schedules the next one.
func (t *termination) escalateSignal(now monotonicTime, drainTimeout time.Duration) stopSignal {
	due := t.nextSignal
	t.nextSignal++
	switch due {
	case signalDrain:
		if t.signalAt = now.add(drainTimeout); t.isUnlimited {
			t.signalAt = noDeadline
		}
	case signalTerm:
		t.forced, t.signalAt = true, now.add(killDelay)
	default:
		t.forced, t.signalAt = true, noDeadline
	}
	return due
}
