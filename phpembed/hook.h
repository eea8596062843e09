// Layer 1: one PHP facility per file. No file in this layer uses another.
#ifndef RAPIRA_HOOK_H
#define RAPIRA_HOOK_H

#include "base.h"

// INTERPOSER(name) names a function that receives libphp's calls to name, and INTERPOSED(name) is the original.
// A static build needs the linker option --wrap=name.
#ifdef RAPIRA_STATIC
#define INTERPOSER(name) __wrap_##name
#define INTERPOSED(name) __real_##name
#else
#include <dlfcn.h>
#define INTERPOSER(name) name
#define INTERPOSED(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))
#endif
#define DECLARE_INTERPOSER(name) __typeof__(name) __real_##name, __wrap_##name

#pragma GCC visibility push(hidden)

// hook_body.c
size_t read_body(char *buffer, size_t size);
void hook_request_parse_body(void);

// hook_ini.c
void apply_script_ini(void);

// hook_log.c
void log_text(enum rapira_level level, const char *text, size_t length);
void log_from_php(const char *message, int severity);
void capture_stderr(bool enable);
void register_log_levels(void);
ZEND_FUNCTION(rapira_log);

// hook_opcache.c
void adjust_file_update_protection(time_t since_boot);
bool is_opcache_restart_pending(void);

// hook_preload.c
void hook_preloading(void);
void finish_preloading(void);
void check_composer_paths(void);
void flush_preload_records(void);

// hook_signals.c
void install_signal_handler(int signal, void (*handler)(int));
void ignore_group_signals(void);
void ignore_timer_signal(void);
void restore_signal_handlers(void);
void cancel_request_alarm(void);
void hook_pcntl(void);

// hook_spawn.c
void save_fd_limit(void);

// hook_stderr.c
void hook_stderr_stream(void);
void flush_stderr_line(void);

// hook_timeout.c
extern bool set_timeout_interposed; // libphp calls this binary's zend_set_timeout
void hook_max_execution_time(void);
void start_time_limit(void);
void stop_time_limit(void);

// hook_title.c
void reserve_title_memory(char **argv);
ZEND_FUNCTION(cli_set_process_title);
ZEND_FUNCTION(cli_get_process_title);

// hook_variables.c
extern HashTable *script_server_variables; // the worker script's own $_SERVER, or NULL if it has not changed it
void snapshot_environment(void);
void register_server_variables(zval *server);
char *find_variable(const char *name, size_t length);
ZEND_FUNCTION(getallheaders);

#pragma GCC visibility pop

#endif
