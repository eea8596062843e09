package main

import (
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"rapira/phpembed"
)

const (
	reconcileInterval  = time.Second           // the longest time between two calls of reconcilePool
	recheckInterval    = 20 * time.Millisecond // replaces reconcileInterval while scalerState.recheckSoon is set
	killDelay          = time.Second           // from SIGTERM to SIGKILL
	hungBootDrainDelay = time.Second           // from SIGQUIT to SIGTERM, for a worker whose script hangs in a second boot
	jobMinUptime       = time.Second           // a job script that has run this long has started successfully

	maxPendingForks   = 32 // spawn requests that the engine has not yet answered
	maxShutdownSpawns = 3  // consecutive workers that spawnForShutdown starts without one handling a request
)

// A processController performs the supervisor's side effects. master implements it with system calls,
// and the tests implement it with a simulator.
type processController interface {
	startEngine(*generation) (pid int, err error)
	closeEngine(*generation) // closes the engine's channel, which makes the engine exit
	spawnWorker(*child, phpembed.SpawnRequest) error
	cancelSpawn(*child)
	sendSignal(pid int, sig syscall.Signal)
	requestDrain(*child)
	readCPUTime(pid int) time.Duration
	hasPendingConns() bool
	countPendingConns() int
	stopListening()
	notifyState(serviceState)
	reportReloadKill(description string) // a reload has killed a request or a job
	endReload(generationID int, err error)
}

// A supervisor is the pool's state machine. It does no I/O except logging. The event handlers in
// supervisor_events.go update the actual and the desired state; only reconcilePool spawns or signals processes.
// Only the master's main goroutine accesses a supervisor and the generations and children in it.
type supervisor struct {
	cfg        *config
	processes  processController
	scoreboard scoreboard
	random     *rand.Rand
	cpuCount   int
	now        monotonicTime

	generations      []*generation // oldest first; each has an engine or may need one
	latestGeneration int
	children         []*child
	slots            []slot
	exitedResponses  responseMetrics // of the workers that have exited

	state            serviceState // the last value passed to notifyState
	wasReady         bool         // the pool has been ready at least once
	lastWorkerFailed bool         // a worker has failed, and none has become ready since
	nextTickAt       monotonicTime

	rollout        rollout
	takeover       takeover
	shutdown       shutdownState
	scaler         scalerState
	opcacheBackoff opcacheBackoff
}

type shutdownState struct {
	stopping   bool
	deadline   monotonicTime
	failure    error // if not nil, the master exits with this error
	spawnCount int   // workers started by spawnForShutdown since a worker last handled a request
}

type scalerState struct {
	policy           scalingPolicy
	spawnRate        int
	maxWorkersWarned bool
	pollListeners    bool // the master must call reconcilePool as soon as a connection is pending
	recheckSoon      bool // a decision depends on pending connections in a way that poll cannot report
}

type serviceState string

const (
	serviceStarting  serviceState = "starting"
	serviceReady     serviceState = "ready"
	serviceReloading serviceState = "reloading"
	serviceStopping  serviceState = "stopping"
)

// A slot is a numbered position in the pool. Its counters and backoff persist across its workers.
type slot struct {
	desired  bool // the slot should have a worker
	counters      // totals of the workers that have released the slot
	backoff
	earliestRetryAt monotonicTime // shortenBackoffs can advance retryAt to this time
}

type counters struct {
	Handled  int64 `json:"handled"`
	Errors   int64 `json:"errors"`
	Recycles int64 `json:"recycles"`
	Crashes  int64 `json:"crashes"`
}

func (c *counters) add(other counters) {
	*c = counters{c.Handled + other.Handled, c.Errors + other.Errors, c.Recycles + other.Recycles, c.Crashes + other.Crashes}
}

const firstGenerationID = 1

// A generation is a release and the engine (fork server) that forks its workers. Each reload creates one.
//
//	engineDown → engineStarting → engineUp → engineClosing, and from each of these back to engineDown
type generation struct {
	id          int
	engine      engineState
	pid         int // of the engine, or 0 in engineDown
	startedAt   monotonicTime
	killAt      monotonicTime // when the engine gets SIGKILL, or noDeadline
	failure     string        // why the engine failed
	bootCPUTime time.Duration // of the most recent successful boot
	backoff

	engineWasReady        bool
	hadReadyWorker        bool
	discarded             bool // it failed or was superseded before it had a ready worker
	opcacheRestartPending bool
	isAutomatic           bool // see startAutomaticReload
	keepsRelease          bool // release is that of the previous generation
	skipsPreloading       bool

	// The processController owns these fields.
	channel int // the master's end of the engine's channel, or -1
	release release
	preload *preloadSet // nil without pool.preload
}

type engineState int

const (
	engineDown engineState = iota
	engineStarting
	engineUp
	engineClosing
)

