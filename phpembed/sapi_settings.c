// In worker mode, a setting that the handler changes is restored when its request ends, as under php-fpm.
// Settings that are cheap to read are saved before each request, and the others on the first call of their setter.
#include "sapi.h"

#include <ext/date/php_date.h>
#include <ext/standard/basic_functions.h>
#include <ext/standard/file.h>
#include <locale.h>

// Frameworks configure these once, in the first request that uses a session.
static const char *const persistent_ini_names[] = {
    "session.save_handler",    "session.save_path",       "session.serialize_handler",  "session.name",
    "session.cookie_path",     "session.cookie_domain",   "session.cookie_secure",      "session.cookie_httponly",
    "session.cookie_samesite", "session.cookie_partitioned",
};

static bool is_tracking;
static HashTable saved_ini; // by name, the zend_string or NULL of each modified entry at the start of the request
static int saved_error_reporting;
static zend_date_globals *date;
static char saved_timezone[64];
static zval saved_context_options;
static bool had_context_notifier;
static zval *xml_context, saved_xml_context; // the argument of libxml_set_streams_context(), or IS_UNDEF
static HashTable saved_putenv_table;
static zend_string *saved_ctype;
static zval saved_detect_order;

struct setter {
    const char *name;
    void (*save)(struct setter *);
    void (*restore)(struct setter *);
    zend_function *function;
    zif_handler real_handler;
    zval saved;        // IS_UNDEF until the request calls the function
    zval script_value; // for mbstring, the argument of the last call outside a request, or IS_UNDEF
};

// For a function that returns the current value if its argument is null.
static void save_by_call(struct setter *setter)
{
    zend_call_known_function(setter->function, NULL, NULL, &setter->saved, 1, &EG(uninitialized_zval), NULL);
}

static void restore_by_call(struct setter *setter)
{
    zend_call_known_function(setter->function, NULL, NULL, NULL, 1, &setter->saved, NULL);
}

// Destroying BG(putenv_ht) undoes the calls that it records, so the request gets an empty table.
static void save_environment(struct setter *setter)
{
    ZVAL_NULL(&setter->saved);
    saved_putenv_table = BG(putenv_ht);
    zend_hash_init(&BG(putenv_ht), 1, NULL, saved_putenv_table.pDestructor, false);
}

static void restore_environment(struct setter *setter)
{
    zend_hash_destroy(&BG(putenv_ht));
    BG(putenv_ht) = saved_putenv_table;
}

static void save_directory(struct setter *setter)
{
    char path[MAXPATHLEN];
    ZVAL_STRING(&setter->saved, getcwd(path, sizeof path) ? path : "");
}

static void restore_directory(struct setter *setter)
{
    php_ignore_value(chdir(Z_STRVAL(setter->saved)));
}

static void save_locale(struct setter *setter)
{
    ZVAL_STRING(&setter->saved, setlocale(LC_ALL, NULL));
    saved_ctype = BG(ctype_string) ? zend_string_copy(BG(ctype_string)) : NULL;
}

static void restore_locale(struct setter *setter)
{
    setlocale(LC_ALL, Z_STRVAL(setter->saved));
    zend_update_current_locale();
    release_string(&BG(ctype_string));
    BG(ctype_string) = saved_ctype;
}

static void call_mb_detect_order(zval *result, zval *order)
{
    zend_function *function = find_function("mb_detect_order");
    if (function) zend_call_known_function(function, NULL, NULL, result, 1, order, NULL);
}

static void save_mbstring(struct setter *setter)
{
    if (Z_ISUNDEF(saved_detect_order)) call_mb_detect_order(&saved_detect_order, &EG(uninitialized_zval));
    ZVAL_NULL(&setter->saved);
}

static void restore_mbstring(struct setter *setter);

static struct setter setters[] = {
    {"putenv", save_environment, restore_environment},
    {"chdir", save_directory, restore_directory},
    {"setlocale", save_locale, restore_locale},
    {"umask", save_by_call, restore_by_call},
    {"libxml_use_internal_errors", save_by_call, restore_by_call},
    {"spl_autoload_extensions", save_by_call, restore_by_call},
    {"textdomain", save_by_call, restore_by_call},
    {"mb_internal_encoding", save_mbstring, restore_mbstring},
    {"mb_http_output", save_mbstring, restore_mbstring},
    {"mb_detect_order", save_mbstring, restore_mbstring},
    {"mb_substitute_character", save_mbstring, restore_mbstring},
    {"mb_regex_encoding", save_mbstring, restore_mbstring},
    {"mb_regex_set_options", save_by_call, restore_by_call},
    {"mb_ereg_search_init", save_mbstring, restore_mbstring},
};
#define EACH_SETTER(s) for (struct setter *s = setters; s < setters + sizeof setters / sizeof *s; s++)
static bool has_called_setter;

