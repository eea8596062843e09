package main

import (
	"runtime"
	"sync"
)

// reserveThreads makes the runtime create count threads now. It otherwise creates threads on demand,
// and aborts if RLIMIT_NPROC or pids.max has been reached by then.
func reserveThreads(count int) {
	var started sync.WaitGroup
	started.Add(count)
	for range count {
		go func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			started.Done()
			started.Wait()
		}()
	}
	started.Wait()
}
