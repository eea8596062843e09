// The rapira extension, and PHP's module start-up.
#include "engine.h"

#include <ext/standard/dl.h>
#include <zend_extensions.h>

// php.ini cannot override these settings, as under php-cli.
#define CLI_INI "html_errors=0\nregister_argc_argv=1\nimplicit_flush=1\noutput_buffering=0\nmax_execution_time=0\nmax_input_time=-1\n"

// A worker script holds OPcache's lock until it ends, so force_restart_timeout would kill it. OPcache's request time
// is also constant in a worker script, so an included file is revalidated either always or never.
static const char *const forced_ini[RAPIRA_ROLE_VERSION + 1] = {
    [RAPIRA_ROLE_WORKER] = "opcache.force_restart_timeout=0\nopcache.revalidate_freq=0\n",
    [RAPIRA_ROLE_JOB] = CLI_INI "opcache.force_restart_timeout=0\nopcache.enable_cli=1\n",
    [RAPIRA_ROLE_RUN] = CLI_INI,
};

static void set_ini_default(HashTable *settings, const char *name, const char *text)
{
    zval value;
    ZVAL_PSTRING(&value, text);
    zend_hash_str_update(settings, name, strlen(name), &value);
}

static void set_ini_defaults(HashTable *settings)
{
    static const char *const defaults[][2] = {
        {"display_errors", "0"},     {"log_errors", "1"},       {"expose_php", "0"},
        {"register_argc_argv", "0"}, {"zend.assertions", "-1"}, {"zend.exception_ignore_args", "1"},
    };
    if (!has_master()) set_ini_default(settings, "display_errors", "1"); // the php command has php-cli's defaults
    else for (size_t i = 0; i < sizeof defaults / sizeof *defaults; i++) set_ini_default(settings, defaults[i][0], defaults[i][1]);
}

static ZEND_FUNCTION(get_version)
{
    ZEND_PARSE_PARAMETERS_NONE();
    RETURN_STRING(version);
}

static ZEND_FUNCTION(finish_request)
{
    ZEND_PARSE_PARAMETERS_NONE();
    RETURN_BOOL(finish_response());
}

ZEND_BEGIN_ARG_WITH_RETURN_TYPE_INFO_EX(returns_bool, 0, 0, _IS_BOOL, 0)
ZEND_END_ARG_INFO()
ZEND_BEGIN_ARG_WITH_RETURN_TYPE_INFO_EX(returns_string, 0, 0, IS_STRING, 0)
ZEND_END_ARG_INFO()
ZEND_BEGIN_ARG_WITH_RETURN_TYPE_INFO_EX(returns_array, 0, 0, IS_ARRAY, 0)
ZEND_END_ARG_INFO()
ZEND_BEGIN_ARG_WITH_RETURN_TYPE_INFO_EX(handle_request_info, 0, 1, _IS_BOOL, 0)
    ZEND_ARG_TYPE_INFO(0, handler, IS_CALLABLE, 0)
ZEND_END_ARG_INFO()
ZEND_BEGIN_ARG_WITH_RETURN_TYPE_INFO_EX(log_info, 0, 1, IS_VOID, 0)
    ZEND_ARG_TYPE_INFO(0, message, IS_STRING, 0)
    ZEND_ARG_OBJ_INFO_WITH_DEFAULT_VALUE(0, level, Rapira\\LogLevel, 0, "Rapira\\LogLevel::Info")
    ZEND_ARG_TYPE_INFO_WITH_DEFAULT_VALUE(0, context, IS_ARRAY, 0, "[]")
ZEND_END_ARG_INFO()
ZEND_BEGIN_ARG_WITH_RETURN_TYPE_INFO_EX(set_title_info, 0, 1, _IS_BOOL, 0)
    ZEND_ARG_TYPE_INFO(0, title, IS_STRING, 0)
ZEND_END_ARG_INFO()
ZEND_BEGIN_ARG_WITH_RETURN_TYPE_INFO_EX(dl_info, 0, 1, _IS_BOOL, 0)
    ZEND_ARG_TYPE_INFO(0, extension_filename, IS_STRING, 0)
ZEND_END_ARG_INFO()

static const zend_function_entry functions[] = {
    ZEND_NS_FE("Rapira", handle_request, handle_request_info)
    ZEND_NS_FE("Rapira", keep_running, returns_bool)
    ZEND_NS_FE("Rapira", get_version, returns_string)
    ZEND_NS_FALIAS("Rapira", log, rapira_log, log_info)
    ZEND_FALIAS(rapira_finish_request, finish_request, returns_bool)
    ZEND_FE_END
};

