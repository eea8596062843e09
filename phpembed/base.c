// The globals that all layers share, messages to the master, and lookups in PHP's tables.
#include "base.h"

#include <sys/socket.h>

struct rapira_spawn_request rapira_spawn_request;
struct rapira_request rapira_request;
struct rapira_response rapira_response;
bool rapira_is_worker;
int rapira_saved_stderr_fd;

enum rapira_role role;
int master_channel;
char *entry_script, *entry_script_target;
const char *version;
struct ini_scope ini_scope;
enum response_state response_state;
__thread bool is_php_thread;
bool suppress_fatal_log;

void send_to_master(int channel, char kind, const char *text, size_t length)
{
    struct iovec parts[] = {{&kind, 1}, {(char *)text, MIN(length, RAPIRA_MAX_MESSAGE - 1)}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    while (sendmsg(channel, &message, MSG_NOSIGNAL) < 0 && errno == EINTR) {}
}

void report_failure(const char *reason)
{
    if (has_master()) send_to_master(master_channel, RAPIRA_MSG_FAILED, reason, strlen(reason));
    else dprintf(STDERR_FILENO, "rapira: %s\n", reason);
}

void report_errno(int channel, const char *operation)
{
    char text[256];
    send_to_master(channel, RAPIRA_MSG_FAILED, text, snprintf(text, sizeof text, "%s: %s", operation, strerror(errno)));
}

// Returns a zend_string with the interned flag, which PHP never reference-counts or frees.
uintptr_t rapira_intern_string(const char *name, size_t length)
{
    zend_string *string = zend_string_init(name, length, true);
    zend_string_hash_val(string);
    GC_ADD_FLAGS(string, IS_STR_INTERNED | IS_STR_PERMANENT);
    return (uintptr_t)string;
}

// Extensions are looked up at run time, because each may be absent or a shared object.
zend_module_entry *find_module(const char *name)
{
    return zend_hash_str_find_ptr(&module_registry, name, strlen(name));
}

void call_module_rinit(zend_module_entry *module)
{
    if (module && module->request_startup_func) module->request_startup_func(module->type, module->module_number);
}

void call_module_rshutdown(zend_module_entry *module)
{
    if (module && module->request_shutdown_func) module->request_shutdown_func(module->type, module->module_number);
}

zend_ini_entry *find_ini_entry(const char *name)
{
    return zend_hash_str_find_ptr(EG(ini_directives), name, strlen(name));
}

// Returns the internal function with that name, or NULL if it is undefined or disabled.
zend_function *find_function(const char *name)
{
    zend_function *function = zend_hash_str_find_ptr(CG(function_table), name, strlen(name));
    return function && function->type == ZEND_INTERNAL_FUNCTION ? function : NULL;
}

// Sets the handler of an internal function. Returns the previous handler, or NULL if there is no such function.
zif_handler replace_function(const char *name, zif_handler replacement)
{
    zend_function *function = find_function(name);
    if (!function) return NULL;
    zif_handler real = function->internal_function.handler;
    function->internal_function.handler = replacement;
    return real;
}

void release_string(zend_string **string)
{
    if (*string) zend_string_release(*string);
    *string = NULL;
}

// Calls step. A fatal error ends only that call, and sets CG(unclean_shutdown).
void call_with_bailout_guard(void (*step)(void))
{
    zend_try {
        step();
    } zend_end_try();
}

// Returns the text of the last error if it was fatal, and fallback otherwise.
const char *format_fatal_error(const char *fallback)
{
    static char text[RAPIRA_MAX_MESSAGE];
    if (!PG(last_error_message) || !(PG(last_error_type) & E_FATAL_ERRORS)) return fallback;
    snprintf(text, sizeof text, "PHP %s error: %s in %s on line %d", PG(last_error_type) == E_PARSE ? "Parse" : "Fatal",
             ZSTR_VAL(PG(last_error_message)), ZSTR_VAL(PG(last_error_file)), PG(last_error_lineno));
    return text;
}
