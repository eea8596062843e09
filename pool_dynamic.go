package main

import (
	"cmp"
	"slices"
)

const maxSpawnRate = 32

// A dynamicPool keeps the number of idle workers between minSpare and maxSpare.
type dynamicPool struct{ minSpare, maxSpare int }

func (p dynamicPool) planScaling(stats poolStats) scalingPlan {
	switch spawnRate := max(stats.spawnRate, 1); {
	case stats.desiredCount == 0:
		return scalingPlan{spawnCount: min((p.minSpare+p.maxSpare)/2, stats.freeSlotCount)}
	case !stats.isTick:
		return scalingPlan{spawnRate: stats.spawnRate}
	case len(stats.idle)+stats.startingCount < p.minSpare:
		return scalingPlan{spawnCount: min(spawnRate, stats.freeSlotCount), spawnRate: min(2*spawnRate, maxSpawnRate), atMaxWorkers: stats.freeSlotCount == 0}
	case len(stats.idle) > p.maxSpare:
		oldest := slices.MaxFunc(stats.idle, func(a, b idleWorker) int { return cmp.Compare(a.age, b.age) })
		return scalingPlan{workerToStop: &oldest}
	default:
		return scalingPlan{}
	}
}
