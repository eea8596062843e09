package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"
)

// runWrk runs wrk against the server for one round.
func runWrk(s *server, c benchCase) (loadStats, error) {
	requestFile := s.Dir + "/request"
	if err := os.WriteFile(requestFile, c.request.encode(), 0o644); err != nil {
		return loadStats{}, err
	}
	output, err := exec.CommandContext(s.env.ctx, "wrk", "--threads=1", fmt.Sprint("--connections=", c.connections),
		fmt.Sprint("--duration=", c.getDuration().Seconds()), "--timeout=10", "--script="+s.Dir+"/wrk.lua",
		"http://"+s.Listen, "--", requestFile).CombinedOutput()
	if err != nil {
		return loadStats{}, fmt.Errorf("wrk: %w: %s", err, output)
	}
	var summary struct {
		Requests, Bytes, BadStatus, SocketErrors int
		Elapsed, P99                             time.Duration // in microseconds
	}
	if err := json.Unmarshal(output[bytes.LastIndexByte(output, '\n')+1:], &summary); err != nil {
		return loadStats{}, fmt.Errorf("wrk's summary: %w: %s", err, output)
	}
	switch {
	case summary.BadStatus > 0 || summary.SocketErrors > 0:
		err = fmt.Errorf("%d error statuses and %d socket errors in %d requests", summary.BadStatus, summary.SocketErrors, summary.Requests)
	case summary.Requests == 0:
		err = errors.New("wrk received no responses")
	case summary.Bytes < summary.Requests*c.request.expectedBytes:
		err = fmt.Errorf("only %d bytes in %d responses", summary.Bytes, summary.Requests)
	}
	return loadStats{requestCount: summary.Requests, elapsed: summary.Elapsed * time.Microsecond, p99: summary.P99 * time.Microsecond}, err
}
