package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// clockTick is the unit of CPU times in /proc (USER_HZ), which is independent of the kernel's timer frequency.
const clockTick = 10 * time.Millisecond

type process struct {
	dir       string // in /proc
	isRunning bool
	cpu       time.Duration // of its threads, and of the children that it has reaped
}

// listProcesses returns the members of the server's process groups.
func (s *server) listProcesses() []process {
	var members []process
	dirs, _ := filepath.Glob("/proc/[0-9]*") // fails only on a bad pattern
	for _, dir := range dirs {
		stat, err := os.ReadFile(dir + "/stat")
		if err != nil {
			continue // the process has exited
		}
		// fields starts at the third field of proc_pid_stat(5), because the second can contain spaces.
		_, afterName, _ := strings.CutLast(string(stat), ")")
		fields := strings.Fields(afterName)
		state, group, childTimes := fields[0], fields[2], fields[13:15]
		if !slices.ContainsFunc(s.leaders, func(c *exec.Cmd) bool { return strconv.Itoa(c.Process.Pid) == group }) {
			continue
		}
		p := process{dir: dir, isRunning: state != "S", cpu: readProcessCPUTime(dir)}
		for _, field := range childTimes {
			ticks, _ := strconv.Atoi(field)
			p.cpu += time.Duration(ticks) * clockTick
		}
		members = append(members, p)
	}
	return members
}

// readProcessCPUTime reads the process's CPU clock. Rounding down to clockTick in each of 64 workers would lose half the total.
func readProcessCPUTime(dir string) time.Duration {
	pid, _ := strconv.Atoi(filepath.Base(dir))
	clock := int32(^pid<<3 | 2) // the result of clock_getcpuclockid(3)
	var cpuTime unix.Timespec
	unix.ClockGettime(clock, &cpuTime) // stays zero if the process has just exited
	return time.Duration(cpuTime.Nano())
}

func (s *server) readCPUTime() time.Duration {
	var total time.Duration
	for _, p := range s.listProcesses() {
		total += p.cpu
	}
	return total
}

// waitForFullPool waits until every worker has booted. The readiness notification covers only the first worker.
func (s *server) waitForFullPool() error {
	if s.Workers == 1 {
		return nil
	}
	var previous []process
	return s.waitUntil("a full and idle pool", 50*time.Millisecond, func() bool {
		current := s.listProcesses()
		isUnchanged := len(current) > s.Workers && slices.Equal(current, previous)
		previous = current
		return isUnchanged && !slices.ContainsFunc(current, func(p process) bool { return p.isRunning })
	})
}

// readMemoryUsage returns the server's proportional set size, in bytes.
func (s *server) readMemoryUsage() (int, error) {
	total := 0
	for _, p := range s.listProcesses() {
		rollup, err := os.ReadFile(p.dir + "/smaps_rollup")
		if err != nil {
			return 0, err
		}
		_, pss, _ := strings.Cut(string(rollup), "\nPss:")
		var kibibytes int
		if _, err := fmt.Sscan(pss, &kibibytes); err != nil {
			return 0, fmt.Errorf("%s/smaps_rollup: %w", p.dir, err)
		}
		total += kibibytes << 10
	}
	return total, nil
}
