package tests

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// A procStat holds selected fields of /proc/PID/stat.
type procStat struct {
	name               string
	alive, stopped     bool
	pid, parent, group int
	cpu                time.Duration
	residentPages      int
}

func readProcStat(pid int) procStat {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	prefixText, rest, found := strings.CutLast(string(text), ") ")
	if !found {
		return procStat{}
	}
	_, name, _ := strings.Cut(prefixText, "(")
	fields := strings.Fields(rest)
	field := func(number int) int { // numbered as in proc(5)
		n, _ := strconv.Atoi(fields[number-3])
		return n
	}
	return procStat{
		name: name, alive: fields[0] != "Z", stopped: fields[0] == "T", pid: pid, parent: field(4), group: field(5),
		cpu: time.Duration(field(14)+field(15)) * 10 * time.Millisecond, residentPages: field(24),
	}
}

// listGroupProcesses returns the live processes in the master's process group whose names begin with prefix.
func (s *server) listGroupProcesses(prefix string) (found []procStat) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if group, _ := syscall.Getpgid(pid); err != nil || group != s.pid() {
			continue
		}
		if p := readProcStat(pid); p.alive && strings.HasPrefix(p.name, prefix) {
			found = append(found, p)
		}
	}
	return found
}

// waitForOneEngine waits until the master has exactly one engine, and returns its PID.
func (s *server) waitForOneEngine() int {
	s.t.Helper()
	var engines []procStat
	waitUntil(s.t, "one engine", func() bool {
		engines = s.listGroupProcesses("rapira-engine")
		return len(engines) == 1 && engines[0].parent == s.pid()
	})
	return engines[0].pid
}

func (s *server) waitForEmptyGroup() {
	s.t.Helper()
	waitUntil(s.t, "the last child to exit", func() bool { return len(s.listGroupProcesses("")) == 0 })
}

func waitForExit(t testing.TB, pid int) {
	t.Helper()
	waitUntil(t, fmt.Sprintf("process %d to exit", pid), func() bool { return !readProcStat(pid).alive })
}

// readProcValue returns the value of key in a file such as /proc/PID/status.
func readProcValue(t testing.TB, path, key string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	requireNoError(t, err)
	_, rest, _ := strings.Cut(string(text), "\n"+key+":")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.Join(strings.Fields(value), " ")
}

// listOpenDescriptors maps each descriptor of pid to its link target in /proc.
func listOpenDescriptors(pid int) map[string]string {
	targets := map[string]string{}
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	for _, path := range paths {
		targets[filepath.Base(path)], _ = os.Readlink(path)
	}
	return targets
}

func skipUnlessRoot(t *testing.T, reason string) {
	t.Helper()
	if os.Getuid() != 0 {
		t.Skip("only root can " + reason)
	}
}

// suspendProcess sends SIGSTOP to pid, and waits until all of its threads have stopped.
func suspendProcess(t testing.TB, pid int) {
	t.Helper()
	syscall.Kill(pid, syscall.SIGSTOP)
	waitUntil(t, "the process to stop", func() bool {
		return !slices.ContainsFunc(listThreads(pid), func(thread int) bool {
			p := readProcStat(thread)
			return p.alive && !p.stopped
		})
	})
}

func listThreads(pid int) (threads []int) {
	entries, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	for _, entry := range entries {
		thread, _ := strconv.Atoi(entry.Name())
		threads = append(threads, thread)
	}
	return threads
}

// listTCPPeerPorts maps each TCP descriptor of pid to its peer's port, which is 0 for a listener.
func listTCPPeerPorts(t testing.TB, pid int) map[string]int {
	ports := map[string]int{}
	for range 2 { // a read of /proc/net/tcp can skip a row while the table changes
		table, err := os.ReadFile("/proc/net/tcp")
		requireNoError(t, err)
		for row := range strings.Lines(string(table)) {
			fields := strings.Fields(row)
			_, hex, _ := strings.Cut(fields[2], ":")
			port, _ := strconv.ParseInt(hex, 16, 32)
			ports["socket:["+fields[9]+"]"] = int(port)
		}
	}
	peers := map[string]int{}
	for fd, target := range listOpenDescriptors(pid) {
		if port, isTCP := ports[target]; isTCP {
			peers[fd] = port
		}
	}
	return peers
}

// measureSpoolFiles returns the count and total size of the unlinked files that workers hold open in TMPDIR.
func (s *server) measureSpoolFiles() (count int, size int64) {
	for _, w := range s.getStatus().Workers {
		descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", w.Pid))
		for _, fd := range descriptors {
			target, _ := os.Readlink(fd)
			if info, err := os.Stat(fd); err == nil && strings.HasPrefix(target, s.path("tmp/#")) {
				count, size = count+1, size+info.Size()
			}
		}
	}
	return count, size
}

func (s *server) waitForSpoolFiles(expected int) {
	s.t.Helper()
	waitUntil(s.t, fmt.Sprint(expected, " spool files"), func() bool {
		count, _ := s.measureSpoolFiles()
		return count == expected
	})
}
