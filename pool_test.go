package main

import (
	"reflect"
	"testing"
	"time"
)

func TestScalingPolicies(t *testing.T) {
	young := idleWorker{slot: 1, age: time.Second, idleFor: time.Second}
	old := idleWorker{slot: 2, age: time.Hour, idleFor: 2 * time.Second}
	longestIdle := idleWorker{slot: 3, age: time.Minute, idleFor: 10 * time.Second}
	dynamic, ondemand := dynamicPool{minSpare: 2, maxSpare: 2}, ondemandPool{10 * time.Second}
	for _, test := range []struct {
		name     string
		policy   scalingPolicy
		stats    poolStats
		expected scalingPlan
	}{
		{"static fills every free slot", staticPool{}, poolStats{desiredCount: 1, freeSlotCount: 3}, scalingPlan{spawnCount: 3}},
		{"static keeps its idle workers", staticPool{}, poolStats{desiredCount: 1, idle: []idleWorker{longestIdle}, isTick: true}, scalingPlan{}},

		{"dynamic starts at the midpoint of its spare range", dynamicPool{2, 6}, poolStats{freeSlotCount: 8}, scalingPlan{spawnCount: 4}},
		{"dynamic acts only on a tick", dynamic, poolStats{desiredCount: 2, freeSlotCount: 6, spawnRate: 4}, scalingPlan{spawnRate: 4}},
		{"dynamic's initial spawn rate is one", dynamic, poolStats{desiredCount: 2, freeSlotCount: 6, isTick: true}, scalingPlan{spawnCount: 1, spawnRate: 2}},
		{"dynamic's spawn rate doubles", dynamic, poolStats{desiredCount: 2, freeSlotCount: 60, isTick: true, spawnRate: 4}, scalingPlan{spawnCount: 4, spawnRate: 8}},
		{"dynamic's spawn rate stops at 32", dynamic, poolStats{desiredCount: 2, freeSlotCount: 60, isTick: true, spawnRate: 32}, scalingPlan{spawnCount: 32, spawnRate: 32}},
		{"dynamic's spawn rate is limited to the free slots", dynamic, poolStats{desiredCount: 2, freeSlotCount: 3, isTick: true, spawnRate: 8}, scalingPlan{spawnCount: 3, spawnRate: 16}},
		{"dynamic's spawn rate resets with enough idle workers", dynamic, poolStats{desiredCount: 2, freeSlotCount: 3, isTick: true, spawnRate: 8, idle: []idleWorker{young, old}}, scalingPlan{}},
		{"dynamic counts starting workers as idle", dynamic, poolStats{desiredCount: 4, freeSlotCount: 3, startingCount: 2, isTick: true}, scalingPlan{}},
		{"dynamic reports that it has no free slot", dynamic, poolStats{desiredCount: 8, isTick: true}, scalingPlan{spawnRate: 2, atMaxWorkers: true}},
		{"dynamic stops the oldest idle worker", dynamic, poolStats{desiredCount: 3, isTick: true, idle: []idleWorker{young, old, longestIdle}}, scalingPlan{workerToStop: &old}},

		{"ondemand forks nothing without pending connections", ondemand, poolStats{freeSlotCount: 4}, scalingPlan{pollListeners: true}},
		{"ondemand forks one for a pending connection", ondemand, poolStats{freeSlotCount: 4, pendingCount: 1}, scalingPlan{spawnCount: 1, recheckSoon: true}},
		{"ondemand forks for each connection without a starting worker", ondemand, poolStats{desiredCount: 2, freeSlotCount: 9, startingCount: 2, pendingCount: 7}, scalingPlan{spawnCount: 5, recheckSoon: true}},
		{"ondemand's forks are limited to the free slots", ondemand, poolStats{freeSlotCount: 4, pendingCount: 7}, scalingPlan{spawnCount: 4, recheckSoon: true}},
		{"ondemand leaves a connection to an idle worker", ondemand, poolStats{desiredCount: 1, freeSlotCount: 3, pendingCount: 1, idle: []idleWorker{young}}, scalingPlan{}},
		{"ondemand leaves a connection to a starting worker", ondemand, poolStats{desiredCount: 1, freeSlotCount: 3, startingCount: 1, pendingCount: 1}, scalingPlan{recheckSoon: true}},
		{"ondemand does not poll without a free slot", ondemand, poolStats{desiredCount: 4, pendingCount: 1}, scalingPlan{atMaxWorkers: true}},
		{"ondemand stops a worker idle past the timeout", ondemand, poolStats{desiredCount: 2, idle: []idleWorker{old, longestIdle}}, scalingPlan{workerToStop: &longestIdle}},
	} {
		if got := test.policy.planScaling(test.stats); !reflect.DeepEqual(got, test.expected) {
			t.Errorf("%s: got %+v, expected %+v", test.name, got, test.expected)
		}
	}
}

func TestBackoffDoublesToMaximumAndResetsAfterUptime(t *testing.T) {
	var b backoff
	for _, expected := range []time.Duration{100, 200, 400, 800, 1600, 3200, 6400, 12800, 25600, 25600} {
		if got := b.recordFailure(0, monotonicTime(time.Second)); got != expected*time.Millisecond {
			t.Fatalf("after %d quick crashes: got %v, expected %d ms", b.failureCount, got, expected)
		}
	}
	if got := b.recordFailure(0, monotonicTime(backoffResetUptime)); got != initialBackoff {
		t.Errorf("after backoffResetUptime: got %v", got)
	}
}
