package main

import (
	"testing"
	"time"
)

func TestShouldRebalance(t *testing.T) {
	const now = monotonicTime(time.Hour)
	justIdle, longIdle := now.add(-peerIdleThreshold/2), now.add(-2*peerIdleThreshold)
	for _, c := range []struct {
		idleSince                       monotonicTime
		isDelayed, canScaleUp, expected bool
	}{
		{longIdle, false, false, true},
		{justIdle, false, false, false},
		{justIdle, true, false, true},
		{noDeadline, true, false, false},
		{noDeadline, true, true, true},
		{noDeadline, false, true, false},
	} {
		if got := shouldRebalance(peerSummary{idleSince: c.idleSince}, now, c.isDelayed, c.canScaleUp); got != c.expected {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestShouldConsolidate(t *testing.T) {
	for _, c := range []struct {
		peerSince, ownSince monotonicTime
		readyCount          int
		expected            bool
	}{
		{1, 2, 0, true},
		{1, 2, 1, false},
		{2, 2, 0, false},
		{noDeadline, 2, 0, false},
	} {
		if got := shouldConsolidate(peerSummary{acceptingSince: c.peerSince}, c.ownSince, c.readyCount); got != c.expected {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestComputeHandoffCount(t *testing.T) {
	const now = monotonicTime(time.Hour)
	waiting := []*conn{{queuedAt: now}, {queuedAt: now.add(time.Second)}, {queuedAt: now.add(2 * time.Second)}}
	for _, c := range []struct {
		name                             string
		peers                            peerSummary
		processes, queueLength, expected int
	}{
		{"no peer has a waiting request", peerSummary{idleSince: noDeadline, oldestWaitingAt: noDeadline}, 8, 0, 3},
		{"a peer's is slightly older than the second", peerSummary{idleSince: noDeadline, oldestWaitingAt: now.add(time.Second) - 1}, 8, 0, 2},
		{"a peer's is much older", peerSummary{idleSince: noDeadline, oldestWaitingAt: now / 2}, 8, 0, 0},
		{"another peer is idle", peerSummary{idleSince: now, oldestWaitingAt: now / 2}, 8, 0, 3},
		{"the queue is almost full", peerSummary{idleSince: now, oldestWaitingAt: noDeadline}, 8, 63, 1},
		{"the queue is overfull", peerSummary{idleSince: now, oldestWaitingAt: noDeadline}, 8, 70, 0},
		{"a pool of one", peerSummary{idleSince: noDeadline, oldestWaitingAt: noDeadline}, 1, 0, 0},
		{"a pool of one in a reload", peerSummary{idleSince: now, oldestWaitingAt: noDeadline}, 1, 0, 3},
	} {
		if got := computeHandoffCount(c.peers, waiting, c.processes, c.queueLength); got != c.expected {
			t.Errorf("%s: got %d, expected %d", c.name, got, c.expected)
		}
	}
}
