package main

import (
	"testing"
	"time"
)

func TestFileHeadersDoNotAllocate(t *testing.T) {
	r, buffer := &request{method: "GET"}, make([]byte, 0, 1024)
	file := staticFile{size: 2000, modified: time.Now().UTC(), mimeType: "text/css"}
	rules := []headerRule{{"/build/", "Cache-Control", "max-age=60"}, {"/", "Cache-Control", "no-cache"}}
	count := testing.AllocsPerRun(10, func() {
		extra := appendRuleHeaders(buffer, rules, routePaths{"/build/a.css", "/build/a.css"}, statusOK)
		appendFileHeaders(extra[len(extra):], r, file, unsafeString(extra))
	})
	if count > 0 {
		t.Errorf("got %v allocations, expected 0", count)
	}
}
