package main

import "testing"

func TestIsInRestartWindow(t *testing.T) {
	for _, test := range []struct {
		requestCount, expectedLength int64
		expected                     bool
	}{
		{0, 0, false}, {900, 0, false}, {0, 1, false}, {1, 1, false},
		{249, 500, false}, {250, 500, true}, {374, 500, true}, {375, 500, false}, {500, 500, false},
	} {
		if got := isInRestartWindow(test.requestCount, test.expectedLength); got != test.expected {
			t.Errorf("isInRestartWindow(%d, %d) = %v, expected %v", test.requestCount, test.expectedLength, got, test.expected)
		}
	}
}