static void repeat_script_mbstring_calls(void)
{
    EACH_SETTER(setter) {
        if (Z_ISUNDEF(setter->script_value)) continue;
        zend_call_known_function(setter->function, NULL, NULL, NULL, 1, &setter->script_value, NULL);
    }
}

// mbstring's encodings follow the ini settings until a setter is called. Only its RSHUTDOWN before the ini entries are
// restored, and its RINIT afterwards, undo that. They also undo the script's own calls, which are therefore repeated.
static void restore_mbstring(struct setter *unused)
{
    if (Z_ISUNDEF(saved_detect_order)) return; // already restored for another setter
    zval detect_order = saved_detect_order;
    ZVAL_UNDEF(&saved_detect_order);
    call_module_rinit(find_module("mbstring"));
    repeat_script_mbstring_calls();
    call_mb_detect_order(NULL, &detect_order);
    zval_ptr_dtor(&detect_order);
}

// The setter is found by name, because a closure of the function has a copy of its zend_function.
static ZEND_NAMED_FUNCTION(setter_hook)
{
    struct setter *setter = setters;
    while (strcmp(setter->name, ZSTR_VAL(EX(func)->common.function_name)) != 0) setter++;
    zval *argument = ZEND_CALL_ARG(execute_data, 1);
    bool is_getter = ZEND_NUM_ARGS() == 0 || (ZEND_NUM_ARGS() == 1 && Z_TYPE_P(argument) == IS_NULL);
    if (is_tracking && !is_getter && Z_ISUNDEF(setter->saved)) {
        has_called_setter = true;
        setter->save(setter);
    }
    setter->real_handler(INTERNAL_FUNCTION_PARAM_PASSTHRU);
    if (!is_in_request() && !is_getter && setter->save == save_mbstring && !EG(exception)) {
        zval_ptr_dtor(&setter->script_value);
        ZVAL_COPY(&setter->script_value, argument);
    }
}

// The values belong to an earlier script, whose memory PHP has freed.
void clear_script_settings(void)
{
    ZVAL_UNDEF(&saved_detect_order);
    EACH_SETTER(setter) ZVAL_UNDEF(&setter->script_value);
}

void hook_setters(void)
{
    zend_hash_init(&saved_ini, 0, NULL, NULL, true);
    date = find_module("date")->globals_ptr;
    // stream_context is the first member of libxml's globals. Their header would require libxml2's headers.
    if (find_module("libxml")) xml_context = find_module("libxml")->globals_ptr;
    EACH_SETTER(setter) {
        setter->function = find_function(setter->name);
        setter->real_handler = replace_function(setter->name, setter_hook);
    }
}

// Adds the entry to saved_ini, unless it is already there.
static void save_ini_value(zend_ini_entry *entry, zend_string *value)
{
    zval pointer;
    ZVAL_PTR(&pointer, value);
    if (zend_hash_add(&saved_ini, entry->name, &pointer) && value) zend_string_addref(value);
}

// At ZEND_INI_STAGE_DEACTIVATE an entry accepts any earlier value, such as a wider open_basedir.
static void restore_ini_value(zend_ini_entry *entry, zend_string *value)
{
    if (entry->value == value) return;
    for (size_t i = 0; i < sizeof persistent_ini_names / sizeof *persistent_ini_names; i++) {
        if (strcmp(ZSTR_VAL(entry->name), persistent_ini_names[i]) == 0) return;
    }
    if (entry->modified && value == entry->orig_value) { // value may be NULL, which zend_alter_ini_entry_ex rejects
        if (entry->on_modify) entry->on_modify(entry, value, entry->mh_arg1, entry->mh_arg2, entry->mh_arg3, ZEND_INI_STAGE_DEACTIVATE);
        zend_string_release(entry->value);
        entry->value = value;
    } else {
        zend_alter_ini_entry_ex(entry->name, value, ZEND_INI_SYSTEM, ZEND_INI_STAGE_DEACTIVATE, true);
    }
    // An mbstring entry overwrites the value from its setter. If saved_detect_order is set, restore_mbstring follows.
    if (Z_ISUNDEF(saved_detect_order) && strncmp(ZSTR_VAL(entry->name), "mbstring.", 9) == 0) repeat_script_mbstring_calls();
    // The allocator ignores a limit below its current usage. Only a restart of the script frees that memory for certain.
    if (zend_string_equals_literal(entry->name, "memory_limit") && zend_set_memory_limit(PG(memory_limit)) == FAILURE) {
        zend_mm_gc(zend_mm_get_heap());
        rapira_response.restart_required = zend_set_memory_limit(PG(memory_limit)) == FAILURE;
    }
}

