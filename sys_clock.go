package main

import (
	"math"
	"time"

	"golang.org/x/sys/unix"
)

// A monotonicTime is a reading of CLOCK_MONOTONIC in nanoseconds, so it means the same in every process.
type monotonicTime int64

const noDeadline monotonicTime = math.MaxInt64

func (t monotonicTime) add(d time.Duration) monotonicTime { return t + monotonicTime(d) }

func (t monotonicTime) sub(earlier monotonicTime) time.Duration { return time.Duration(t - earlier) }

// Go reads CLOCK_MONOTONIC without a system call, but exposes only differences between readings.
var clockStart, clockBase = func() (time.Time, monotonicTime) {
	var now unix.Timespec
	unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)
	return time.Now(), monotonicTime(now.Nano())
}()

func readMonotonicClock() monotonicTime { return clockBase.add(time.Since(clockStart)) }

// computePollTimeout returns the timeout in milliseconds that makes poll or epoll_wait return at deadline, and not before.
func computePollTimeout(now, deadline monotonicTime) int {
	if deadline == noDeadline {
		return -1
	}
	return int(max(deadline.sub(now)+time.Millisecond-1, 0) / time.Millisecond)
}