// A child is the supervisor's record of a worker process.
//
//	childForking → childBooting → childServing
//
// The process can exit in any state. Until then it holds a scoreboard entry and, unless isSurge is set, a slot.
type child struct {
	gen              *generation
	slot, entryIndex int
	state            childState
	pid              int // 0 in childForking
	startedAt        monotonicTime
	isSurge          bool          // it is in addition to pool.processes: a booting replacement, or a worker that has been replaced
	awaitedUntil     monotonicTime // until then, the rollout's next step waits for this worker's exit
	termination      termination
	failure          string        // why the worker failed
	backtrace        string        // PHP's, from a dying worker
	adopted          *adoptedEntry // nil unless a previous master started the worker; entryIndex is then unused
	channel          int           // the master's end of the worker's channel, or -1; the processController owns it
}

type childState int

const (
	childForking childState = iota
	childBooting
	childServing
)

func newSupervisor(cfg *config, processes processController, scoreboard scoreboard, random *rand.Rand, cpuCount int, now monotonicTime) *supervisor {
	s := &supervisor{
		cfg: cfg, processes: processes, scoreboard: scoreboard, random: random, cpuCount: cpuCount, now: now,
		slots: make([]slot, cfg.Processes), state: serviceStarting, nextTickAt: now.add(reconcileInterval),
		scaler: scalerState{policy: newScalingPolicy(cfg)},
	}
	s.addGeneration()
	return s
}

func (s *supervisor) addGeneration() *generation {
	s.latestGeneration++
	g := &generation{id: s.latestGeneration, killAt: noDeadline, channel: -1}
	s.generations = append(s.generations, g)
	return g
}

func (s *supervisor) isOndemand() bool { return s.cfg.PoolMode == poolOndemand }

func (s *supervisor) isJobMode() bool { return s.cfg.ExecutionMode == modeJob }

// findLastGoodGeneration returns the newest generation that has had a ready worker,
// or the oldest one that is not discarded if there is none.
func (s *supervisor) findLastGoodGeneration() *generation {
	found := s.generations[0]
	for _, g := range s.generations {
		if g.hadReadyWorker && !g.discarded || !found.hadReadyWorker && found.discarded {
			found = g
		}
	}
	return found
}

// findSpawnGeneration returns the generation that fills empty slots. An ondemand pool forks no worker
// in advance to test a new generation, so it uses that generation as soon as its engine is ready.
func (s *supervisor) findSpawnGeneration() *generation {
	found := s.findLastGoodGeneration()
	for _, g := range s.generations {
		if s.isOndemand() && g.id > found.id && g.engineWasReady && !g.discarded {
			found = g
		}
	}
	return found
}

// listSlotWorkers returns the workers indexed by slot, with nil for an empty slot.
func (s *supervisor) listSlotWorkers() []*child {
	workers := make([]*child, len(s.slots))
	for _, c := range s.children {
		if !c.isSurge {
			workers[c.slot] = c
		}
	}
	return workers
}

// findWorker returns the first matching worker, or nil.
func (s *supervisor) findWorker(matches func(*child) bool) *child {
	for _, c := range s.children {
		if matches(c) {
			return c
		}
	}
	return nil
}

func (s *supervisor) countWorkers(matches func(*child) bool) (count int) {
	for _, c := range s.children {
		if matches(c) {
			count++
		}
	}
	return count
}

func (s *supervisor) entryFor(c *child) *scoreboardEntry {
	if c.adopted != nil {
		return &c.adopted.scoreboardEntry
	}
	return &s.scoreboard.entries[c.entryIndex]
}

func (s *supervisor) isIdle(c *child) bool {
	return c.state == childServing && !c.termination.isRequested() && s.entryFor(c).state.Load() == entryIdle
}

// isTransferring reports whether PHP has ended in c, which still has connections.
func (s *supervisor) isTransferring(c *child) bool {
	return s.entryFor(c).state.Load() == entryTransferring
}

// hasSpareEntry reports whether the scoreboard can hold another surge worker. Overlapping reloads can exhaust it.
func (s *supervisor) hasSpareEntry() bool {
	return s.countWorkers(func(c *child) bool { return c.isSurge && c.adopted == nil }) < len(s.scoreboard.entries)-len(s.slots)
}

// isStopped reports whether a shutdown is complete: every worker and engine has been reaped.
func (s *supervisor) isStopped() bool {
	hasEngine := func(g *generation) bool { return g.engine != engineDown }
	return s.shutdown.stopping && len(s.children) == 0 && !slices.ContainsFunc(s.generations, hasEngine)
}

// canServe is the health check. It is also true while all workers are busy, and while the pool has
// no worker for a planned reason: its only worker is being recycled, or it is an idle ondemand pool.
func (s *supervisor) canServe() bool {
	if s.shutdown.stopping || !s.wasReady {
		return false
	}
	if s.findWorker(func(c *child) bool { return c.state == childServing }) != nil {
		return true
	}
	if s.isOndemand() && !slices.ContainsFunc(s.slots, func(slot slot) bool { return s.now >= slot.retryAt }) {
		return false
	}
	return s.findSpawnGeneration().engine == engineUp && !s.lastWorkerFailed
}
