package main

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"rapira/phpembed"
)

// A simulator is a processController that models the kernel, the engines and the workers on a virtual clock.
type simulator struct {
	*supervisor
	faultRandom     *rand.Rand
	eventQueue      []scheduledEvent
	processes       map[int]*process // unreaped processes by pid
	lastPid         int
	deploy          deploy // the release that a new engine would load
	deploys         map[*generation]deploy
	failForks       bool
	hasTraffic      bool
	results         map[int]error // the first result of each reload, by generation id
	reloadKillCount int
	bootCPUTime     time.Duration // if not 0, each boot needs this much of the simulatedCPUCount CPUs
	violations      []string
	steps           int
}

const simulatedCPUCount = 2

type deploy int

const (
	validRelease deploy = iota
	syntaxError
	engineHangs
	bootCrashes
	bootHangs
)

type scheduledEvent struct {
	at     monotonicTime
	action func()
}

type process struct {
	pid                   int
	gen                   *generation
	child                 *child // nil for an engine
	ready, drainRequested bool
	phpExited             bool // the worker is in entryTransferring
	cpuTime               time.Duration
	hung                  bool // in a request that never ends
	ignoresSIGTERM        bool
}

func newSimulator(cfg *config, seed uint64) *simulator {
	sim := &simulator{
		faultRandom: rand.New(rand.NewPCG(seed, 1)), processes: map[int]*process{},
		deploys: map[*generation]deploy{}, results: map[int]error{},
	}
	scoreboard := scoreboard{new(scoreboardHeader), make([]scoreboardEntry, countEntries(cfg.Processes))}
	sim.supervisor = newSupervisor(cfg, sim, scoreboard, rand.New(rand.NewPCG(seed, 2)), simulatedCPUCount, monotonicTime(time.Hour))
	return sim
}

func (sim *simulator) recordViolation(format string, args ...any) {
	sim.violations = append(sim.violations, fmt.Sprintf("at %v: ", sim.now.add(-time.Hour))+fmt.Sprintf(format, args...))
}

// scheduleWithin runs action at a random time within limit, unless p has exited by then.
func (sim *simulator) scheduleWithin(limit time.Duration, p *process, action func()) {
	sim.eventQueue = append(sim.eventQueue, scheduledEvent{sim.now.add(1 + time.Duration(sim.faultRandom.Int64N(int64(limit)))), func() {
		if p == nil || sim.processes[p.pid] == p {
			action()
		}
	}})
}

// advanceTime runs the master's loop for the duration d, and calls check after each iteration.
func (sim *simulator) advanceTime(d time.Duration, check func()) {
	for end := sim.now.add(d); len(sim.violations) == 0; {
		next := min(sim.reconcilePool(), end)
		sim.steps++
		check()
		if sim.isStopped() || sim.now == end {
			return
		}
		slices.SortStableFunc(sim.eventQueue, func(a, b scheduledEvent) int { return cmp.Compare(a.at, b.at) })
		if len(sim.eventQueue) == 0 || sim.eventQueue[0].at > next {
			sim.now = next
			continue
		}
		first := sim.eventQueue[0]
		sim.now, sim.eventQueue = max(sim.now, first.at), sim.eventQueue[1:]
		first.action()
	}
}

// pickDuration returns rare with a probability of 1/odds, and otherwise common.
func (sim *simulator) pickDuration(odds int, rare, common time.Duration) time.Duration {
	if sim.faultRandom.IntN(odds) == 0 {
		return rare
	}
	return common
}

func (sim *simulator) newProcess(g *generation, c *child) *process {
	sim.lastPid++
	sim.processes[sim.lastPid] = &process{pid: sim.lastPid, gen: g, child: c}
	return sim.processes[sim.lastPid]
}

func (sim *simulator) exitProcess(p *process, cause string) {
	delete(sim.processes, p.pid)
	if p.child != nil {
		sim.onExit(p.child, cause)
	} else {
		sim.onEngineExit(p.gen, cause)
	}
}

func (sim *simulator) startEngine(g *generation) (int, error) {
	if sim.failForks {
		return 0, errors.New("fork failed")
	}
	if !g.engineWasReady {
		sim.deploys[g] = sim.deploy
	}
	p := sim.newProcess(g, nil)
	sim.scheduleWithin(100*time.Millisecond, p, func() {
		switch sim.deploys[g] {
		case syntaxError:
			g.failure = "syntax error"
			sim.exitProcess(p, "exit status 70")
		case engineHangs:
		default:
			sim.onEngineReady(g)
		}
	})
	return p.pid, nil
}

func (sim *simulator) closeEngine(g *generation) {
	p := sim.processes[g.pid]
	sim.scheduleWithin(20*time.Millisecond, p, func() { sim.exitProcess(p, "") })
}

