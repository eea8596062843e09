package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	changePollInterval = 500 * time.Millisecond // between two checks of the release and of the preloaded files
	watchDebounceDelay = 100 * time.Millisecond // collects the events of one save into one reload

	watchMask = unix.IN_CLOSE_WRITE | unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_ONLYDIR
)

// The names that --watch reacts to, and those of the directories that it skips, each between two spaces.
const (
	watchedExtensions  = " .php .phtml .inc .module .twig .latte .tpl .mustache .html .env .ini .json .neon .toml .xml .yaml .yml "
	skippedDirectories = " cache log logs node_modules sessions storage temp templates_c tmp uploads var writable "
)

// The events that a changeDetector sends to the master.
type (
	watchedFileChange   struct{ path string }
	releaseChange       struct{ release release }
	preloadedFileChange struct {
		set  *preloadSet
		path string
	}
)

// A changeDetector watches the --watch directories with inotify, and polls the release and the preloaded files.
// It runs on a thread of its own that accesses files as supervisor.user, because workers supply some of the paths.
type changeDetector struct {
	cfg        *config
	events     *eventQueue
	preloadSet atomic.Pointer[preloadSet] // of the newest generation; the only field that the master writes

	release     release
	inotifyFD   int              // -1 without --watch
	directories map[int32]string // by watch descriptor
	roots       []string         // the --watch directories with their symlinks resolved
}

// start returns once the directories are being watched, so that the first engine cannot miss a change.
func (d *changeDetector) start(cfg *config, events *eventQueue) error {
	if cfg.ExecutionMode != modeClassic && cfg.WatchDirectories == nil {
		return nil
	}
	d.cfg, d.events, d.inotifyFD = cfg, events, -1
	started := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so no other goroutine gets this thread's credentials
		err := setThreadFileCredentials(cfg.Credentials)
		if err == nil && cfg.WatchDirectories != nil {
			err = d.watchRoots()
		}
		if started <- err; err == nil {
			d.runLoop()
		}
	}()
	return <-started
}

// setThreadFileCredentials makes the calling thread access files as user. See setfsuid(2).
func setThreadFileCredentials(user *credentials) error {
	if user == nil {
		return nil
	}
	err := errors.Join(unix.Setgroups(user.Groups), unix.Setfsgid(user.GID), unix.Setfsuid(user.UID))
	if uid, _ := unix.SetfsuidRetUid(-1); err != nil || uid != user.UID {
		return fmt.Errorf("switch to supervisor.user: %w", errors.Join(err, fmt.Errorf("the file-system uid is %d", uid)))
	}
	return nil
}

func (d *changeDetector) runLoop() {
	for nextPollAt := readMonotonicClock(); ; {
		polled := appendPollFDs(nil, d.inotifyFD)
		unix.Poll(polled, computePollTimeout(readMonotonicClock(), nextPollAt))
		if polled[0].Revents != 0 {
			time.Sleep(watchDebounceDelay)
			d.readInotifyEvents()
		}
		if now := readMonotonicClock(); now >= nextPollAt {
			nextPollAt = now.add(changePollInterval)
			d.checkRelease()
			d.checkRoots()
			d.checkPreloadedFiles()
		}
	}
}

// hasSamePaths ignores whether a directory entrypoint has an index.php.
func (r release) hasSamePaths(other release) bool {
	return r.Root == other.Root && r.SendfileRoot == other.SendfileRoot && (r.IsDirectory && other.IsDirectory || r == other)
}

func (d *changeDetector) checkRelease() {
	if d.cfg.ExecutionMode != modeClassic {
		return
	}
	if current, err := resolveRelease(d.cfg); err == nil && !current.hasSamePaths(d.release) {
		d.release = current
		d.events.pushEvent(releaseChange{current})
	}
}

func (d *changeDetector) checkPreloadedFiles() {
	set := d.preloadSet.Load()
	if set == nil {
		return
	}
	for path, version := range set.versions {
		if version != "" && version != formatFileVersion(path) {
			d.events.pushEvent(preloadedFileChange{set, path})
			return
		}
	}
}

// formatFileVersion uses the format of collect_candidates in hook_preload.c. Its fields are zero if path does not exist.
func formatFileVersion(path string) string {
	var status unix.Stat_t
	unix.Stat(path, &status)
	return fmt.Sprintf("%d %d %d %d", status.Ino, status.Size, status.Mtim.Sec, status.Mtim.Nsec)
}

// resolveRoots returns the targets of the --watch directories, with an empty string for one that does not exist.
func (d *changeDetector) resolveRoots() (roots []string) {
	for _, directory := range d.cfg.WatchDirectories {
		root, _ := filepath.EvalSymlinks(directory)
		roots = append(roots, root)
	}
	return roots
}

// watchRoots replaces all watches.
func (d *changeDetector) watchRoots() (err error) {
	closeFD(&d.inotifyFD)
	d.roots, d.directories = d.resolveRoots(), map[int32]string{}
	if d.inotifyFD, err = unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK); err != nil {
		return fmt.Errorf("--watch: inotify_init1: %w; check the sysctl fs.inotify.max_user_instances", err)
	}
	for _, root := range d.cfg.WatchDirectories {
		_, rootErr := d.watchTree(root)
		err = errors.Join(err, rootErr)
	}
	return err
}

