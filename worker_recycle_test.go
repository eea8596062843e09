package main

import (
	"testing"

	"rapira/phpembed"
)

func TestCheckRecycleLimits(t *testing.T) {
	limits := phpembed.SpawnRequest{MaxRequests: 10, MaxMemory: 100, LifetimeDeadline: 1000}
	for _, c := range []struct {
		requestCount, memoryBytes int64
		now                       monotonicTime
		expected                  string
	}{
		{9, 100, 999, ""},
		{0, 101, 999, ""},
		{10, 101, 1000, "max_memory_mb"},
		{10, 100, 1000, "max_requests"},
		{9, 100, 1000, "max_lifetime_secs"},
	} {
		if got := checkRecycleLimits(&limits, c.requestCount, c.memoryBytes, c.now); got != c.expected {
			t.Errorf("%+v: got %q", c, got)
		}
		if got := checkRecycleLimits(&phpembed.SpawnRequest{}, c.requestCount, c.memoryBytes, c.now); got != "" {
			t.Errorf("%+v without limits: got %q", c, got)
		}
	}
}
