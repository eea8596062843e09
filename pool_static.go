package main

// A staticPool has a worker in every slot.
type staticPool struct{}

func (staticPool) planScaling(stats poolStats) scalingPlan {
	return scalingPlan{spawnCount: stats.freeSlotCount}
}