// checkRoots follows a --watch directory that has been deleted and created again, or whose symlink has been switched.
func (d *changeDetector) checkRoots() {
	if roots := d.resolveRoots(); !slices.Equal(roots, d.roots) {
		logWatchError(d.watchRoots())
		d.events.pushEvent(watchedFileChange{strings.Join(roots, " ")})
	}
}

func logWatchError(err error) {
	if err != nil {
		logs.master.Error(err.Error())
	}
}

func isWatchedFile(name string) bool {
	isHidden := name[0] == '.' // such as an editor's lock file
	return strings.HasPrefix(name+".", ".env.") && !strings.HasSuffix(name, ".swp") || !isHidden && strings.Contains(watchedExtensions, " "+filepath.Ext(name)+" ")
}

// isSkippedDirectory reports whether the application may write to path. Templates are often grouped under such names too.
func isSkippedDirectory(path string) bool {
	name, parentName := filepath.Base(path), filepath.Base(filepath.Dir(path))
	return name[0] == '.' || strings.Contains(skippedDirectories, " "+name+" ") && parentName != "views" && parentName != "templates"
}

// watchTree watches root and the directories below it, and reports whether they contain a watched file.
// It follows no symlink below root, and omits the directories that it cannot read.
func (d *changeDetector) watchTree(root string) (hasWatchedFile bool, err error) {
	err = fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil && name == ".":
			return err
		case err != nil:
			return nil
		case !entry.IsDir():
			hasWatchedFile = hasWatchedFile || isWatchedFile(entry.Name())
			return nil
		case name != "." && isSkippedDirectory(filepath.Join(root, name)):
			return fs.SkipDir
		}
		path := filepath.Join(root, name)
		descriptor, err := unix.InotifyAddWatch(d.inotifyFD, path, watchMask)
		if err == unix.ENOSPC {
			return errors.New("too many directories; raise the sysctl fs.inotify.max_user_watches")
		} else if err == nil {
			d.directories[int32(descriptor)] = path
		}
		return nil
	})
	if err != nil {
		err = fmt.Errorf("--watch %s: %w", root, err)
	}
	return hasWatchedFile, err
}

// readInotifyEvents sends at most one watchedFileChange for the events that are queued.
func (d *changeDetector) readInotifyEvents() {
	size, _ := unix.IoctlGetInt(d.inotifyFD, unix.TIOCINQ) // FIONREAD
	buffer := make([]byte, size)
	n, _ := unix.Read(d.inotifyFD, buffer)
	changedPath, needsRescan := "", false
	for buffer = buffer[:max(n, 0)]; len(buffer) > 0; {
		var event unix.InotifyEvent
		binary.Decode(buffer, binary.NativeEndian, &event)
		name := unix.ByteSliceToString(buffer[unix.SizeofInotifyEvent:][:event.Len])
		buffer = buffer[unix.SizeofInotifyEvent+event.Len:]
		path, isChange := filepath.Join(d.directories[event.Wd], name), false
		switch {
		case event.Mask&unix.IN_Q_OVERFLOW != 0:
			path, isChange, needsRescan = d.cfg.WatchDirectories[0], true, true
		case event.Mask&unix.IN_IGNORED != 0: // the directory has been deleted
			delete(d.directories, event.Wd)
			if slices.Contains(d.cfg.WatchDirectories, path) {
				d.roots = nil // checkRoots watches its successor
			}
		case name == "":
		case event.Mask&unix.IN_ISDIR == 0:
			isChange = isWatchedFile(name)
		case isSkippedDirectory(path):
		case event.Mask&unix.IN_MOVED_FROM != 0:
			isChange, needsRescan = true, true
		case event.Mask&(unix.IN_CREATE|unix.IN_MOVED_TO) != 0:
			var err error
			if isChange, err = d.watchTree(path); !errors.Is(err, fs.ErrNotExist) {
				logWatchError(err)
			}
		}
		if isChange {
			changedPath = path
		}
	}
	if needsRescan {
		logWatchError(d.watchRoots())
	}
	if changedPath != "" {
		d.events.pushEvent(watchedFileChange{changedPath})
	}
}

// handleChange handles an event from the changeDetector.
func (m *master) handleChange(event any) {
	s := m.supervisor
	switch event := event.(type) {
	case watchedFileChange:
		logs.master.Info("a watched file has changed", "path", event.path)
		m.beginReload()
	case releaseChange:
		if !s.shutdown.stopping && !event.release.hasSamePaths(s.findNewestGeneration().release) {
			logs.master.Info("the release has changed", "root", event.release.documentRoot())
			s.startAutomaticReload()
		}
	case preloadedFileChange:
		m.markStale("a preloaded file has changed", event.path, func(set *preloadSet) bool { return set == event.set })
	}
}
