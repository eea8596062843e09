package main

import "time"

// A scalingPolicy decides how the pool's size should change. It does no I/O and reads no clock.
type scalingPolicy interface{ planScaling(poolStats) scalingPlan }

// A poolStats is the input of a scalingPolicy.
type poolStats struct {
	desiredCount  int // slots that have a worker or should get one
	freeSlotCount int // other slots that are empty and not in backoff
	startingCount int
	idle          []idleWorker
	pendingCount  int  // connections that are waiting for a worker
	isTick        bool // reconcileInterval has elapsed since the last tick
	spawnRate     int  // from the previous scalingPlan
}

type idleWorker struct {
	slot         int
	age, idleFor time.Duration
}

type scalingPlan struct {
	spawnCount    int
	workerToStop  *idleWorker
	spawnRate     int  // workers to fork at the next tick if the pool still needs more
	atMaxWorkers  bool // the pool needs more workers but has no free slot
	pollListeners bool // plan again as soon as a connection is pending
	recheckSoon   bool // plan again after recheckInterval
}

func newScalingPolicy(cfg *config) scalingPolicy {
	switch cfg.PoolMode {
	case poolDynamic:
		return dynamicPool{cfg.MinSpare, cfg.MaxSpare}
	case poolOndemand:
		return ondemandPool{cfg.IdleTimeout}
	default:
		return staticPool{}
	}
}
