package phpembed

// #include "phpembed.h"
import "C"

import (
	"sync/atomic"
	"time"
)

// FatalSignalTimeout is how long the handler of a fatal signal waits for ResumeFatalSignal.
const FatalSignalTimeout = C.RAPIRA_FATAL_TIMEOUT_MS * time.Millisecond

// HookFatalSignals makes SIGTERM and a crash in PHP write to eventFD, and wait, before they end the process.
func HookFatalSignals(eventFD int) { C.rapira_hook_fatal_signals(C.int(eventFD)) }

// PendingFatalSignal reports whether a signal handler is waiting to end the process, and whether the master sent the signal.
func PendingFatalSignal() (isPending, isFromMaster bool) {
	state := atomic.LoadInt32((*int32)(&C.rapira_fatal_state))
	return state != C.RAPIRA_FATAL_NONE, state == C.RAPIRA_FATAL_FROM_MASTER
}

// ResumeFatalSignal lets that handler end the process.
func ResumeFatalSignal() { atomic.StoreInt32((*int32)(&C.rapira_fatal_state), C.RAPIRA_FATAL_SAVED) }
