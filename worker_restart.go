package main

import (
	"os"

	"rapira/phpembed"
)

// defaultRunLength is the number of requests after which Symfony Runtime ends its script. It is assumed for a script
// that calls frankenphp_handle_request, until that script has ended by itself.
const defaultRunLength = 500

// A scriptRun tracks one run of the worker script, from its boot to its end.
type scriptRun struct {
	firstRequestIndex int64 // the worker's request count at the boot
	expectedLength    int64 // the request count of the last run that the script ended by itself, or 0
	followsEarlyEnd   bool  // the previous run was ended early, so this one is not, and updates expectedLength
	isEndRequested    bool  // handle_request returns false, so that the script ends early
}

// isInRestartWindow reports whether a run that has served requestCount requests is in its third quarter. The last
// quarter is excluded, because a peer in it could end while this worker boots.
func isInRestartWindow(requestCount, expectedLength int64) bool {
	return 2*requestCount >= expectedLength && 4*requestCount < 3*expectedLength
}

// areAllPeersInRestartWindow reports whether own has peers, and isInRestartWindow holds for each.
func (s scoreboard) areAllPeersInRestartWindow(own *scoreboardEntry) bool {
	hasPeer := false
	for i := range s.entries {
		if e := &s.entries[i]; e != own && e.state.Load() != entryUnused && !e.isExiting.Load() {
			if !e.inRestartWindow.Load() {
				return false
			}
			hasPeer = true
		}
	}
	return hasPeer
}

// endScriptIfDue ends the script between two requests, and returns true, if it must restart now. Workers under equal
// load would all reach the end of their runs together and leave the pool empty. So when all of them are in the restart
// window, one restarts early, and it then serves while the others boot.
func (w *worker) endScriptIfDue() bool {
	run := &w.php.run
	expectedLength := run.expectedLength
	if expectedLength == 0 && phpembed.UsesFrankenPHPInterface() {
		expectedLength = defaultRunLength
	}
	inWindow := isInRestartWindow(w.php.requestCount-run.firstRequestIndex, expectedLength)
	if w.entry.inRestartWindow.Load() != inWindow {
		w.entry.inRestartWindow.Store(inWindow)
	}
	hasPermit := inWindow && !run.followsEarlyEnd && w.phase == phaseServing &&
		w.scoreboard.areAllPeersInRestartWindow(w.entry) && w.scoreboard.tryAcquireExitPermit(w.entry)
	if !hasPermit && !phpembed.IsRestartRequired() {
		return false
	}
	run.isEndRequested = true
	w.entry.inRestartWindow.Store(false)
	w.php.submitBoot()
	if hasPermit {
		w.entry.releaseExitPermit()
	}
	phpembed.EndScript()
	return true
}

// restartScript handles EventRestart and EventScriptRestart. PHP then shuts the script down and boots it again,
// within the timeout of a boot.
func (w *worker) restartScript(event phpembed.Event) {
	w.endRequest()
	run := &w.php.run
	if event == phpembed.EventRestart {
		logs.master.Info("booting the application again after a fatal error", "pid", os.Getpid())
	} else {
		length := w.php.requestCount - run.firstRequestIndex
		logs.master.Info("booting the application again", "pid", os.Getpid(), "reason", "script ended", "handled", length)
		if !run.isEndRequested {
			run.expectedLength = length
		}
	}
	*run = scriptRun{firstRequestIndex: w.php.requestCount, expectedLength: run.expectedLength, followsEarlyEnd: run.isEndRequested}
	w.entry.inRestartWindow.Store(false)
	if w.php.submitBoot(); w.shouldExit() {
		w.stopInterpreter()
	}
}
