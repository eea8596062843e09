package main

import (
	"log/slog"
	"slices"
	"testing"
	"time"
)

const seedCount = 3000

func newSimulatedConfig(seed uint64) *config {
	cfg := &config{
		PoolMode: []poolMode{poolStatic, poolDynamic, poolOndemand}[seed%3], Processes: 1 + int(seed/3%5),
		ControlTimeout: 5 * time.Second, IdleTimeout: 10 * time.Second, MaxRequests: 50,
		TerminateTimeout: time.Duration(seed/15%2) * 3 * time.Second,
	}
	cfg.MinSpare, cfg.MaxSpare = 1, min(2, cfg.Processes)
	return cfg
}

// runSimulation runs history once for each seed, and fails at the first violation.
func runSimulation(t *testing.T, history func(*simulator)) {
	defer func(original *slog.Logger) { logs.master = original }(logs.master)
	logs.master = slog.New(slog.DiscardHandler)
	steps := 0
	for seed := range uint64(seedCount) {
		sim := newSimulator(newSimulatedConfig(seed), seed)
		sim.hasTraffic = true
		sim.advanceTime(2*time.Second, sim.checkMaxWorkers)
		history(sim)
		sim.checkStop()
		if steps += sim.steps; len(sim.violations) > 0 {
			t.Fatalf("seed %d, %s pool of %d: %s", seed, sim.cfg.PoolMode, sim.cfg.Processes, sim.violations[0])
		}
	}
	t.Logf("%d histories, %d steps", seedCount, steps)
}

func (sim *simulator) checkMaxWorkers() {
	maxWorkers := sim.cfg.Processes
	if sim.latestGeneration > 1 && !sim.isOndemand() { // one replacement, and the replaced workers that are draining
		maxWorkers += min(sim.countWorkers(func(c *child) bool { return c.isSurge && c.state < childServing }), 1)
		maxWorkers += sim.countWorkers(func(c *child) bool {
			return c.isSurge && c.state == childServing && c.termination.isRequested() && !sim.isTransferring(c)
		})
	}
	usedEntries := map[*scoreboardEntry]bool{}
	running := sim.filterProcesses(runsPHP)
	for _, c := range sim.children {
		usedEntries[sim.entryFor(c)] = true
	}
	if len(running) > maxWorkers || len(usedEntries) != len(sim.children) {
		sim.recordViolation("%d workers run PHP, expected at most %d; %d workers have %d scoreboard entries", len(running), maxWorkers, len(sim.children), len(usedEntries))
	}
}

func (sim *simulator) checkStop() {
	sim.onStop()
	// Each worker that spawnForShutdown starts has its own drain timeout.
	sim.advanceTime(3*sim.cfg.ControlTimeout+3*killDelay, sim.checkMaxWorkers)
	if !sim.isStopped() || len(sim.processes) > 0 {
		sim.recordViolation("the stop did not end: %d processes are left", len(sim.processes))
	}
	for g := 2; g <= sim.latestGeneration; g++ {
		if _, isReported := sim.results[g]; !isReported {
			sim.recordViolation("the reload to generation %d reported no result", g)
		}
	}
}

func (sim *simulator) deployAndReload(d deploy) {
	sim.deploy = d
	sim.onReload()
}

func (sim *simulator) tryRecycle(p *process) {
	if sim.scoreboard.tryAcquireExitPermit(sim.entryFor(p.child)) {
		p.drainRequested = true
		sim.onWorkerExiting(p.child, "max_requests")
		sim.drainProcess(p)
	}
}

func (sim *simulator) injectFault() {
	applyToRandom := func(matches func(*process) bool, action func(*process)) {
		if found := sim.filterProcesses(matches); len(found) > 0 {
			action(found[sim.faultRandom.IntN(len(found))])
		}
	}
	switch sim.faultRandom.IntN(12) {
	case 0, 1:
		sim.deployAndReload(validRelease)
	case 2:
		sim.deployAndReload(deploy(sim.faultRandom.IntN(5)))
	case 3:
		applyToRandom(runsPHP, func(p *process) { sim.exitProcess(p, "signal SIGSEGV") })
	case 4:
		applyToRandom(isEngine, func(p *process) { sim.exitProcess(p, "signal SIGKILL") })
	case 5:
		applyToRandom(isServing, sim.tryRecycle)
	case 6:
		applyToRandom(isServing, func(p *process) {
			p.ignoresSIGTERM = sim.faultRandom.IntN(2) == 0
			sim.beginRequest(p, true)
		})
	case 7, 8:
		sim.hasTraffic = true
		for _, p := range sim.filterProcesses(isServing) {
			sim.entryFor(p.child).setState(entryBusy, sim.now)
			sim.scheduleWithin(4*time.Second, p, func() {
				if !p.hung && !p.phpExited {
					sim.entryFor(p.child).setState(entryIdle, sim.now)
				}
			})
		}
	case 9:
		sim.failForks = sim.faultRandom.IntN(3) == 0
	case 10:
		sim.hasTraffic = true
	}
}