// Frameworks detect a web request by these functions, so only HTTP workers define them.
static const zend_function_entry http_functions[] = {
    ZEND_FALIAS(fastcgi_finish_request, finish_request, returns_bool)
    ZEND_FALIAS(apache_request_headers, getallheaders, returns_array)
    ZEND_FE(getallheaders, returns_array)
    ZEND_FE_END
};

// The functions that php-cli adds to the standard extension.
static const zend_function_entry cli_functions[] = {
    ZEND_FE(cli_set_process_title, set_title_info)
    ZEND_FE(cli_get_process_title, returns_string)
    ZEND_FE(dl, dl_info)
    ZEND_FE_END
};

static zend_result (*next_post_startup)(void);

// OPcache calls this after it has checked the SAPI name, and before it runs the preload script.
static zend_result restore_sapi_name(void)
{
    sapi_module.name = rapira_sapi.name;
    return next_post_startup ? next_post_startup() : SUCCESS;
}

static const zend_function_entry worker_mode_functions[] = {
    ZEND_FE(frankenphp_handle_request, handle_request_info)
    ZEND_FE_END
};

// The optimizer and the JIT bind to internal functions, so this must precede all compilation, including preloading.
static void prepare_http_functions(void)
{
    zend_register_functions(NULL, http_functions, NULL, MODULE_PERSISTENT);
    hook_chdir();
    hook_pcntl();
    hook_request_parse_body();
    if (role != RAPIRA_ROLE_WORKER) return;
    zend_register_functions(NULL, worker_mode_functions, NULL, MODULE_PERSISTENT);
    hook_setters();
}

static PHP_MINIT_FUNCTION(rapira)
{
    // The soname is libphp.so in every PHP version, but the ABI differs between minor versions.
    if (!strstr(get_zend_version(), " v4." ZEND_TOSTR(PHP_MINOR_VERSION) ".")) {
        report_failure("libphp has a different minor version from PHP " PHP_VERSION ", for which rapira was built");
        _exit(RAPIRA_EXIT_BOOT);
    }
    register_log_levels();
    // OPcache starts after the modules, and before PHP 8.5 is disabled if it does not know the SAPI name. PHP_SAPI is
    // already defined at this point.
    if (is_http_role() && PHP_VERSION_ID < 80500) {
        sapi_module.name = "fastcgi";
        next_post_startup = zend_post_startup_cb;
        zend_post_startup_cb = restore_sapi_name;
    }
#if defined(RAPIRA_STATIC) && PHP_VERSION_ID < 80500
    extern zend_extension zend_extension_entry;
    zend_register_extension(&zend_extension_entry, NULL);
#endif
    if (is_http_role()) prepare_http_functions();
    if (role == RAPIRA_ROLE_CLASSIC) hook_preloading();
    return SUCCESS;
}

static zend_module_entry module = {
    STANDARD_MODULE_HEADER, "rapira", functions, PHP_MINIT(rapira), NULL, NULL, NULL, NULL, NULL, STANDARD_MODULE_PROPERTIES,
};

// As under php-cli, headers_list() stays empty.
static int discard_header(sapi_header_struct *header, sapi_header_op_enum operation, sapi_headers_struct *headers)
{
    return 0;
}

bool start_php(char *binary)
{
    zend_signal_startup();
#ifdef ZEND_SIGNALS
    SIGG(reset) = 0; // otherwise each request installs seven handlers without SA_ONSTACK
#endif
    module.version = version;
    rapira_sapi.name = is_http_role() ? "rapira" : "cli";
    if (!is_http_role()) rapira_sapi.pretty_name = "Command Line Interface";
    rapira_sapi.phpinfo_as_text = !is_http_role();
    rapira_sapi.executable_location = binary;
    rapira_sapi.ini_defaults = set_ini_defaults;
    rapira_sapi.php_ini_ignore |= role == RAPIRA_ROLE_VERSION;
    rapira_sapi.php_ini_ignore_cwd = true;
    if (!is_http_role()) rapira_sapi.additional_functions = cli_functions;
    if (role == RAPIRA_ROLE_RUN) rapira_sapi.header_handler = discard_header;
    sapi_startup(&rapira_sapi);
    if (forced_ini[role]) php_ini_builder_prepend(&ini_overrides, forced_ini[role], strlen(forced_ini[role]));
    rapira_sapi.ini_entries = php_ini_builder_finish(&ini_overrides);
    if (has_master()) capture_stderr(true);
    bool started = php_module_startup(&rapira_sapi, &module) == SUCCESS;
    if (has_master()) capture_stderr(false);
    if (!started) report_failure("PHP did not start; check php.ini");
    SG(options) |= SAPI_OPTION_NO_CHDIR;
    return started;
}
