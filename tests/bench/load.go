package main

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// loadStats is the outcome of one run of a load generator. runWrk does not set meanLatency and maxLatency.
type loadStats struct {
	requestCount                 int
	elapsed                      time.Duration
	p99, meanLatency, maxLatency time.Duration
}

// A clientStep sends one request and returns its latency, or 0 to exclude it from the latency statistics.
type clientStep func(*client) (time.Duration, error)

// runClients calls step in a loop for each client, concurrently, until duration has elapsed. It closes the clients.
func runClients(clients []*client, duration time.Duration, step clientStep) (loadStats, error) {
	var (
		group        sync.WaitGroup
		mu           sync.Mutex // guards the variables below
		stats        loadStats
		latencies    []time.Duration
		totalLatency time.Duration
		firstErr     error
	)
	start := time.Now()
	for _, c := range clients {
		group.Go(func() {
			defer c.close()
			for time.Since(start) < duration {
				latency, err := step(c)
				mu.Lock()
				stats.requestCount++
				if latency > 0 {
					latencies, totalLatency = append(latencies, latency), totalLatency+latency
				}
				firstErr = cmp.Or(firstErr, err)
				mu.Unlock()
				if err != nil {
					return
				}
			}
		})
	}
	group.Wait()
	stats.elapsed = time.Since(start)
	if firstErr != nil {
		return stats, firstErr
	}
	slices.Sort(latencies)
	count := len(latencies)
	stats.p99, stats.maxLatency, stats.meanLatency = latencies[count*99/100], latencies[count-1], totalLatency/time.Duration(count)
	return stats, nil
}

// newRequestStep returns a clientStep that sends r.
func newRequestStep(r request) clientStep {
	encoded := r.encode()
	return func(c *client) (time.Duration, error) {
		start := time.Now()
		_, err := c.send(r, encoded)
		return time.Since(start), err
	}
}

// runClosedLoopClients replaces wrk in cases where it is unsuitable: wrk cannot connect to a Unix socket,
// and does not count the requests that are in flight when its duration ends.
func runClosedLoopClients(s *server, c benchCase) (loadStats, error) {
	return runClients(s.newClients(c.connections), c.getDuration(), newRequestStep(c.request))
}

// runOverloadClients opens all connections before the round, so that only keep-alive requests are timed.
func runOverloadClients(s *server, c benchCase) (loadStats, error) {
	undelayed := c.request
	undelayed.path = "/"
	clients, err := s.openConnections(c.connections, undelayed)
	if err != nil {
		return loadStats{}, err
	}
	return runClients(clients, c.getDuration(), newRequestStep(c.request))
}

func sleepThinkTime() { time.Sleep(10*time.Millisecond + rand.N(20*time.Millisecond)) }

func runThinkTimeClients(s *server, c benchCase) (loadStats, error) {
	sendRequest := newRequestStep(c.request)
	return runClients(s.newClients(c.connections), c.getDuration(), func(cl *client) (time.Duration, error) {
		sleepThinkTime()
		return sendRequest(cl)
	})
}

// slowRequest occupies a worker of sleep.php for 200 ms.
var slowRequest = request{path: "/?ms=200", expectedStatus: 200, expectedText: "Hello, World!"}

// runMixedClients replaces every hundredth request with slowRequest, and times only the others.
// Without think time, the slow requests would occupy every worker and all requests would queue.
func runMixedClients(s *server, c benchCase) (loadStats, error) {
	var sentCount atomic.Int64
	sendFast, sendSlow := newRequestStep(c.request), newRequestStep(slowRequest)
	return runClients(s.newClients(c.connections), c.getDuration(), func(cl *client) (time.Duration, error) {
		sleepThinkTime()
		if sentCount.Add(1)%100 != 0 {
			return sendFast(cl)
		}
		_, err := sendSlow(cl)
		return 0, err
	})
}

// runFixedRateClients schedules requests as a Poisson process of c.requestRate, independently of the responses.
// If a response delays the connection's next request, that delay is added to the next request's latency.
func runFixedRateClients(s *server, c benchCase) (loadStats, error) {
	meanInterval := time.Duration(c.connections) * time.Second / time.Duration(c.requestRate)
	sendRequest, start := newRequestStep(c.request), time.Now()
	return runClients(s.newClients(c.connections), c.getDuration(), func(cl *client) (time.Duration, error) {
		cl.nextSendOffset += time.Duration(rand.ExpFloat64() * float64(meanInterval))
		timeUntilSend := cl.nextSendOffset - time.Since(start)
		time.Sleep(timeUntilSend)
		latency, err := sendRequest(cl)
		return latency + max(0, -timeUntilSend), err
	})
}

// A backgroundLoad starts additional work on a server, which continues until stop is called.
type backgroundLoad func(*server, request) (stop func() error)

func openIdleConnections(s *server, r request) func() error {
	clients, err := s.openConnections(10_000, r)
	return func() error {
		for i, c := range clients {
			if err == nil && i%100 == 0 { // fails the case if the server has closed its idle connections
				_, err = c.send(r, r.encode())
			}
			c.close()
		}
		if err != nil {
			return fmt.Errorf("idle connections: %w", err)
		}
		return nil
	}
}

func startPeriodicReloads(s *server, _ request) func() error {
	return startRepeating(1, 600*time.Millisecond, s.reload)
}

// occupyWorkers keeps two slow requests per worker in flight, so that no worker is ever idle.
func occupyWorkers(s *server, _ request) func() error {
	return startRepeating(2*s.Workers, 0, func() error {
		_, err := s.sendOnce(slowRequest)
		return err
	})
}

// startRepeating starts goroutineCount goroutines that call action after each delay, until it fails or stop is called.
func startRepeating(goroutineCount int, delay time.Duration, action func() error) (stop func() error) {
	var group sync.WaitGroup
	stopped, errs := make(chan struct{}), make([]error, goroutineCount)
	for i := range errs {
		group.Go(func() {
			for errs[i] == nil {
				select {
				case <-time.After(delay):
					errs[i] = action()
				case <-stopped:
					return
				}
			}
		})
	}
	return func() error {
		close(stopped)
		group.Wait()
		return cmp.Or(errs...)
	}
}
