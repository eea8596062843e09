// The definitions that Go and C share. This header includes none of PHP's, so that cgo never parses them.
#ifndef PHPEMBED_H
#define PHPEMBED_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The descriptors that every child of the master inherits.
enum { RAPIRA_FD_CHANNEL = 3, RAPIRA_FD_PARENT_DEATH, RAPIRA_FD_SCOREBOARD, RAPIRA_FD_CONFIG };
enum { RAPIRA_FD_PRELOAD = RAPIRA_FD_CONFIG + 1 }; // the class list of an engine with pool.preload

// The exit statuses, from sysexits.h.
enum { RAPIRA_EXIT_USAGE = 64, RAPIRA_EXIT_BOOT = 70, RAPIRA_EXIT_CONFIG = 78 };

// The first byte of a message from a child to the master. Text may follow it.
enum rapira_message_kind {
    RAPIRA_MSG_STARTED,                 // the worker has installed its signal handlers
    RAPIRA_MSG_READY,                   // the engine or the worker has booted
    RAPIRA_MSG_EXITING,                 // the worker begins a planned exit; the text is the reason
    RAPIRA_MSG_FAILED,                  // the text is the error that ends the process
    RAPIRA_MSG_LOG,                     // the text is a packed log record
    RAPIRA_MSG_NO_IDLE_WORKER,          // an ondemand pool may need another worker
    RAPIRA_MSG_OPCACHE_RESTART_PENDING, // OPcache is off until a new engine starts
    RAPIRA_MSG_PRELOAD,                 // the text is records: see master_preload.go
    RAPIRA_MSG_BACKTRACE,               // the text is where PHP was when the worker began to die
};
enum { RAPIRA_MAX_MESSAGE = 64 << 10 };

enum rapira_role { RAPIRA_ROLE_CLASSIC, RAPIRA_ROLE_WORKER, RAPIRA_ROLE_JOB, RAPIRA_ROLE_RUN, RAPIRA_ROLE_VERSION };

enum rapira_level { RAPIRA_LEVEL_ERROR, RAPIRA_LEVEL_WARN, RAPIRA_LEVEL_INFO, RAPIRA_LEVEL_DEBUG, RAPIRA_LEVEL_TRACE };

// The index of each launch variable. These variables come first in an engine's environment.
enum {
    RAPIRA_VAR_ROLE,
    RAPIRA_VAR_CHANNEL,
    RAPIRA_VAR_SCRIPT,
    RAPIRA_VAR_SCRIPT_TARGET,
    RAPIRA_VAR_BINARY,
    RAPIRA_VAR_USER,
    RAPIRA_VAR_VERSION,
    RAPIRA_VAR_HOST,
    RAPIRA_VAR_ROOT,
    RAPIRA_VAR_ENTRYPOINT,
    RAPIRA_VAR_GOMAXPROCS,
    RAPIRA_VAR_GODEBUG,
    RAPIRA_VAR_COUNT
};

// The master's request to an engine for one worker. A limit of 0 is disabled.
struct rapira_spawn_request {
    int64_t entry_offset; // in bytes, from the start of the scoreboard
    int64_t max_requests, max_memory; // a job with a negative max_requests exits before its first job
    int64_t lifetime_deadline; // in nanoseconds of CLOCK_MONOTONIC
    int64_t control_timeout;   // in nanoseconds
};

// The fields of a scoreboard entry that a job process writes, with atomic operations. They start the entry.
struct rapira_entry_prefix {
    int64_t state_since, handled, memory;
};

// The reason why PHP yielded to Go.
enum {
    RAPIRA_EVENT_AWAIT_REQUEST,
    RAPIRA_EVENT_OUTPUT,
    RAPIRA_EVENT_LOG,
    RAPIRA_EVENT_RESTART,
    RAPIRA_EVENT_SCRIPT_RESTART,
    RAPIRA_EVENT_SCRIPT_END,
    RAPIRA_EVENT_SPAWN,
    RAPIRA_EVENT_EXIT
};

// One $_SERVER entry. Its name is the interned string key, or the string at offset name if key is 0.
struct rapira_var {
    uintptr_t key;
    uint32_t name, value, length;
};

// Go writes this while PHP is suspended. Each uint32_t is the offset of a C string in text, or 0 for NULL.
struct rapira_request {
    char *text;
    struct rapira_var *vars;
    size_t var_count;
    uint32_t method, uri, query, script, content_type, cookie, authorization, body;
    int64_t body_length;
    int body_fd;      // -1 if the body is in text
    bool stopping;    // no further request will be submitted
    bool end_script;  // no request is submitted until the worker script has booted again; C clears it
    bool aborted;     // the last output did not reach the client; C clears it
    int32_t draining; // atomic: Go writes it while PHP runs
};

// C writes this, and Go reads it while PHP is suspended.
struct rapira_response {
    int status;
    const char *headers, *body; // headers has one header per line
    size_t headers_length, body_length;
    bool complete;      // body is the last part of the response; Go clears it
    bool failed;        // the handler ended in an error, so an unsent 200 becomes 500
    const char *record; // the packed log record of RAPIRA_EVENT_LOG
    size_t record_length;
    int64_t memory;
    bool check_opcache; // Go sets it to have opcache_restart_pending updated
    bool opcache_restart_pending;
    bool restart_required; // a setting of the last request cannot be restored while this script runs
    bool uses_frankenphp;  // the script has called frankenphp_handle_request
};

// The values of rapira_fatal_state, which a signal handler and Go access with atomic operations.
enum { RAPIRA_FATAL_NONE, RAPIRA_FATAL_FROM_MASTER, RAPIRA_FATAL_OTHER, RAPIRA_FATAL_SAVED };
enum { RAPIRA_FATAL_TIMEOUT_MS = 500 }; // less than the master's delay between SIGTERM and SIGKILL

extern int32_t rapira_fatal_state;
extern struct rapira_spawn_request rapira_spawn_request;
extern struct rapira_request rapira_request;
extern struct rapira_response rapira_response;
extern bool rapira_is_worker; // this process is an HTTP worker, and runs Go
extern int rapira_saved_stderr_fd;

int rapira_resume(void);
uintptr_t rapira_intern_string(const char *name, size_t length);
bool rapira_enforce_time_limit(void);
void rapira_format_backtrace(char *text, size_t size);
void rapira_hook_fatal_signals(int signal_event_fd);
void rapira_install_signal_handlers(int drain_fd);
void rapira_drop_terminal_signal(int signal);

#endif
