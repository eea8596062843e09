// PHP's log messages and Rapira\log(), packed as records for ParseRecord in log.go.
#include "hook.h"

#include <ext/json/php_json.h>
#include <ext/standard/php_string.h>
#include <syslog.h>
#include <zend_enum.h>
#include <zend_smart_str.h>

static const char *const level_names[] = {"Error", "Warning", "Info", "Debug", "Trace"};
static zend_class_entry *level_enum;

static void send_record(enum rapira_level level, bool from_app, const zend_string *context, const char *text, size_t length)
{
    static char record[RAPIRA_MAX_MESSAGE - 1];
    char *end = record;
    *end++ = level;
    *end++ = from_app;
    if (context) end = mempcpy(end, ZSTR_VAL(context), MIN(ZSTR_LEN(context), sizeof record / 2));
    *end++ = '\n';
    end = mempcpy(end, text, MIN(length, (size_t)(record + sizeof record - end)));
    if (!rapira_is_worker) {
        send_to_master(master_channel, RAPIRA_MSG_LOG, record, end - record);
        return;
    }
    rapira_response.record = record;
    rapira_response.record_length = end - record;
    yield_to_go(RAPIRA_EVENT_LOG);
}

void log_text(enum rapira_level level, const char *text, size_t length)
{
    send_record(level, false, NULL, text, length);
}

void log_from_php(const char *message, int severity)
{
    enum rapira_level level = RAPIRA_LEVEL_ERROR;
    if (!has_master()) {
        fprintf(stderr, "%s\n", message);
        return;
    }
    if (severity == LOG_ERR && suppress_fatal_log) return;
    if (severity == LOG_WARNING && php_get_module_initialized()) level = RAPIRA_LEVEL_WARN; // at start-up, an error in php.ini
    if (severity == LOG_INFO) level = RAPIRA_LEVEL_DEBUG; // a deprecation
    if (severity == LOG_NOTICE && strncmp(message, "PHP Notice:", 11) == 0) level = RAPIRA_LEVEL_INFO; // otherwise from error_log()
    log_text(level, message, strlen(message));
}

// A library that was loaded during the capture may keep the stream after it, as libstdc++ does.
static ssize_t write_stderr(void *real, const char *text, size_t length)
{
    if (stderr == real) return fwrite(text, 1, length, real);
    log_text(RAPIRA_LEVEL_ERROR, text, length);
    return length;
}

// Redirects stderr to the log. At start-up, PHP and OPcache print errors in php.ini directly to stderr.
void capture_stderr(bool enable)
{
    static FILE *real;
    fflush(stderr);
    if (enable) real = stderr;
    stderr = enable ? fopencookie(real, "w", (cookie_io_functions_t){.write = write_stderr}) : real;
    if (!enable) return;
    setlinebuf(stderr);
    stderr->_fileno = STDERR_FILENO; // for extensions that call fileno()
}

void register_log_levels(void)
{
    level_enum = zend_register_internal_enum("Rapira\\LogLevel", IS_UNDEF, NULL);
    for (enum rapira_level level = RAPIRA_LEVEL_ERROR; level <= RAPIRA_LEVEL_TRACE; level++) zend_enum_add_case_cstr(level_enum, level_names[level], NULL);
}

// Converts each Throwable to a string: it has no public properties, so its JSON would be {}.
static void encode_context(smart_str *json, HashTable *context)
{
    zval copy, *value;
    ZVAL_ARR(&copy, zend_array_dup(context));
    ZEND_HASH_FOREACH_VAL(Z_ARR(copy), value) {
        if (Z_TYPE_P(value) == IS_OBJECT && instanceof_function(Z_OBJCE_P(value), zend_ce_throwable)) convert_to_string(value);
    } ZEND_HASH_FOREACH_END();
    zend_json_globals saved_globals = json_globals; // json_last_error() must not change
    php_json_encode_ex(json, &copy, PHP_JSON_PARTIAL_OUTPUT_ON_ERROR | PHP_JSON_INVALID_UTF8_SUBSTITUTE |
                       PHP_JSON_UNESCAPED_SLASHES | PHP_JSON_UNESCAPED_UNICODE, 64);
    json_globals = saved_globals;
    zval_ptr_dtor(&copy);
}

// The php command has no master to format its records, so it prints one line with the control characters escaped.
static void print_app_record(enum rapira_level level, zend_string *message, smart_str *json)
{
    zend_string *escaped = php_addcslashes(message, ZEND_STRL("\0..\37\177"));
    smart_str_0(json);
    fprintf(stderr, "%s: %s%s%s\n", level_names[level], ZSTR_VAL(escaped), json->s ? " " : "", json->s ? ZSTR_VAL(json->s) : "");
    zend_string_release(escaped);
}

ZEND_FUNCTION(rapira_log)
{
    zend_string *message;
    zend_object *level_case = NULL;
    HashTable *context = NULL;
    ZEND_PARSE_PARAMETERS_START(1, 3)
        Z_PARAM_STR(message)
        Z_PARAM_OPTIONAL
        Z_PARAM_OBJ_OF_CLASS(level_case, level_enum)
        Z_PARAM_ARRAY_HT(context)
    ZEND_PARSE_PARAMETERS_END();

    enum rapira_level level = level_case ? RAPIRA_LEVEL_ERROR : RAPIRA_LEVEL_INFO;
    while (level_case && strcmp(Z_STRVAL_P(zend_enum_fetch_case_name(level_case)), level_names[level]) != 0) level++;
    smart_str json = {0};
    if (context && zend_hash_num_elements(context)) encode_context(&json, context);
    if (has_master()) send_record(level, true, json.s, ZSTR_VAL(message), ZSTR_LEN(message));
    else if (level <= RAPIRA_LEVEL_WARN) print_app_record(level, message, &json);
    smart_str_free(&json);
}
