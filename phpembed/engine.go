// Package phpembed is a PHP server API (SAPI) on libphp. Its C code runs before Go's runtime in the engine, and as a
// coroutine in a worker, where Go resumes PHP and PHP never calls Go.
//
// The default cgo flags are for Debian. The Makefile sets the phpconfig tag and takes the flags from php-config.
package phpembed

/*
#cgo CFLAGS: -D_GNU_SOURCE
#cgo LDFLAGS: -Wl,--wrap=pthread_create
#cgo !phpconfig CFLAGS: -I/usr/include/php/20240924 -I/usr/include/php/20240924/main -I/usr/include/php/20240924/Zend
#cgo !phpconfig CFLAGS: -I/usr/include/php/20240924/TSRM -I/usr/include/php/20240924/ext/date/lib
#cgo !phpconfig CFLAGS: -I/usr/include/php/20220829 -I/usr/include/php/20220829/main -I/usr/include/php/20220829/Zend
#cgo !phpconfig CFLAGS: -I/usr/include/php/20220829/TSRM -I/usr/include/php/20220829/ext/date/lib
#cgo !phpconfig LDFLAGS: -lphp
#include "phpembed.h"
*/
import "C"

import (
	"strconv"
	"strings"
	"syscall"
	"unsafe"
)

// The descriptors that every child of the master inherits.
const (
	ChannelFD     = C.RAPIRA_FD_CHANNEL
	ParentDeathFD = C.RAPIRA_FD_PARENT_DEATH
	ScoreboardFD  = C.RAPIRA_FD_SCOREBOARD
	ConfigFD      = C.RAPIRA_FD_CONFIG
)

// The kinds of message that a child sends to the master, and the maximum size of one. phpembed.h describes them.
const (
	MsgStarted               = C.RAPIRA_MSG_STARTED
	MsgReady                 = C.RAPIRA_MSG_READY
	MsgExiting               = C.RAPIRA_MSG_EXITING
	MsgFailed                = C.RAPIRA_MSG_FAILED
	MsgLog                   = C.RAPIRA_MSG_LOG
	MsgNoIdleWorker          = C.RAPIRA_MSG_NO_IDLE_WORKER
	MsgOpcacheRestartPending = C.RAPIRA_MSG_OPCACHE_RESTART_PENDING
	MsgBacktrace             = C.RAPIRA_MSG_BACKTRACE
	MsgPreload               = C.RAPIRA_MSG_PRELOAD
	MaxMessage               = C.RAPIRA_MAX_MESSAGE
)

// The exit statuses, from sysexits.h.
const (
	ExitUsage  = C.RAPIRA_EXIT_USAGE
	ExitBoot   = C.RAPIRA_EXIT_BOOT
	ExitConfig = C.RAPIRA_EXIT_CONFIG
)

// The offsets of the fields that C writes in a scoreboard entry, and their total size.
const (
	EntryStateSinceOffset = unsafe.Offsetof(C.struct_rapira_entry_prefix{}.state_since)
	EntryHandledOffset    = unsafe.Offsetof(C.struct_rapira_entry_prefix{}.handled)
	EntryMemoryOffset     = unsafe.Offsetof(C.struct_rapira_entry_prefix{}.memory)
	EntryPrefixSize       = C.sizeof_struct_rapira_entry_prefix
)

// A Role selects what an engine executes.
type Role int

const (
	RoleClassic Role = C.RAPIRA_ROLE_CLASSIC
	RoleWorker  Role = C.RAPIRA_ROLE_WORKER
	RoleJob     Role = C.RAPIRA_ROLE_JOB
	RoleRun     Role = C.RAPIRA_ROLE_RUN
	RoleVersion Role = C.RAPIRA_ROLE_VERSION
)

// EngineParams are the parameters of the engine's constructor.
type EngineParams struct {
	Role         Role
	Channel      int
	Script       string
	ScriptTarget string // the file to compile for Script, which may be a symlink
	Binary       string
	IDs          []int // UID, GID and supplementary groups; empty to keep the master's
	Version      string

	// These select a script's ini settings: see hook_ini.c.
	Host, Root, Entrypoint string
}

