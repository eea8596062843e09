// The per-request state in worker mode. The table in docs/worker-mode.md lists it, following php_request_startup,
// php_request_shutdown and the request hooks of the bundled extensions.
#include "sapi.h"

#include <ext/date/php_date.h>
#include <ext/pcre/php_pcre.h>
#include <ext/session/php_session.h>
#include <ext/standard/basic_functions.h>
#include <zend_smart_str.h>
#if __has_include(<ext/mysqli/php_mysqli_structs.h>)
#include <ext/mysqli/php_mysqli_structs.h>
#endif

// In the order in which PHP builds them. $_ENV is not reset.
static struct superglobal {
    const char *name;
    int track; // the index in PG(http_globals), or -1
    zend_auto_global *global;
} superglobals[] = {
    {"_GET", TRACK_VARS_GET},       {"_POST", TRACK_VARS_POST},       {"_COOKIE", TRACK_VARS_COOKIE},
    {"_SERVER", TRACK_VARS_SERVER}, {"_REQUEST", -1},                 {"_FILES", TRACK_VARS_FILES},
};
#define EACH_SUPERGLOBAL(s) for (struct superglobal *s = superglobals; s < superglobals + sizeof superglobals / sizeof *s; s++)

static zend_module_entry *session, *filter, *zlib, *json, *random_module, *date, *intl, *gmp, *mysqli, *posix, *sockets, *openssl;
static zend_function *parse_date, *clear_xml_errors, *pop_openssl_error;
static zend_string *session_global;
static zval script_server; // $_SERVER outside a request
static zend_long next_resource_id;

void init_reset_state(void)
{
    next_resource_id = 0;
    session = find_module("session");
    filter = find_module("filter");
    zlib = find_module("zlib");
    json = find_module("json");
    random_module = find_module("random");
    date = find_module("date");
    intl = find_module("intl");
    gmp = find_module("gmp");
    mysqli = find_module("mysqli");
    posix = find_module("posix");
    sockets = find_module("sockets");
    openssl = find_module("openssl");
    pop_openssl_error = find_function("openssl_error_string");
    parse_date = find_function("date_create");
    clear_xml_errors = find_function("libxml_clear_errors");
    if (!session_global) session_global = (zend_string *)rapira_intern_string(ZEND_STRL("_SESSION"));
    EACH_SUPERGLOBAL(s) s->global = zend_hash_str_find_ptr(CG(auto_globals), s->name, strlen(s->name));
    ZVAL_EMPTY_ARRAY(&script_server);
    script_server_variables = NULL;
}

void free_reset_state(void)
{
    zval_ptr_dtor(&script_server);
}

// PG(http_globals) holds a reference to the array that $_SERVER started as, so a write gives $_SERVER another array.
static void save_script_server(void)
{
    zval *server = zend_hash_find_known_hash(&EG(symbol_table), ZSTR_KNOWN(ZEND_STR_AUTOGLOBAL_SERVER));
    if (!server) return;
    ZVAL_DEREF(server);
    if (Z_TYPE_P(server) != IS_ARRAY || Z_ARR_P(server) == Z_ARR(script_server)) return;
    if (script_server_variables || Z_ARR_P(server) != Z_ARR(PG(http_globals)[TRACK_VARS_SERVER])) script_server_variables = Z_ARR_P(server);
    zval previous = script_server;
    ZVAL_COPY(&script_server, server);
    zval_ptr_dtor(&previous);
}

static void call_function(zend_function *function)
{
    if (function) zend_call_known_function(function, NULL, NULL, NULL, 0, NULL, NULL);
}