func (sim *simulator) injectFaults() {
	for range 30 {
		sim.injectFault()
		sim.advanceTime(time.Duration(sim.faultRandom.Int64N(int64(sim.pickDuration(4, 8*time.Second, 300*time.Millisecond)))), sim.checkMaxWorkers)
	}
}

func TestShutdownCompletesAfterAnyFaults(t *testing.T) {
	runSimulation(t, (*simulator).injectFaults)
}

func TestValidReloadReplacesAllWorkersAfterAnyFaults(t *testing.T) {
	runSimulation(t, func(sim *simulator) {
		sim.injectFaults()
		sim.failForks = false
		sim.advanceTime(10*time.Millisecond, sim.checkMaxWorkers)
		sim.deployAndReload(validRelease)
		last := sim.latestGeneration
		sim.advanceTime(90*time.Second, sim.checkMaxWorkers)
		sim.hasTraffic = true
		sim.advanceTime(3*time.Second, sim.checkMaxWorkers)

		serving := sim.filterProcesses(isServing)
		if err, isReported := sim.results[last]; !isReported || err != nil {
			sim.recordViolation("the last reload: reported %v, error %v", isReported, err)
		}
		if len(serving) == 0 || sim.cfg.PoolMode == poolStatic && len(serving) != sim.cfg.Processes || !sim.canServe() {
			sim.recordViolation("%d workers serve", len(serving))
		}
		if stale := sim.filterProcesses(func(p *process) bool { return !p.phpExited && p.gen.id != last }); len(stale) > 0 {
			sim.recordViolation("pid %d of generation %d outlived the reload to %d", stale[0].pid, stale[0].gen.id, last)
		}
	})
}

func TestReloadNeverLowersCapacity(t *testing.T) {
	runSimulation(t, func(sim *simulator) {
		capacity := len(sim.filterProcesses(isServing))
		check := func() {
			sim.checkMaxWorkers()
			if serving := len(sim.filterProcesses(isServing)); serving < capacity && !sim.isOndemand() {
				sim.recordViolation("%d workers serve, down from %d", serving, capacity)
			}
		}
		for range 12 {
			sim.deployAndReload(deploy(max(sim.faultRandom.IntN(8)-3, 0)))
			sim.advanceTime(time.Duration(sim.faultRandom.Int64N(int64(sim.pickDuration(2, 15*time.Second, time.Second)))), check)
		}
	})
}

func TestOndemandFallsBackToLastGoodGeneration(t *testing.T) {
	runSimulation(t, func(sim *simulator) {
		sim.deployAndReload(bootCrashes)
		sim.advanceTime(2*time.Second, sim.checkMaxWorkers)
		sim.hasTraffic = true
		sim.advanceTime(4*time.Second, sim.checkMaxWorkers)
		if serving := sim.filterProcesses(isServing); len(serving) == 0 || serving[0].gen.id != 1 {
			sim.recordViolation("generation 1 does not serve")
		}
	})
}

func TestReloadWithEndlessRequestsTakesOneControlTimeout(t *testing.T) {
	runSimulation(t, func(sim *simulator) {
		sim.cfg.ControlTimeout = time.Minute // much longer than the boots
		serving := sim.filterProcesses(isServing)
		endless := serving[sim.faultRandom.IntN(len(serving)):]
		for _, p := range endless {
			sim.beginRequest(p, true)
		}
		sim.deployAndReload(validRelease)
		sim.advanceTime(sim.cfg.ControlTimeout*5/4+6*time.Second, func() {
			sim.checkMaxWorkers()
			if slices.ContainsFunc(endless, func(p *process) bool { return p.drainRequested }) &&
				sim.findWorker(func(c *child) bool { return c.gen.id == 1 && sim.isIdle(c) }) != nil {
				sim.recordViolation("a busy worker was drained before an idle one")
			}
		})
		if err, isReported := sim.results[2]; !isReported || err != nil || sim.reloadKillCount != len(endless) {
			sim.recordViolation("reported %v, error %v, %d kills reported for %d endless requests", isReported, err, sim.reloadKillCount, len(endless))
		}
	})
}

