package main

import (
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// The master exchanges records with hook_preload.c. A record is a kind, a name, a NUL, a path and a NUL.
// Its content is untrusted, and this file never opens a path.
const (
	recordDeclared    = 'D' // path declares the class name; an empty path makes the class ineligible
	recordAutoloaded  = 'A' // an autoloader has loaded the class name from path
	recordInvalidated = 'I' // opcache_invalidate(path), or opcache_reset() if path is empty
	recordGone        = 'G' // from an engine: path, which declared the class name, does not exist
	recordCompiled    = 'F' // from an engine: path is preloaded; name is its version, or empty without opcache.validate_timestamps
	recordClassCount  = 'C' // from an engine: name is the number of preloaded classes
	recordUnavailable = 'E' // from an engine: name is the reason why it cannot preload
)

const (
	maxClassListSize  = 16 << 20 // bytes of names and paths, plus classListOverhead for each path
	classListOverhead = 256

	minPreloadDelay = 5 * time.Second // from the first new class to the reload that preloads it
	maxPreloadDelay = time.Hour
)

// A preloader learns the application's classes, and decides when a new generation should preload them.
type preloader struct {
	classes   map[string]map[string]bool // by lower-case name: the paths that declare it, and whether each was autoloaded
	size      int
	directory string // getScriptDirectory of the release to which the paths belong

	reloadAt     monotonicTime // when the new classes get preloaded, or 0 if there are none
	reloadedAt   monotonicTime
	delay        time.Duration // the minimum time from reloadedAt to reloadAt
	staleBackoff backoff       // of the reloads that replace a stale generation
}

// findEligiblePath returns the path of the class name if it was autoloaded and no other file declares it.
func (p *preloader) findEligiblePath(name string) (path string, ok bool) {
	for path, isAutoloaded := range p.classes[name] {
		return path, isAutoloaded && len(p.classes[name]) == 1
	}
	return "", false
}

// addPath records that path declares the class name, and reports whether that is new information.
func (p *preloader) addPath(name, path string, isAutoloaded bool) bool {
	wasAutoloaded, isKnown := p.classes[name][path]
	if !isKnown && p.size+len(name)+len(path) > maxClassListSize {
		if p.classes[name] == nil {
			return false
		}
		path, isAutoloaded = "", false // a second declaration must still make the class ineligible
		_, isKnown = p.classes[name][path]
	}
	if isKnown && (wasAutoloaded || !isAutoloaded) {
		return false
	}
	if p.classes[name] == nil {
		p.classes[strings.Clone(name)] = map[string]bool{}
	}
	if !isKnown {
		p.size += len(name) + len(path) + classListOverhead
	}
	p.classes[name][strings.Clone(path)] = isAutoloaded
	return true
}

func (p *preloader) removePath(name, path string) {
	if _, isKnown := p.classes[name][path]; isKnown {
		p.size -= len(name) + len(path) + classListOverhead
		if delete(p.classes[name], path); len(p.classes[name]) == 0 {
			delete(p.classes, name)
		}
	}
}

// mapToRelease moves the paths into r. It drops those outside the previous release,
// which may be the targets of symlinks that the new release does not have.
func (p *preloader) mapToRelease(r release) {
	oldRoot, newRoot := p.directory, r.getScriptDirectory()
	if oldRoot == newRoot {
		return
	}
	for filepath.Base(oldRoot) == filepath.Base(newRoot) && oldRoot != newRoot {
		oldRoot, newRoot = filepath.Dir(oldRoot), filepath.Dir(newRoot)
	}
	classes := p.classes
	*p = preloader{classes: map[string]map[string]bool{}, directory: r.getScriptDirectory()}
	for name, paths := range classes {
		for path, isAutoloaded := range paths {
			if relativePath, isInside := strings.CutPrefix(path, oldRoot+"/"); isInside {
				p.addPath(name, newRoot+"/"+relativePath, isAutoloaded)
			} else if len(paths) > 1 {
				p.addPath(name, "", false)
			}
		}
	}
}

func (p *preloader) scheduleReload(now monotonicTime) {
	if p.reloadAt == 0 {
		p.reloadAt = max(now.add(minPreloadDelay), p.reloadedAt.add(p.delay))
	}
}

func (r release) getScriptDirectory() string {
	if r.IsDirectory {
		return r.Root
	}
	return filepath.Dir(r.ScriptTarget)
}

// createPreloadList returns a memfd with the records for the engine of g.
func (m *master) createPreloadList(g *generation) (int, error) {
	p := &m.preloader
	p.mapToRelease(g.release)
	g.preload = &preloadSet{offeredPaths: map[string]string{}, isOffered: map[string]bool{}, versions: map[string]string{}}
	var records []byte
	if !g.skipsPreloading {
		p.reloadAt = 0
		for _, name := range slices.Sorted(maps.Keys(p.classes)) {
			kind := recordDeclared
			if path, ok := p.findEligiblePath(name); ok {
				kind, g.preload.offeredPaths[name] = recordAutoloaded, path
				g.preload.isOffered[path] = true
			}
			for path := range p.classes[name] {
				records = append(records, string(kind)+name+"\x00"+path+"\x00"...)
			}
		}
	}
	return createSealedMemfd("preload", records, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_WRITE)
}

// handlePreloadRecords handles a MsgPreload from the engine or a worker of g.
func (m *master) handlePreloadRecords(g *generation, text string) {
	p, set := &m.preloader, g.preload
	for fields := strings.Split(text, "\x00"); set != nil && len(fields) > 2 && fields[0] != ""; fields = fields[2:] {
		kind, name, path := fields[0][0], fields[0][1:], fields[1]
		isCurrentRelease := g.release.getScriptDirectory() == p.directory
		switch {
		case kind == recordInvalidated:
			m.markStale("OPcache was reset, or a preloaded file was invalidated", path, func(set *preloadSet) bool {
				return path == "" || set.containsPath(path)
			})
		case (kind == recordDeclared || kind == recordAutoloaded) && isCurrentRelease && p.addPath(name, path, kind == recordAutoloaded):
			if _, ok := p.findEligiblePath(name); ok {
				p.scheduleReload(m.supervisor.now)
			}
			m.markStale("a second file declares a preloaded class", path, func(set *preloadSet) bool {
				return len(p.classes[name]) > 1 && set.containsPath(set.offeredPaths[name])
			})
		case set.isComplete: // the other kinds come only from an engine that is starting
		case kind == recordGone && isCurrentRelease:
			p.removePath(name, path)
			if _, ok := p.findEligiblePath(name); ok {
				p.scheduleReload(m.supervisor.now)
			}
		case kind == recordCompiled && len(set.versions) < len(set.offeredPaths):
			set.versions[path] = name
		case kind == recordUnavailable:
			logs.master.Error("pool.preload has no effect", "cause", name)
		case kind == recordClassCount:
			set.classCount, _ = strconv.Atoi(name)
			set.isComplete = true
		}
	}
}

// markStale marks the generations that preload classes and whose preloadSet matches.
func (m *master) markStale(cause, path string, matches func(*preloadSet) bool) {
	for _, g := range m.supervisor.generations {
		if set := g.preload; set != nil && !set.isStale && (len(set.versions) > 0 || !set.isComplete && len(set.offeredPaths) > 0) && matches(set) {
			logs.master.Info("the preloaded classes are stale", "generation", g.id, "cause", cause, "path", path)
			set.isStale = true
		}
	}
}

// reloadForPreloading starts the reload that is due, if any. A stale generation is first replaced by one that preloads
// nothing, because that starts faster and more files may be about to change.
func (m *master) reloadForPreloading() {
	s, p := m.supervisor, &m.preloader
	newest := s.findNewestGeneration()
	set := newest.preload
	if set == nil || s.shutdown.stopping {
		return
	}
	p.mapToRelease(newest.release) // back, after a failed reload
	if set.isComplete {
		m.detector.preloadSet.Store(set)
	}
	switch {
	case set.isStale && s.now >= p.staleBackoff.retryAt:
		p.staleBackoff.recordFailure(p.staleBackoff.retryAt, s.now)
		p.scheduleReload(s.now)
		g := s.startAutomaticReload()
		g.release, g.keepsRelease, g.skipsPreloading = newest.release, true, true
	case p.reloadAt != 0 && s.now >= p.reloadAt && s.wasReady && !s.isReloading():
		if s.now.sub(p.reloadedAt) > 2*p.delay {
			p.delay /= 4
		}
		p.delay = min(max(2*p.delay, minPreloadDelay), maxPreloadDelay)
		p.reloadAt, p.reloadedAt = 0, s.now
		g := s.startAutomaticReload()
		g.release, g.keepsRelease = newest.release, true
	}
}
