package main

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
)

// countUsableCPUs returns the minimum of affinity (the CPU count of the affinity mask) and all cgroup quotas, rounded up.
// runtime.GOMAXPROCS is unsuitable, because under a quota it is never less than 2.
func countUsableCPUs(root fs.FS, affinity int) int {
	cpus := affinity
	for line := range strings.Lines(readFileOrEmpty(root, "proc/self/cgroup")) {
		// A line is id:controllers:path, and cgroup v2 lists no controllers.
		_, line, _ = strings.Cut(strings.TrimSpace(line), ":")
		controllers, group, _ := strings.Cut(line, ":")
		mount, files := "sys/fs/cgroup", []string{"cpu.max"}
		if slices.Contains(strings.Split(controllers, ","), "cpu") {
			mount, files = "sys/fs/cgroup/cpu", []string{"cpu.cfs_quota_us", "cpu.cfs_period_us"}
		} else if controllers != "" {
			continue
		}
		// The quota of every ancestor applies. The walk also finds a container's own cgroup,
		// which is mounted at the root although /proc/self/cgroup may show the host's path.
		for dir := path.Join(mount, path.Clean("/"+group)); strings.HasPrefix(dir, mount); dir = path.Dir(dir) {
			text := ""
			for _, file := range files {
				text += readFileOrEmpty(root, path.Join(dir, file)) + " "
			}
			var quota, period int // "max" and -1 mean unlimited
			if _, err := fmt.Sscan(text, &quota, &period); err == nil && quota > 0 && period > 0 {
				cpus = min(cpus, (quota+period-1)/period)
			}
		}
	}
	return cpus
}

func readFileOrEmpty(root fs.FS, name string) string {
	text, _ := fs.ReadFile(root, name)
	return string(text)
}
