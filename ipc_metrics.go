package main

import "time"

// durationBuckets are the inclusive upper bounds of the histogram rapira_request_duration_seconds.
var durationBuckets = [...]time.Duration{
	time.Millisecond, 5 * time.Millisecond, 10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 5 * time.Second, 10 * time.Second, 30 * time.Second,
}

const firstStatusClass = 2 // no final status is below 200

// responseMetrics counts responses. In a scoreboard entry it has one writer, so its fields need no atomic operations.
type responseMetrics struct {
	ByStatusClass     [4]int64                        `json:"by_status_class"` // from firstStatusClass
	ByDuration        [len(durationBuckets) + 1]int64 `json:"by_duration"`     // not cumulative; the last has no upper bound
	TotalMicroseconds int64                           `json:"total_microseconds"`
}

// countResponse requires a status from 200 to 599.
func (m *responseMetrics) countResponse(status int, duration time.Duration) {
	bucket := 0
	for bucket < len(durationBuckets) && duration > durationBuckets[bucket] {
		bucket++
	}
	m.ByDuration[bucket]++
	m.ByStatusClass[status/100-firstStatusClass]++
	m.TotalMicroseconds += duration.Microseconds()
}

func (m *responseMetrics) addMetrics(other *responseMetrics) {
	for i := range m.ByStatusClass {
		m.ByStatusClass[i] += other.ByStatusClass[i]
	}
	for i := range m.ByDuration {
		m.ByDuration[i] += other.ByDuration[i]
	}
	m.TotalMicroseconds += other.TotalMicroseconds
}
