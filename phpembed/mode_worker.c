// Worker mode. The worker script runs as one PHP request, and each HTTP request begins and ends inside it.
#include "mode.h"

#include <ext/standard/basic_functions.h>

static enum { SCRIPT_BOOTING, SCRIPT_BETWEEN_REQUESTS, SCRIPT_IN_HANDLER } script_state;
static bool has_uncaught_exception;
static time_t booted_at;
static HashTable *boot_shutdown_functions;

// Whether the pending exception is exit() or a client abort, and not a Throwable.
static bool is_exiting(void)
{
    return zend_is_unwind_exit(EG(exception)) || zend_is_graceful_exit(EG(exception));
}

// zend_user_exception_handler would discard a Throwable that the handler throws.
static void call_exception_handler(void)
{
    zval thrown, handler, result;
    ZVAL_OBJ(&thrown, EG(exception));
    EG(exception) = NULL;
    ZVAL_COPY(&handler, &EG(user_exception_handler));
    call_user_function(NULL, NULL, &handler, &result, 1, &thrown);
    zval_ptr_dtor(&result);
    zval_ptr_dtor(&handler);
    zval_ptr_dtor(&thrown);
}

// Handles an exception that reached the top of the request, as PHP does at the top of a script.
static void handle_pending_exception(void)
{
#ifdef ZEND_HAS_OOM
    // With delayed OOM handling, PHP unwinds after memory is exhausted and calls no function until the state is
    // cleared.
    if (ZEND_HAS_OOM()) zend_handle_delayed_oom();
    EG(delayed_oom).state = ZEND_OOM_STATE_NONE;
#endif
    if (!EG(exception)) return;
    if (Z_TYPE(EG(user_exception_handler)) != IS_UNDEF && !is_exiting()) call_exception_handler();
    while (EG(exception)) { // freeing an exception runs destructors, which may throw another
        has_uncaught_exception |= !is_exiting();
        zend_exception_error(EG(exception), E_ERROR);
    }
}

static void begin_request(void)
{
    boot_shutdown_functions = BG(user_shutdown_function_names);
    BG(user_shutdown_function_names) = NULL;
    suppress_fatal_log = has_uncaught_exception = false;
    reset_for_request();
    start_time_limit();
}

// A fatal error ends the script, so the shutdown functions of its boot run within the request, where they can
// still send an error page. They run before those of the handler, in the order of registration.
static void merge_boot_shutdown_functions(void)
{
    HashTable *request_functions = BG(user_shutdown_function_names);
    BG(user_shutdown_function_names) = boot_shutdown_functions;
    if (request_functions) {
        void *function;
        ZEND_HASH_FOREACH_PTR(request_functions, function) {
            zend_hash_next_index_insert_ptr(boot_shutdown_functions, function);
        } ZEND_HASH_FOREACH_END();
    }
    boot_shutdown_functions = NULL;
}

// Follows php_request_shutdown: each step runs even if the previous one ended in a fatal error.
static void end_request(void)
{
    call_with_bailout_guard(handle_pending_exception);
    if (CG(unclean_shutdown) && boot_shutdown_functions) merge_boot_shutdown_functions();
    php_call_shutdown_functions();
    call_with_bailout_guard(handle_pending_exception);
    call_with_bailout_guard(php_output_end_all);
    call_with_bailout_guard(handle_pending_exception);
    php_free_shutdown_functions();
    reset_after_request();
    call_with_bailout_guard(handle_pending_exception);
    call_with_bailout_guard(restore_stream_contexts);
    call_with_bailout_guard(handle_pending_exception);
    cancel_request_alarm();
    restore_settings();
    call_with_bailout_guard(handle_pending_exception);
    stop_time_limit();
    BG(user_shutdown_function_names) = boot_shutdown_functions;
    EG(exit_status) = 0;

    // PHP does not change the status after the first output, but Go may not have sent the headers yet.
    rapira_response.failed = has_uncaught_exception || CG(unclean_shutdown);
    close_request();
    yield_to_go(RAPIRA_EVENT_OUTPUT);
}

