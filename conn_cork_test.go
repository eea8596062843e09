package main

import (
	"testing"
	"time"
)

func TestShouldCork(t *testing.T) {
	const us = time.Microsecond
	for _, c := range []struct {
		name                    string
		isFinal                 bool
		readyCount, corkedCount int
		gap, delay              time.Duration
		expected                bool
	}{
		{"a response with requests queued", true, 3, 0, 50 * us, 0, true},
		{"one of the last responses of a batch", true, 2, 5, 10 * us, 50 * us, false},
		{"a slow response", true, 10, 0, 900 * us, 0, false},
		{"earlier responses would wait too long", true, 10, 5, 100 * us, 750 * us, false},
		{"too many corked connections", true, 10, maxCorkedConns, us, 100 * us, false},
		{"a fast stream", false, 0, 1, 19 * us, 100 * us, true},
		{"a slow stream", false, 10, 0, 20 * us, 0, false},
	} {
		if got := shouldCork(c.isFinal, c.readyCount, c.corkedCount, c.gap, c.delay); got != c.expected {
			t.Errorf("%s: got %v, expected %v", c.name, got, c.expected)
		}
	}
}
