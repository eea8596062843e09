package main

import (
	"strings"
	"testing"
)

func TestAcceptorRetriesFailedEpollRegistration(t *testing.T) {
	log := captureHTTPLog(t)
	state := &loopState{entry: new(scoreboardEntry), now: 1, fdLimit: 100}
	a := acceptor{loopState: state, table: &connTable{poller: &poller{epollFD: -1}}}
	a.updateAccepting()
	if a.isAccepting || a.pausedUntil != state.now.add(acceptRetryDelay) || !strings.Contains(log.String(), "epoll") {
		t.Errorf("isAccepting is %v, pausedUntil is %d, and the log has %q", a.isAccepting, a.pausedUntil, log)
	}
}