ZEND_FUNCTION(handle_request)
{
    zend_fcall_info call;
    zend_fcall_info_cache cache;
    ZEND_PARSE_PARAMETERS_START(1, 1)
        Z_PARAM_FUNC(call, cache)
    ZEND_PARSE_PARAMETERS_END();
    bool is_nested = script_state == SCRIPT_IN_HANDLER;
    if (role != RAPIRA_ROLE_WORKER || !rapira_is_worker || is_nested) {
        zend_throw_error(NULL, is_nested ? "Rapira\\handle_request() cannot be nested"
                                         : "Rapira\\handle_request() needs worker mode: rapira serve, without --classic");
        RETURN_THROWS();
    }
    if (rapira_request.stopping || rapira_request.end_script || (EG(flags) & EG_FLAGS_IN_SHUTDOWN)) RETURN_FALSE;

    if (script_state == SCRIPT_BOOTING) init_reset_state();
    script_state = SCRIPT_BETWEEN_REQUESTS;
    if (OG(active)) php_output_end_all(); // what the application buffered belongs to no request
    // Before the wait, so that an idle worker holds no session lock and a failure does not reach the next client.
    deactivate_request();
    if (CG(unclean_shutdown)) zend_bailout();
    if (EG(exception)) RETURN_THROWS();
    if (rapira_response.check_opcache) {
        rapira_response.check_opcache = false;
        rapira_response.opcache_restart_pending = is_opcache_restart_pending();
        adjust_file_update_protection(time(NULL) - booted_at);
    }
    rapira_response.memory = zend_memory_usage(true);
    flush_stderr_line();
    yield_to_go(RAPIRA_EVENT_AWAIT_REQUEST);
    if (rapira_request.stopping || rapira_request.end_script) RETURN_FALSE;

    script_state = SCRIPT_IN_HANDLER;
    begin_request();
    zval result;
    call.retval = &result;
    zend_call_function(&call, &cache);
    zval_ptr_dtor(&result);
    // The script ended while the handler's Fiber was suspended, so run_application has called end_request.
    if (!is_in_request()) RETURN_FALSE;
    end_request();
    if (CG(unclean_shutdown)) zend_bailout(); // end_request caught a fatal error
    clear_last_error(); // otherwise it would be reported as the cause of the script's exit
    script_state = SCRIPT_BETWEEN_REQUESTS;
    suppress_fatal_log = true;
    RETURN_TRUE;
}

// FrankenPHP's name for handle_request, which the worker loops of Symfony Runtime and Laravel Octane call.
ZEND_FUNCTION(frankenphp_handle_request)
{
    rapira_response.uses_frankenphp = true;
    ZEND_FN(handle_request)(INTERNAL_FUNCTION_PARAM_PASSTHRU);
}

// Runs the worker script once. Returns true if it must boot again: it ended with status 0 after a request, or a
// request ended in a fatal error.
static bool run_application(void)
{
    script_state = SCRIPT_BOOTING;
    clear_script_settings();
    SG(request_info).path_translated = entry_script;
    start_request();
    rapira_request.end_script = rapira_response.restart_required = false;
    booted_at = time(NULL);
    adjust_file_update_protection(0);
    // STDIN stays undefined, because applications detect the command line by it.
    define_stream("STDOUT", "php://stdout", "wb");
    define_stream("STDERR", "php://stderr", "wb");
    run_script(entry_script);
    if (is_in_request()) end_request(); // after a fatal error in the handler, or with its Fiber suspended

    bool has_booted = script_state != SCRIPT_BOOTING;
    bool has_failed = !has_booted || (script_state == SCRIPT_BETWEEN_REQUESTS && EG(exit_status) != 0);
    if (has_failed) {
        char reason[200];
        snprintf(reason, sizeof reason, "the script ended with status %d%s", EG(exit_status),
                 has_booted ? "" : " and never called Rapira\\handle_request(); to run it once per request, use --classic");
        report_failure(format_fatal_error(reason));
    }
    if (has_booted && !rapira_request.stopping) {
        if (has_failed) yield_to_go(RAPIRA_EVENT_SCRIPT_END);
        else yield_to_go(script_state == SCRIPT_IN_HANDLER ? RAPIRA_EVENT_RESTART : RAPIRA_EVENT_SCRIPT_RESTART);
    }
    if (has_booted) free_reset_state();
    php_request_shutdown(NULL);
    alarm(0);
    restore_signal_handlers();
    return !has_failed && !rapira_request.stopping;
}

void run_worker_mode(void)
{
    while (run_application()) {}
}
