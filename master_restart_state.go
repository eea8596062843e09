package main

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// In a restart, the old and the new binary can be different versions. restartProtocolVersion covers all that they share:
//   - restartState, and restartCheckPassed
//   - the messages in the handoff queues, which old and new workers both use
//   - the bytes of scoreboardEntry.requestBytes
//   - requestDrain, and the messages that a worker sends through its channel
//
// A new field of restartState is compatible if its zero value is safe. An incompatible change to one of these needs a new version, and code that still accepts the previous one.
// A binary that does not support the running master's version fails the check, so the restart changes nothing.
const (
	restartProtocolVersion = 1
	restartStateVariable   = "RAPIRA_RESTART_FD" // the number of the descriptor that holds the restartState as JSON
	restartCheckPassed     = "restart check passed"
)

// A restartState is what a master passes to the new binary: first for the check, and then across exec.
// Paths are byte slices, because JSON corrupts a string that is not UTF-8.
type restartState struct {
	Version int
	IsCheck bool // the descriptors below are not passed

	Pidfile              []byte
	PidfileFD, ControlFD int
	Listeners            []restartListener
	StatusListeners      []restartListener `json:",omitempty"`
	IsSocketActivated    bool              // Listeners came from LISTEN_FDS, so http.listen does not apply
	HandoffFDs           [2]int
	ParentDeathFDs       [2]int

	Workers             []restartWorker
	JobsCallKeepRunning bool
}

type restartListener struct {
	Address []byte // as configured
	FD      int
}

type restartWorker struct {
	PID, ChannelFD int
	StartedAt      monotonicTime
	DrainDeadline  monotonicTime // 0 if the worker is not draining

	// The location of the worker's scoreboardEntry.requestBytes.
	ScoreboardFD  int
	RequestOffset int64
}

func (state *restartState) createMemfd() (int, error) {
	encoded, err := json.Marshal(state)
	if err != nil {
		return -1, err
	}
	return createSealedMemfd("restart", encoded, unix.F_SEAL_WRITE)
}

// readRestartState returns nil unless a master has started this process for a restart.
func readRestartState() (state *restartState, err error) {
	fd, err := strconv.Atoi(os.Getenv(restartStateVariable))
	if err != nil {
		return nil, nil
	}
	os.Unsetenv(restartStateVariable)
	file := os.NewFile(uintptr(fd), restartStateVariable)
	defer file.Close()
	state = new(restartState)
	if err := json.NewDecoder(file).Decode(state); err != nil {
		return nil, fmt.Errorf("read the state of the previous master: %w", err)
	}
	if state.Version != restartProtocolVersion {
		return nil, fmt.Errorf("this binary supports restart protocol %d, but the master uses %d; stop the server and start it again",
			restartProtocolVersion, state.Version)
	}
	return state, nil
}

// listFDs returns the descriptors that must stay open across exec. It can contain -1 and duplicates.
func (state *restartState) listFDs() []int {
	fds := []int{state.PidfileFD, state.ControlFD, state.HandoffFDs[0], state.HandoffFDs[1], state.ParentDeathFDs[0], state.ParentDeathFDs[1]}
	for _, listener := range slices.Concat(state.Listeners, state.StatusListeners) {
		fds = append(fds, listener.FD)
	}
	for _, worker := range state.Workers {
		fds = append(fds, worker.ChannelFD, worker.ScoreboardFD)
	}
	return fds
}
