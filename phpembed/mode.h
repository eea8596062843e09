// Layer 3: one loop per execution mode.
#ifndef RAPIRA_MODE_H
#define RAPIRA_MODE_H

#include "sapi.h"

#include <php_ini_builder.h>

#pragma GCC visibility push(hidden)

// mode_classic.c
void run_classic_mode(void);

// mode_cli.c
void start_cli_request(int argc, char **argv, char *path);
_Noreturn void shut_down_php(void);
_Noreturn void run_job(int argc, char **argv);
ZEND_FUNCTION(keep_running);

// mode_command.c
extern struct php_ini_builder ini_overrides; // the values of -d
void parse_php_options(int argc, char **argv);
_Noreturn void run_php_command(int argc, char **argv);

// mode_worker.c
void run_worker_mode(void);
ZEND_FUNCTION(handle_request);
ZEND_FUNCTION(frankenphp_handle_request);

#pragma GCC visibility pop

#endif
