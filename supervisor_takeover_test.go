package main

import (
	"log/slog"
	"testing"
	"time"
)

func TestAdoptedWorkersDrainOnlyAfterNewPoolIsReady(t *testing.T) {
	defer func(original *slog.Logger) { logs.master = original }(logs.master)
	logs.master = slog.New(slog.DiscardHandler)
	const adoptedCount = 7 // more than the scoreboard of a small pool has entries
	for seed := range uint64(seedCount / 5) {
		sim := newSimulator(newSimulatedConfig(seed), seed)
		var adopted []*child
		for i := range adoptedCount {
			c := &child{termination: termination{signalAt: noDeadline}, adopted: new(adoptedEntry)}
			p := sim.newProcess(&generation{}, c)
			c.pid, p.ready, p.hung = p.pid, true, i == 0
			adopted = append(adopted, c)
		}
		sim.onRestart(adopted)
		countOld := func() int {
			return len(sim.filterProcesses(func(p *process) bool { return p.gen.id == 0 && isServing(p) }))
		}

		if sim.deploy = deploy(sim.faultRandom.IntN(5)); sim.deploy != validRelease && !sim.isOndemand() {
			sim.advanceTime(20*time.Second, func() {
				if countOld() != adoptedCount || !sim.canServe() {
					sim.recordViolation("%d adopted workers serve beside a broken release; canServe is %v", countOld(), sim.canServe())
				}
			})
			if sim.results[firstGenerationID] == nil {
				sim.recordViolation("the failure was not reported")
			}
			sim.deployAndReload(validRelease)
		} else {
			sim.deploy = validRelease
		}
		sim.advanceTime(time.Minute, func() {
			if len(sim.filterProcesses(isServing)) == 0 && !sim.isOndemand() {
				sim.recordViolation("no worker serves")
			}
		})
		if sim.findWorker(func(c *child) bool { return c.adopted != nil && !sim.isTransferring(c) }) != nil || sim.state != serviceReady {
			sim.recordViolation("an adopted worker is left, or the state is not ready: %s", sim.state)
		}
		if sim.checkStop(); len(sim.violations) > 0 {
			t.Fatalf("seed %d, %s pool of %d: %s", seed, sim.cfg.PoolMode, sim.cfg.Processes, sim.violations[0])
		}
	}
}