// BuildEnv returns the launch variables, which make this binary run as an engine. They must start its environment.
func (p EngineParams) BuildEnv() []string {
	var ids []string
	for _, id := range p.IDs {
		ids = append(ids, strconv.Itoa(id))
	}
	variables := [C.RAPIRA_VAR_COUNT]string{
		C.RAPIRA_VAR_ROLE:          "RAPIRA_ROLE=" + strconv.Itoa(int(p.Role)),
		C.RAPIRA_VAR_CHANNEL:       "RAPIRA_CHANNEL=" + strconv.Itoa(p.Channel),
		C.RAPIRA_VAR_SCRIPT:        "RAPIRA_SCRIPT=" + p.Script,
		C.RAPIRA_VAR_SCRIPT_TARGET: "RAPIRA_SCRIPT_TARGET=" + p.ScriptTarget,
		C.RAPIRA_VAR_BINARY:        "RAPIRA_BINARY=" + p.Binary,
		C.RAPIRA_VAR_USER:          "RAPIRA_USER=" + strings.Join(ids, " "),
		C.RAPIRA_VAR_VERSION:       "RAPIRA_VERSION=" + p.Version,
		C.RAPIRA_VAR_HOST:          "RAPIRA_HOST=" + p.Host,
		C.RAPIRA_VAR_ROOT:          "RAPIRA_ROOT=" + p.Root,
		C.RAPIRA_VAR_ENTRYPOINT:    "RAPIRA_ENTRYPOINT=" + p.Entrypoint,
		// One P for PHP's thread and one for the background goroutine, which then never waits for a P to be retaken.
		C.RAPIRA_VAR_GOMAXPROCS: "GOMAXPROCS=2",
		// Go's preemption signal would interrupt sleep().
		C.RAPIRA_VAR_GODEBUG: "GODEBUG=asyncpreemptoff=1",
	}
	return variables[:]
}

// A SpawnRequest asks the engine for one worker. It has the layout of struct rapira_spawn_request.
type SpawnRequest struct {
	EntryOffset                      int64
	MaxRequests, MaxMemory           int64
	LifetimeDeadline, ControlTimeout int64
}

// These declarations compile only if SpawnRequest and struct rapira_spawn_request have the same layout.
var (
	_ [unsafe.Sizeof(SpawnRequest{})]byte                    = [C.sizeof_struct_rapira_spawn_request]byte{}
	_ [unsafe.Offsetof(SpawnRequest{}.MaxRequests)]byte      = [unsafe.Offsetof(C.struct_rapira_spawn_request{}.max_requests)]byte{}
	_ [unsafe.Offsetof(SpawnRequest{}.MaxMemory)]byte        = [unsafe.Offsetof(C.struct_rapira_spawn_request{}.max_memory)]byte{}
	_ [unsafe.Offsetof(SpawnRequest{}.LifetimeDeadline)]byte = [unsafe.Offsetof(C.struct_rapira_spawn_request{}.lifetime_deadline)]byte{}
	_ [unsafe.Offsetof(SpawnRequest{}.ControlTimeout)]byte   = [unsafe.Offsetof(C.struct_rapira_spawn_request{}.control_timeout)]byte{}
)

// CurrentSpawnRequest returns the request for which this process was forked, and whether it is an HTTP worker.
func CurrentSpawnRequest() (SpawnRequest, bool) {
	return *(*SpawnRequest)(unsafe.Pointer(&C.rapira_spawn_request)), bool(C.rapira_is_worker)
}

// RestoreStderr reopens stderr, which init_worker_process closed before Go's runtime started.
func RestoreStderr() {
	syscall.Dup3(int(C.rapira_saved_stderr_fd), syscall.Stderr, 0)
	syscall.Close(int(C.rapira_saved_stderr_fd))
}

// InstallSignalHandlers installs a worker's signal handlers. SIGQUIT then makes eventFD readable.
func InstallSignalHandlers(eventFD int) { C.rapira_install_signal_handlers(C.int(eventFD)) }

// DropTerminalSignal keeps sig from os/signal when a terminal sends it, but not when a process does. Call it after signal.Notify.
func DropTerminalSignal(sig syscall.Signal) { C.rapira_drop_terminal_signal(C.int(sig)) }
