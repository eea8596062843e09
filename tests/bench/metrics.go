package main

import (
	"cmp"
	"time"
)

// A metric defines how a trial produces its sample. Either generateLoad or measure is set.
type metric struct {
	unit           string
	generateLoad   func(*server, benchCase) (loadStats, error)
	backgroundLoad backgroundLoad // optional; runs during generateLoad
	measure        func(trial) (sample, error)
}

const (
	requestsPerSecond = "req/s"
	milliseconds      = "ms" // with generateLoad, the p99 latency
	cpuMilliseconds   = "ms CPU"
	cpuMicroseconds   = "µs CPU"
	maxToMean         = "max/mean"
	megabytes         = "MB"
)

var (
	wrkRate                 = metric{unit: requestsPerSecond, generateLoad: runWrk}
	clientRate              = metric{unit: requestsPerSecond, generateLoad: runClosedLoopClients}
	cpuPerRequest           = metric{unit: cpuMilliseconds, generateLoad: runClosedLoopClients}
	rateWithIdleConnections = metric{unit: requestsPerSecond, generateLoad: runWrk, backgroundLoad: openIdleConnections}
	rateDuringReloads       = metric{unit: requestsPerSecond, generateLoad: runWrk, backgroundLoad: startPeriodicReloads}
	mixedP99                = metric{unit: milliseconds, generateLoad: runMixedClients}
	fixedRateP99            = metric{unit: milliseconds, generateLoad: runFixedRateClients}
	p99WithBusyPHP          = metric{unit: milliseconds, generateLoad: runThinkTimeClients, backgroundLoad: occupyWorkers}
	maxToMeanLatency        = metric{unit: maxToMean, generateLoad: runOverloadClients}
	firstRequestTime        = metric{unit: milliseconds, measure: measureFirstRequest}
	startupTime             = metric{unit: milliseconds, measure: measureStartup}
	memoryPerWorker         = metric{unit: megabytes, measure: measureWorkerMemory}
)

func (t trial) takeSample() (sample, error) {
	if t.metric.generateLoad == nil {
		return t.metric.measure(t)
	}
	return t.withServer(t.measureUnderLoad)
}

func (t trial) measureUnderLoad(s *server) (measured sample, err error) {
	if t.request, err = s.warmUp(t.request); err != nil {
		return measured, err
	}
	if t.concurrent {
		t.warmupBarrier()
	}
	if t.metric.backgroundLoad != nil {
		stopBackgroundLoad := t.metric.backgroundLoad(s, t.request)
		defer func() { err = cmp.Or(stopBackgroundLoad(), err) }()
	}
	cpuBefore := s.readCPUTime()
	stats, err := t.metric.generateLoad(s, t.benchCase)
	if err != nil {
		return measured, err
	}
	measured = sample{cpu: (s.readCPUTime() - cpuBefore) / time.Duration(stats.requestCount), p99: stats.p99}
	switch t.metric.unit {
	case requestsPerSecond:
		measured.value = float64(stats.requestCount) / stats.elapsed.Seconds()
	case milliseconds:
		measured.value = toMilliseconds(stats.p99)
	case cpuMilliseconds:
		measured.value = toMilliseconds(measured.cpu)
	case cpuMicroseconds:
		measured.value = toMilliseconds(measured.cpu) * 1000
	case maxToMean:
		measured.value = stats.maxLatency.Seconds() / stats.meanLatency.Seconds()
	}
	// wrk does not validate bodies and counts a redirect as a success, so validate one more response.
	_, err = s.sendOnce(t.request)
	return measured, err
}

func toMilliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

func measureFirstRequest(t trial) (sample, error) {
	return t.withServer(func(s *server) (sample, error) { return s.timeResponse(t.request, time.Now()) })
}

func measureStartup(t trial) (sample, error) {
	return t.withServer(func(s *server) (sample, error) { return s.timeResponse(t.request, s.launchedAt) })
}

// timeResponse sends r and returns the milliseconds from start to the end of the response.
func (s *server) timeResponse(r request, start time.Time) (sample, error) {
	_, err := s.sendOnce(r)
	return sample{value: toMilliseconds(time.Since(start))}, err
}

// measureWorkerMemory subtracts the memory of a small pool from that of a large one, which excludes shared memory.
func measureWorkerMemory(t trial) (sample, error) {
	const smallPoolSize, largePoolSize = 2, 34
	measurePool := func(workerCount int) (sample, error) {
		t.workers = workerCount
		return t.withServer(func(s *server) (sample, error) {
			if _, err := s.warmUp(t.request); err != nil {
				return sample{}, err
			}
			size, err := s.readMemoryUsage()
			return sample{value: float64(size) / mB}, err
		})
	}
	smallPool, err := measurePool(smallPoolSize)
	if err != nil {
		return sample{}, err
	}
	largePool, err := measurePool(largePoolSize)
	return sample{value: (largePool.value - smallPool.value) / (largePoolSize - smallPoolSize)}, err
}