func TestCrashingRequestsDelayPendingConnectionByInitialBackoffOnly(t *testing.T) {
	runSimulation(t, func(sim *simulator) {
		for range 12 {
			for _, p := range sim.filterProcesses(runsPHP) {
				sim.beginRequest(p, true)
				sim.exitProcess(p, "signal SIGSEGV")
			}
			if !sim.isOndemand() && sim.canServe() {
				sim.recordViolation("canServe is true after every worker has crashed")
			}
			sim.hasTraffic = true
			sim.advanceTime(initialBackoff-1, sim.checkMaxWorkers)
			if len(sim.children) > 0 && sim.cfg.PoolMode == poolStatic {
				sim.recordViolation("a worker was started less than initialBackoff after the crash")
			}
			sim.advanceTime(2*time.Second, sim.checkMaxWorkers)
			if len(sim.filterProcesses(isServing)) == 0 || !sim.canServe() {
				sim.recordViolation("no worker serves 2 s after the crash")
			}
		}
	})
}

func TestBackoffDoublesWithoutTrafficAndCompletedRequestResetsIt(t *testing.T) {
	runSimulation(t, func(sim *simulator) {
		if sim.cfg.PoolMode != poolStatic {
			return
		}
		for i, expected := range []time.Duration{100, 200, 400, 100, 200} {
			c := sim.listSlotWorkers()[0]
			if i == 3 {
				sim.entryFor(c).handled.Add(1)
			}
			sim.beginRequest(sim.processes[c.pid], true)
			sim.exitProcess(sim.processes[c.pid], "signal SIGSEGV")
			sim.advanceTime(expected*time.Millisecond-1, sim.checkMaxWorkers)
			isEarly := sim.listSlotWorkers()[0] != nil
			if sim.advanceTime(1, sim.checkMaxWorkers); isEarly || sim.listSlotWorkers()[0] == nil {
				sim.recordViolation("crash %d: the delay is not %d ms", i, expected)
			}
			sim.advanceTime(time.Second, sim.checkMaxWorkers)
		}
	})
}

func TestRecyclingKeepsHalfOfPoolServing(t *testing.T) {
	runSimulation(t, func(sim *simulator) {
		if sim.cfg.PoolMode != poolStatic {
			return
		}
		sim.advanceTime(time.Second, sim.checkMaxWorkers)
		original := sim.filterProcesses(isServing)
		for range 100 {
			for _, p := range original {
				if isServing(p) {
					sim.tryRecycle(p)
				}
			}
			if count := len(sim.filterProcesses(isServing)); count < sim.cfg.Processes/2 {
				sim.recordViolation("only %d workers serve", count)
			}
			sim.advanceTime(50*time.Millisecond, sim.checkMaxWorkers)
		}
		if slices.ContainsFunc(original, isServing) {
			sim.recordViolation("a worker never got an exit permit")
		}
	})
}

func TestCPUBoundBootsOfLargePoolDoNotTimeOut(t *testing.T) {
	defer func(original *slog.Logger) { logs.master = original }(logs.master)
	logs.master = slog.New(slog.DiscardHandler)
	for _, bootCPUTime := range []time.Duration{10 * time.Millisecond, 300 * time.Millisecond, 2 * time.Second} {
		sim := newSimulator(&config{PoolMode: poolStatic, Processes: 96, ControlTimeout: 3 * time.Second}, 0)
		sim.bootCPUTime = bootCPUTime
		sim.advanceTime(96*bootCPUTime/simulatedCPUCount*5/4+3*time.Second, sim.checkMaxWorkers)
		if count := len(sim.filterProcesses(isServing)); count != 96 || sim.lastPid != 1+96 {
			t.Errorf("boots of %v: %d workers serve, and %d were started; expected 96", bootCPUTime, count, sim.lastPid-1)
		}
	}
}
