// Layer 0: the shared globals and helpers. The layers are base, hook, sapi, mode and engine. A file's prefix names
// its layer, and it may use that layer and lower ones, with no cycle. layers_test.go enforces this.
#ifndef RAPIRA_BASE_H
#define RAPIRA_BASE_H

#include <php.h>
#include <SAPI.h>
#include <php_main.h>
#include <zend_exceptions.h>

#include "phpembed.h"

#ifdef ZTS
#error "rapira needs a non-thread-safe (NTS) PHP, and this one is thread-safe (ZTS)"
#endif
#if PHP_VERSION_ID < 80200 || PHP_VERSION_ID >= 80700
#error "rapira needs PHP 8.2 to 8.6"
#endif

// The names in these headers have no prefix, so they are hidden from libphp and its extensions.
#pragma GCC visibility push(hidden)

enum response_state {
    RESPONSE_NONE,      // no HTTP request is in progress
    RESPONSE_BUFFERING, // Go has received no output yet
    RESPONSE_STREAMING, // Go has received part of the response
    RESPONSE_FINISHED,  // the response is complete, and further output is discarded
};

// The parameters that select a script's ini settings.
struct ini_scope {
    const char *host;       // in lower case
    const char *root;       // with symlinks resolved, like a script's path
    const char *entrypoint; // as configured; a directory ends in a slash
};

// base.c. The engine's constructor sets these five once.
extern enum rapira_role role;
extern int master_channel;
extern char *entry_script;
extern char *entry_script_target; // the target that entry_script had when the generation started, if it is a symlink
extern const char *version;
extern struct ini_scope ini_scope;

extern enum response_state response_state; // only sapi.c writes it
extern __thread bool is_php_thread;        // this thread runs the PHP coroutine of an HTTP worker
extern bool suppress_fatal_log;            // a fatal error is reported to the master, which logs it once

static inline bool is_http_role(void) { return role <= RAPIRA_ROLE_WORKER; }
static inline bool has_master(void) { return master_channel >= 0; } // false for the php command and --version
static inline bool is_in_request(void) { return response_state != RESPONSE_NONE; }
static inline char *get_request_string(uint32_t offset) { return offset ? rapira_request.text + offset : NULL; }

void send_to_master(int channel, char kind, const char *text, size_t length);
void report_failure(const char *reason);
void report_errno(int channel, const char *operation);
zend_module_entry *find_module(const char *name);
void call_module_rinit(zend_module_entry *module);
void call_module_rshutdown(zend_module_entry *module);
zend_ini_entry *find_ini_entry(const char *name);
zend_function *find_function(const char *name);
zif_handler replace_function(const char *name, zif_handler replacement);
void release_string(zend_string **string);
void call_with_bailout_guard(void (*step)(void));
const char *format_fatal_error(const char *fallback);

// base_coroutine.c
extern _Thread_local bool is_inside_coroutine; // this thread is executing PHP
int resume_coroutine(void (*entry)(void));
void yield_to_go(int event);

#pragma GCC visibility pop

#endif
