package tests

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"
)

// waitTimeout bounds every wait. No passing test depends on its value.
const waitTimeout = 60 * time.Second

func waitUntil(t testing.TB, description string, ok func() bool) {
	t.Helper()
	for deadline := time.Now().Add(waitTimeout); !ok(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", description)
		}
	}
}

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectEqual[T comparable](t testing.TB, description string, got, expected T) {
	t.Helper()
	if got != expected {
		t.Errorf("%s: got %.500q, expected %.500q", description, fmt.Sprint(got), fmt.Sprint(expected))
	}
}

func expectContains(t testing.TB, description, text, part string) {
	t.Helper()
	if !strings.Contains(text, part) {
		t.Errorf("%s does not contain %q: %.2000s", description, part, text)
	}
}

func expectLineMatches(t testing.TB, description, text, pattern string) {
	t.Helper()
	if !regexp.MustCompile("(?m)^" + pattern + "$").MatchString(text) {
		t.Errorf("%s has no line that matches %s:\n%s", description, pattern, text)
	}
}
