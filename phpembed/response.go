package phpembed

// #include "phpembed.h"
import "C"

import "unsafe"

// An Event is the reason why PHP yielded.
type Event int

const (
	EventAwaitRequest  Event = C.RAPIRA_EVENT_AWAIT_REQUEST
	EventOutput        Event = C.RAPIRA_EVENT_OUTPUT
	EventLog           Event = C.RAPIRA_EVENT_LOG
	EventRestart       Event = C.RAPIRA_EVENT_RESTART        // a fatal error ended a request in worker mode; the script boots again after its shutdown
	EventScriptRestart Event = C.RAPIRA_EVENT_SCRIPT_RESTART // the worker script ended with status 0; it boots again after its shutdown
	EventScriptEnd     Event = C.RAPIRA_EVENT_SCRIPT_END     // the worker script failed between requests; PHP ends after its shutdown
	EventSpawn         Event = C.RAPIRA_EVENT_SPAWN          // until the next event, PHP starts a subprocess under a lower RLIMIT_NOFILE
	EventExit          Event = C.RAPIRA_EVENT_EXIT
)

// Resume runs PHP until its next event. Every call must come from the same locked thread.
func Resume() Event { return Event(C.rapira_resume()) }

// An Output is part of a response. Its slices refer to C memory, and are valid until the next Resume.
type Output struct {
	Status        int
	Headers, Body []byte // Headers has one header per line, each terminated by LF
	Complete      bool
	Failed        bool // the handler ended in an error
}

// TakeOutput returns the output that accompanies event. The last part of a response can accompany any event.
func TakeOutput(event Event) (Output, bool) {
	r := &C.rapira_response
	if event != EventOutput && !r.complete {
		return Output{}, false
	}
	output := Output{int(r.status), unsafeBytes(r.headers, r.headers_length), unsafeBytes(r.body, r.body_length), bool(r.complete), bool(r.failed)}
	r.complete = false
	return output, true
}

// LogRecord returns the packed record of EventLog.
func LogRecord() []byte {
	return unsafeBytes(C.rapira_response.record, C.rapira_response.record_length)
}

// MemoryUsage returns PHP's real usage between requests, or in classic mode the last request's peak.
func MemoryUsage() int64 { return int64(C.rapira_response.memory) }

// RequestOpcacheCheck makes a worker script read the OPcache status before its next EventAwaitRequest.
func RequestOpcacheCheck() { C.rapira_response.check_opcache = true }

// IsOpcacheRestartPending reports whether OPcache had a restart pending at the last check.
func IsOpcacheRestartPending() bool { return bool(C.rapira_response.opcache_restart_pending) }

// IsRestartRequired reports whether the worker script must boot again before the next request.
func IsRestartRequired() bool { return bool(C.rapira_response.restart_required) }

// UsesFrankenPHPInterface reports whether the worker script has called frankenphp_handle_request.
func UsesFrankenPHPInterface() bool { return bool(C.rapira_response.uses_frankenphp) }

// EnforceTimeLimit applies max_execution_time to the current request, and may be called while PHP runs. It returns
// false if PHP has exceeded the limit and cannot be interrupted.
func EnforceTimeLimit() bool { return bool(C.rapira_enforce_time_limit()) }

func unsafeBytes(start *C.char, length C.size_t) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(start)), length)
}
