package tests

import (
	"fmt"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// A loadGenerator sends numbered POSTs to testAppScript on keep-alive connections that are never reopened.
// Any error, unexpected status or unexpected body fails the test.
type loadGenerator struct {
	t              testing.TB
	requestLimit   atomic.Int64
	startedCount   atomic.Int64
	completedCount atomic.Int64
	clients        sync.WaitGroup
}

// startLoad sends requests until stop is called. Each client sleeps for pause between requests.
func startLoad(t testing.TB, address string, clients int, pause time.Duration) *loadGenerator {
	t.Helper()
	load := &loadGenerator{t: t}
	load.requestLimit.Store(math.MaxInt64)
	t.Cleanup(load.stop)
	for range clients {
		c, err := tryDial(t, address)
		requireNoError(t, err)
		load.clients.Go(func() {
			defer c.Close()
			for n := load.startedCount.Add(1); n <= load.requestLimit.Load(); n = load.startedCount.Add(1) {
				if err := c.tryEcho("/", fmt.Sprint(n, strings.Repeat(".", int(n%200)))); err != nil {
					t.Errorf("request %d: %v", n, err)
					return
				}
				load.completedCount.Add(1)
				time.Sleep(pause)
			}
		})
	}
	return load
}

// startBackgroundLoad starts a light load, for tests of operations that must lose no request.
func (s *server) startBackgroundLoad() *loadGenerator {
	s.t.Helper()
	load := startLoad(s.t, s.address, 4, 5*time.Millisecond)
	load.waitForResponses(8)
	return load
}

func (c *client) tryEcho(target, body string) error {
	if err := c.trySend(formatRequest("POST", target, body)); err != nil {
		return err
	}
	return c.tryReadEcho(body)
}

func (c *client) tryReadEcho(body string) error {
	r, err := c.tryRead("POST")
	if err == nil && (r.StatusCode != 200 || r.body != body) {
		return fmt.Errorf("got status %d and %.60q (%d bytes), expected %.60q (%d bytes)", r.StatusCode, r.body, len(r.body), body, len(body))
	}
	return err
}

// waitForResponses waits for count further responses. waitTimeout applies to each response.
func (load *loadGenerator) waitForResponses(count int64) {
	load.t.Helper()
	for targetCount := load.completedCount.Load() + count; load.completedCount.Load() < targetCount; {
		before := load.completedCount.Load()
		waitUntil(load.t, "a response", func() bool { return load.completedCount.Load() > before || load.t.Failed() })
		if load.t.Failed() {
			load.t.FailNow()
		}
	}
}

func (load *loadGenerator) stop() {
	load.requestLimit.Store(0)
	load.clients.Wait()
}

// startPeriodicTask calls task every interval until stop is called or the test ends.
func startPeriodicTask(t testing.TB, interval time.Duration, task func()) (stop func()) {
	done := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(interval):
				task()
			}
		}
	})
	stop = sync.OnceFunc(func() {
		close(done)
		running.Wait()
	})
	t.Cleanup(stop)
	return stop
}
