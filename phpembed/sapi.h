// Layer 2: the SAPI callbacks, the execution of one script, and the reset between requests in worker mode.
#ifndef RAPIRA_SAPI_H
#define RAPIRA_SAPI_H

#include "hook.h"

#pragma GCC visibility push(hidden)

// sapi.c
extern sapi_module_struct rapira_sapi;
void open_request(void);
void close_request(void);
bool finish_response(void);

// sapi_reset.c
void init_reset_state(void);
void deactivate_request(void);
void reset_for_request(void);
void reset_after_request(void);
void clear_last_error(void);
void free_reset_state(void);

// sapi_script.c
void hook_chdir(void);
void start_request(void);
void run_script(const char *path);
void define_stream(const char *name, const char *url, const char *mode);

// sapi_settings.c
void hook_setters(void);
void clear_script_settings(void);
void save_settings(void);
void restore_stream_contexts(void); // may run destructors
void restore_settings(void);        // calls PHP functions, so EG(exception) must be NULL

#pragma GCC visibility pop

#endif
