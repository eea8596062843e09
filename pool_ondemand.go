package main

import (
	"cmp"
	"slices"
	"time"
)

// An ondemandPool forks one worker for each pending connection, and stops those that have been idle for idleTimeout.
type ondemandPool struct{ idleTimeout time.Duration }

func (p ondemandPool) planScaling(stats poolStats) scalingPlan {
	switch {
	case len(stats.idle) > 0:
		longestIdle := slices.MaxFunc(stats.idle, func(a, b idleWorker) int { return cmp.Compare(a.idleFor, b.idleFor) })
		if longestIdle.idleFor < p.idleTimeout {
			return scalingPlan{}
		}
		return scalingPlan{workerToStop: &longestIdle}
	case stats.freeSlotCount == 0:
		return scalingPlan{atMaxWorkers: stats.pendingCount > stats.startingCount}
	case stats.pendingCount > 0: // the listeners stay readable until a worker is ready, so polling them would busy-loop
		return scalingPlan{spawnCount: min(max(stats.pendingCount-stats.startingCount, 0), stats.freeSlotCount), recheckSoon: true}
	default:
		return scalingPlan{pollListeners: true}
	}
}
