package tests

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
)

// The engine gives the long timer slack to the first thread that Go creates, and assumes that this is sysmon.
func TestOnlyGoMonitorThreadHasLongTimerSlack(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newAppOptions(`header('X-Pid: '.getmypid());`, serverOptions{}))
	c := s.dial()
	var matchingThreads []int
	for _, thread := range listThreads(c.getServingPID("/")) {
		slack, err := os.ReadFile(fmt.Sprintf("/proc/%d/timerslack_ns", thread))
		if os.IsPermission(err) {
			t.Skip("reading another process's timer slack requires CAP_SYS_NICE")
		}
		requireNoError(t, err)
		if string(slack) == "40000000\n" {
			matchingThreads = append(matchingThreads, thread)
		}
	}
	if len(matchingThreads) != 1 {
		t.Fatalf("the threads with a timer slack of 40 ms are %v, expected exactly one", matchingThreads)
	}
	// Of the runtime's threads, only sysmon waits in nanosleep.
	waitUntil(t, "that thread to call nanosleep", func() bool {
		c.get("/")
		call, err := os.ReadFile(fmt.Sprintf("/proc/%d/syscall", matchingThreads[0]))
		requireNoError(t, err)
		return strings.HasPrefix(string(call), fmt.Sprint(syscall.SYS_NANOSLEEP, " "))
	})
}