// Writes and unlocks the session. The save handler persists, whenever it was set.
static void close_session(void)
{
    zend_hash_del(&EG(symbol_table), session_global);
    php_ps_globals *ps = session ? session->globals_ptr : NULL;
    if (!ps || (ps->session_status != php_session_active && !ps->id && Z_ISUNDEF(ps->http_session_vars))) return;

    zval *handlers = (zval *)&ps->mod_user_names, saved_handlers[sizeof ps->mod_user_names / sizeof(zval)];
    for (size_t i = 0; i < sizeof saved_handlers / sizeof *saved_handlers; i++) ZVAL_COPY(&saved_handlers[i], &handlers[i]);
    call_module_rshutdown(session);
    memcpy(handlers, saved_handlers, sizeof saved_handlers);
    bool auto_start = ps->auto_start;
    ps->auto_start = false;
    call_module_rinit(session);
    ps->auto_start = auto_start;

    zval *sid = zend_get_constant_str(ZEND_STRL("SID")); // may contain the session ID
    if (sid && Z_TYPE_P(sid) == IS_STRING) {
        zval_ptr_dtor_str(sid);
        ZVAL_EMPTY_STRING(sid);
    }
}

// Closes the body, and each php://input stream that the application still references. Resource IDs are sequential, and
// closing a stream may run a filter that opens more.
static void close_input(void)
{
    while (next_resource_id < EG(regular_list).nNextFreeElement) {
        zend_resource *resource = zend_hash_index_find_ptr(&EG(regular_list), next_resource_id++);
        php_stream *stream = resource && resource->type == php_file_le_stream() ? resource->ptr : NULL;
        if (stream && strcmp(stream->ops->label, "Input") == 0) zend_list_close(resource);
    }
    if (SG(request_info).request_body) php_stream_close(SG(request_info).request_body);
}

static void reset_url_rewriter(url_adapt_state_ex_t *state)
{
    if (!state->active) return;
    smart_str *parts[] = {&state->result, &state->buf, &state->tag, &state->arg, &state->attr_val, &state->form_app, &state->url_app};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) smart_str_free(parts[i]);
    state->active = state->tag_type = state->attr_type = 0;
}

// Frees the session, output buffers, headers, input and uploads of a request, or of the code between two requests.
void deactivate_request(void)
{
    call_with_bailout_guard(close_session);
    call_with_bailout_guard(php_output_deactivate); // sends the headers if they are unsent
    php_output_activate();
    reset_url_rewriter(&BG(url_adapt_output_ex));
    reset_url_rewriter(&BG(url_adapt_session_ex));
    call_module_rshutdown(zlib);
    call_module_rshutdown(filter);
    close_input();
    SG(post_read) = true; // otherwise PHP reads and discards the rest of the body
    sapi_deactivate();
    SG(rfc1867_uploaded_files) = NULL;
    SG(request_info).content_type_dup = NULL;
    SG(request_info).current_user = NULL;
}

void clear_last_error(void)
{
    release_string(&PG(last_error_message));
    release_string(&PG(last_error_file));
    PG(last_error_type) = PG(last_error_lineno) = 0;
#if PHP_VERSION_ID >= 80500
    zval_ptr_dtor(&EG(last_fatal_error_backtrace));
    ZVAL_UNDEF(&EG(last_fatal_error_backtrace));
#endif
}

// The module's request hooks clear the connection error, but also the mysqli_report() mode, which boot may have set.
static void reset_mysqli(bool is_request_end)
{
#ifdef PHP_MYSQLI_STRUCTS_H
    static zend_long saved_report_mode;
    if (!mysqli) return;
    zend_mysqli_globals *globals = mysqli->globals_ptr;
    if (!is_request_end) saved_report_mode = globals->report_mode;
    call_module_rshutdown(mysqli);
    call_module_rinit(mysqli);
    globals->report_mode = saved_report_mode;
#endif
}

// These extensions install no header for their globals. The first member is the last errno, or OpenSSL's error queue.
static void clear_system_errors(void)
{
    if (posix) *(int *)posix->globals_ptr = 0;
    if (sockets) *(int *)sockets->globals_ptr = 0;
    for (bool has_error = pop_openssl_error && *(void **)openssl->globals_ptr; has_error;) {
        zval message;
        zend_call_known_function(pop_openssl_error, NULL, NULL, &message, 0, NULL, NULL);
        has_error = Z_TYPE(message) == IS_STRING;
        zval_ptr_dtor(&message);
    }
}

