package main

import (
	"cmp"
	"slices"
)

// A preloadSet is what one engine has preloaded. The processController owns it.
type preloadSet struct {
	offeredPaths map[string]string // by class name
	isOffered    map[string]bool   // by path
	versions     map[string]string // by path; the changeDetector reads it, so it is constant once isComplete is set
	classCount   int
	isComplete   bool
	isStale      bool
}

// containsPath reports whether the engine has preloaded path, or may still do so.
func (set *preloadSet) containsPath(path string) bool {
	_, isPreloaded := set.versions[path]
	return isPreloaded || !set.isComplete && set.isOffered[path]
}

// findNewestGeneration returns the generation that will serve once the reloads in progress have succeeded.
func (s *supervisor) findNewestGeneration() *generation {
	for _, g := range slices.Backward(s.generations) {
		if !g.discarded {
			return g
		}
	}
	return s.generations[0]
}

// startAutomaticReload starts a reload that no operator has asked for, and that therefore ends no request.
// It must not be called during a shutdown.
func (s *supervisor) startAutomaticReload() *generation {
	s.onReload()
	g := s.findNewestGeneration()
	g.isAutomatic = true
	return g
}

// limitDrains gives a deadline to the drains of automatic reloads once something has to wait for them:
// a shutdown, an operator's reload, or a rollout that has no scoreboard entry left.
func (s *supervisor) limitDrains() {
	target := s.rollout.target
	if !s.shutdown.stopping && (target == nil || target.isAutomatic && (s.hasSpareEntry() || s.rollout.stepDeadline != 0)) {
		return
	}
	for _, c := range s.children {
		if t := &c.termination; t.isUnlimited && !s.isTransferring(c) {
			t.isUnlimited, t.signalAt = false, min(t.signalAt, s.now.add(s.cfg.ControlTimeout))
		}
	}
}

// onPreloadFailure handles the exit of an engine that was preloading classes. reconcileEngines starts it again without them.
func (s *supervisor) onPreloadFailure(g *generation, cause string) {
	logs.master.Error("preloading failed, so this generation starts without it", "generation", g.id, "cause", cmp.Or(g.failure, cause))
	g.engine, g.pid, g.killAt, g.skipsPreloading = engineDown, 0, noDeadline, true
}
