package main

import (
	"testing"
	"testing/fstest"
)

func TestUsableCPUCountIsMinimumOfAffinityAndQuotas(t *testing.T) {
	type files = map[string]string
	tests := []struct {
		name, cgroup string
		files        files
		expected     int
	}{
		{"no cgroups", "", nil, 96},
		{"v2 unlimited", "0::/\n", files{"cpu.max": "max 100000\n"}, 96},
		{"v2 one CPU", "0::/\n", files{"cpu.max": "100000 100000\n"}, 1},
		{"a tenth is one", "0::/\n", files{"cpu.max": "10000 100000\n"}, 1},
		{"rounded up", "0::/\n", files{"cpu.max": "250000 100000\n"}, 3},
		{"affinity is lower", "0::/\n", files{"cpu.max": "20000000 100000\n"}, 96},
		{"an ancestor is lower", "0::/a/b:c\n", files{"a/cpu.max": "200 100\n", "a/b:c/cpu.max": "400 100\n"}, 2},
		{"the leaf is lower", "0::/a/b:c\n", files{"a/cpu.max": "800 100\n", "a/b:c/cpu.max": "400 100\n"}, 4},
		{"a sibling does not count", "0::/a\n", files{"b/cpu.max": "100 100\n"}, 96},
		{"nonsense", "what\n0::/../..\n", files{"cpu.max": "100 0\n"}, 96},
		{"v1 unlimited", "3:cpu:/\n", files{"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100\n"}, 96},
		{"v1 with the host's path", "4:cpuset:/\n3:cpu,cpuacct:/docker/1\n0::/\n",
			files{"cpu/cpu.cfs_quota_us": "200\n", "cpu/cpu.cfs_period_us": "100\n"}, 2},
		{"v1 other controllers", "4:cpuset:/a\n3:cpu:/\n",
			files{"cpu/a/cpu.cfs_quota_us": "200\n", "cpu/a/cpu.cfs_period_us": "100\n"}, 96},
	}
	for _, test := range tests {
		root := fstest.MapFS{"proc/self/cgroup": {Data: []byte(test.cgroup)}}
		for name, text := range test.files {
			root["sys/fs/cgroup/"+name] = &fstest.MapFile{Data: []byte(text)}
		}
		if got := countUsableCPUs(root, 96); got != test.expected {
			t.Errorf("%s: got %d, expected %d", test.name, got, test.expected)
		}
	}
}
