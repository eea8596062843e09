package main

import (
	"testing"
	"time"
)

func TestIsEndlessStream(t *testing.T) {
	for _, c := range []struct {
		elapsed                 time.Duration
		flushCount              int
		isHeadRequest, expected bool
	}{
		{time.Hour, 2, false, false},
		{500 * time.Millisecond, 1e6, false, false},
		{2 * time.Second, 100, false, false},
		{2 * time.Second, 101, false, true},
		{31 * time.Second, 10, false, true},
		{500 * time.Millisecond, 2, true, false},
		{2 * time.Second, 2, true, true},
	} {
		if got := isEndlessStream(c.elapsed, c.flushCount, c.isHeadRequest, 30*time.Second); got != c.expected {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