static void restore_ini_entries(void)
{
    if (!EG(modified_ini_directives)) return;
    zend_ini_entry *entry;
    ZEND_HASH_MAP_FOREACH_PTR(EG(modified_ini_directives), entry) {
        if (entry->value != entry->orig_value) save_ini_value(entry, entry->orig_value);
    } ZEND_HASH_FOREACH_END();
    zend_string *name, *value;
    ZEND_HASH_MAP_FOREACH_STR_KEY_PTR(&saved_ini, name, value) {
        restore_ini_value(zend_hash_find_ptr(EG(ini_directives), name), value);
        release_string(&value);
    } ZEND_HASH_FOREACH_END();
}

// Moves saved into target, and then releases the previous value of target.
static void restore_zval(zval *target, zval *saved)
{
    zval previous;
    ZVAL_COPY_VALUE(&previous, target);
    ZVAL_COPY_VALUE(target, saved);
    zval_ptr_dtor(&previous);
}

// Options are copied on write, so an unchanged context still has the saved array.
void restore_stream_contexts(void)
{
    if (xml_context) restore_zval(xml_context, &saved_xml_context);
    php_stream_context *context = FG(default_context);
    if (!context) return;
    if (Z_ISUNDEF(saved_context_options)) array_init(&saved_context_options);
    restore_zval(&context->options, &saved_context_options);
    php_stream_notifier *notifier = had_context_notifier ? NULL : context->notifier;
    if (!notifier) return;
    context->notifier = NULL;
    php_stream_notification_free(notifier);
}

void save_settings(void)
{
    if (zend_hash_num_elements(&saved_ini)) zend_hash_clean(&saved_ini);
    if (EG(modified_ini_directives)) {
        zend_ini_entry *entry;
        ZEND_HASH_MAP_FOREACH_PTR(EG(modified_ini_directives), entry) {
            if (entry->value != entry->orig_value) save_ini_value(entry, entry->value);
        } ZEND_HASH_FOREACH_END();
    }
    // The @ operator before handle_request(), which Laravel Octane uses, must not silence the application's warnings.
    saved_error_reporting = EG(error_reporting);
    zend_ini_entry *reporting = EG(error_reporting_ini_entry);
    if (reporting && E_HAS_ONLY_FATAL_ERRORS(EG(error_reporting))) EG(error_reporting) = reporting->value ? atoi(ZSTR_VAL(reporting->value)) : E_ALL;

    strlcpy(saved_timezone, date->timezone ? date->timezone : "", sizeof saved_timezone);
    ZVAL_UNDEF(&saved_context_options);
    if (FG(default_context)) ZVAL_COPY(&saved_context_options, &FG(default_context)->options);
    had_context_notifier = FG(default_context) && FG(default_context)->notifier;
    if (xml_context) ZVAL_COPY(&saved_xml_context, xml_context);
    is_tracking = true;
}

void restore_settings(void)
{
    is_tracking = false;
    if (!Z_ISUNDEF(saved_detect_order)) call_module_rshutdown(find_module("mbstring")); // restore_mbstring follows
    call_with_bailout_guard(restore_ini_entries);
    EG(error_reporting) = saved_error_reporting;
    if (strcmp(saved_timezone, date->timezone ? date->timezone : "") != 0) {
        if (date->timezone) efree(date->timezone);
        date->timezone = *saved_timezone ? estrdup(saved_timezone) : NULL;
    }
    if (!has_called_setter) return;
    has_called_setter = false;
    EACH_SETTER(setter) {
        if (Z_ISUNDEF(setter->saved)) continue;
        zend_try {
            setter->restore(setter);
        } zend_end_try();
        zval_ptr_dtor(&setter->saved);
        ZVAL_UNDEF(&setter->saved);
    }
}