func (sim *simulator) spawnWorker(c *child, spawnRequest phpembed.SpawnRequest) error {
	engine := sim.processes[c.gen.pid]
	if engine == nil {
		sim.recordViolation("spawn request to an engine that is not running")
	}
	if limit := sim.cfg.MaxRequests; spawnRequest.MaxRequests < limit || spawnRequest.MaxRequests > limit+limit/2 {
		sim.recordViolation("MaxRequests is %d for max_requests %d", spawnRequest.MaxRequests, limit)
	}
	c.channel = 0
	sim.scheduleWithin(10*time.Millisecond, nil, func() {
		if c.channel < 0 {
			return
		}
		if sim.failForks || sim.processes[engine.pid] == nil {
			c.failure = "fork failed"
			sim.onExit(c, "")
			return
		}
		p := sim.newProcess(c.gen, c)
		sim.onWorkerStarted(c, p.pid)
		if sim.bootCPUTime > 0 {
			sim.runCPUBoundBoot(p)
		} else {
			sim.scheduleWithin(800*time.Millisecond, p, func() { sim.bootProcess(p) })
		}
	})
	return nil
}

// runCPUBoundBoot gives p an equal share of the CPUs with the other booting workers, until it has used bootCPUTime.
func (sim *simulator) runCPUBoundBoot(p *process) {
	startedAt := sim.now
	sim.scheduleWithin(100*time.Millisecond, p, func() {
		bootingCount := sim.countWorkers(func(c *child) bool { return c.state == childBooting })
		p.cpuTime += sim.now.sub(startedAt) * simulatedCPUCount / time.Duration(max(bootingCount, simulatedCPUCount))
		if p.cpuTime >= sim.bootCPUTime {
			sim.bootProcess(p)
		} else {
			sim.runCPUBoundBoot(p)
		}
	})
}

// beginRequest makes p busy with a request. If isEndless is set, the request never finishes.
func (sim *simulator) beginRequest(p *process, isEndless bool) {
	p.hung = isEndless
	sim.entryFor(p.child).setRequest("GET", "/")
	sim.entryFor(p.child).setState(entryBusy, sim.now)
}

func (sim *simulator) readCPUTime(pid int) time.Duration { return sim.lookupProcess(pid).cpuTime }

func (sim *simulator) countPendingConns() int { return 1 }

func (sim *simulator) reportReloadKill(string) { sim.reloadKillCount++ }

func (sim *simulator) cancelSpawn(c *child) { c.channel = -1 }

func (sim *simulator) bootProcess(p *process) {
	switch sim.deploys[p.gen] {
	case bootCrashes:
		p.child.failure = "fatal error"
		sim.exitProcess(p, "exit status 70")
	case bootHangs:
		p.hung = true
	default:
		p.ready, sim.hasTraffic = true, false
		sim.entryFor(p.child).setState(entryIdle, sim.now)
		if p.gen.id == 1 && !sim.hasServedRequest() { // from now on, a boot failure is not fatal
			sim.entryFor(p.child).handled.Add(1)
		}
		sim.onReady(p.child)
		if p.drainRequested {
			sim.drainProcess(p)
		}
	}
}

// drainProcess ends PHP in p after its current request, and exits p when it has handed off or finished its connections.
func (sim *simulator) drainProcess(p *process) {
	sim.scheduleWithin(300*time.Millisecond, p, func() {
		if p.hung || p.phpExited {
			return
		}
		p.phpExited = true
		sim.entryFor(p.child).setState(entryTransferring, sim.now)
		sim.scheduleWithin(sim.pickDuration(8, time.Minute, time.Millisecond), p, func() { sim.exitProcess(p, "") })
	})
}

func (sim *simulator) lookupProcess(pid int) *process {
	if sim.processes[pid] == nil {
		sim.recordViolation("signalled pid %d, which is not an unreaped child", pid)
		return &process{}
	}
	return sim.processes[pid]
}

func (sim *simulator) requestDrain(c *child) {
	p := sim.lookupProcess(c.pid)
	p.drainRequested = true
	if p.ready {
		sim.drainProcess(p)
	} else if !sim.shutdown.stopping {
		sim.scheduleWithin(time.Millisecond, p, func() {
			if !p.ready {
				sim.exitProcess(p, "")
			}
		})
	}
}

func (sim *simulator) sendSignal(pid int, sig syscall.Signal) {
	p := sim.lookupProcess(pid)
	if p.phpExited && !sim.shutdown.stopping && !p.child.termination.forced {
		sim.recordViolation("aborted the transfers of pid %d outside a stop", pid)
	}
	if p.drainRequested = true; sig == syscall.SIGKILL || !p.ignoresSIGTERM {
		sim.scheduleWithin(time.Millisecond, p, func() { sim.exitProcess(p, "signal") })
	}
}

func (sim *simulator) hasPendingConns() bool    { return sim.hasTraffic }
func (sim *simulator) stopListening()           {}
func (sim *simulator) notifyState(serviceState) {}

func (sim *simulator) endReload(generation int, err error) {
	for g := generation; g >= firstGenerationID; g-- {
		if _, isReported := sim.results[g]; !isReported {
			sim.results[g] = err
		}
	}
}

// filterProcesses returns the matching processes in a fixed order, so that a seed always produces the same history.
func (sim *simulator) filterProcesses(matches func(*process) bool) (found []*process) {
	for _, p := range sim.processes {
		if matches(p) {
			found = append(found, p)
		}
	}
	slices.SortFunc(found, func(a, b *process) int { return a.pid - b.pid })
	return found
}

func runsPHP(p *process) bool   { return p.child != nil && !p.phpExited }
func isServing(p *process) bool { return runsPHP(p) && p.ready && !p.drainRequested }
func isEngine(p *process) bool  { return p.child == nil }