static void reset_extension_state(void)
{
    clear_last_error();
    PG(connection_status) = PHP_CONNECTION_NORMAL;
    PCRE_G(error_code) = PHP_PCRE_NO_ERROR;
    release_string(&BG(strtok_string));
    release_string(&BG(CurrentStatFile));
    release_string(&BG(CurrentLStatFile));
    call_module_rinit(json);
    call_module_rshutdown(intl);
    call_module_rshutdown(gmp);
    reset_mysqli(false);
    clear_system_errors();
    call_module_rinit(random_module); // a seed from mt_srand() would make the next request's numbers predictable
    if (((zend_date_globals *)date->globals_ptr)->last_errors) call_function(parse_date); // "now" has no errors
    call_function(clear_xml_errors);
#if PHP_VERSION_ID >= 80400
    zval_ptr_dtor(&BG(last_http_headers));
    ZVAL_UNDEF(&BG(last_http_headers));
#endif
#if PHP_VERSION_ID >= 80600
    php_stream_error_clear_stored();
#endif
}

static void start_output(void)
{
#if PHP_VERSION_ID >= 80600
    const char *handler_name = PG(output_handler) ? ZSTR_VAL(PG(output_handler)) : NULL;
#else
    const char *handler_name = PG(output_handler);
#endif
    if (handler_name && *handler_name) {
        zval handler;
        ZVAL_STRING(&handler, handler_name);
        php_output_start_user(&handler, 0, PHP_OUTPUT_HANDLER_STDFLAGS);
        zval_ptr_dtor(&handler);
    } else if (PG(output_buffering)) {
        php_output_start_user(NULL, PG(output_buffering) > 1 ? PG(output_buffering) : 0, PHP_OUTPUT_HANDLER_STDFLAGS);
    } else if (PG(implicit_flush)) {
        php_output_set_implicit_flush(1);
    }
}

// PHP builds $_SERVER and $_REQUEST when it first loads code that names them. A superglobal that is still armed is not
// named by any loaded code, and PHP builds it when one does.
static void build_superglobals(void)
{
    zval_ptr_dtor(&PG(http_globals)[TRACK_VARS_FILES]);
    ZVAL_UNDEF(&PG(http_globals)[TRACK_VARS_FILES]);
    EACH_SUPERGLOBAL(s) {
        if (!s->global->armed) s->global->auto_global_callback(s->global->name);
    }
}

static void clear_superglobals(void)
{
    EACH_SUPERGLOBAL(s) {
        if (s->global->armed) continue;
        zval value;
        if (s->track == TRACK_VARS_SERVER) ZVAL_COPY_VALUE(&value, &script_server);
        else ZVAL_EMPTY_ARRAY(&value);
        if (s->track >= 0) {
            zval_ptr_dtor(&PG(http_globals)[s->track]);
            ZVAL_COPY(&PG(http_globals)[s->track], &value);
        }
        Z_TRY_ADDREF(value);
        zend_hash_update(&EG(symbol_table), s->global->name, &value);
    }
}

// deactivate_request must precede this.
void reset_for_request(void)
{
    save_script_server();
    reset_extension_state();
    save_settings();
    open_request();

    // As in classic mode, warnings about the input do not reach the application's error handler.
    int handled_errors = EG(user_error_handler_error_reporting);
    EG(user_error_handler_error_reporting) = 0;
    PG(during_request_startup) = true;
    sapi_activate();
    if (PG(expose_php)) sapi_add_header(SAPI_PHP_VERSION_HEADER, sizeof SAPI_PHP_VERSION_HEADER - 1, true);
    start_output();
    build_superglobals();
    call_module_rinit(zlib);
    if (session && ((php_ps_globals *)session->globals_ptr)->auto_start) call_module_rinit(session);
    PG(during_request_startup) = false;
    EG(user_error_handler_error_reporting) = handled_errors;
}

void reset_after_request(void)
{
    deactivate_request();
    call_with_bailout_guard(clear_superglobals);
    reset_mysqli(true);
}
