// The request's CGI variables in $_SERVER, getenv() and getallheaders().
#include "hook.h"

#include <ext/filter/php_filter.h>
#include <php_variables.h>

// The environment as an immutable array with spare capacity, which zend_array_dup copies with one memcpy.
static HashTable *environment;
static HashTable static_variables; // the variables that are the same in every request, such as http.server_vars
static void (*import_process_environment)(zval *array);
static zend_filter_globals *filter;
HashTable *script_server_variables;

static const char *get_variable_name(const struct rapira_var *var)
{
    return var->key ? ZSTR_VAL((zend_string *)var->key) : get_request_string(var->name);
}

static void set_interned_variable(HashTable *table, const char *name, size_t name_length, const char *value)
{
    zval string;
    ZVAL_INTERNED_STR(&string, (zend_string *)rapira_intern_string(value, strlen(value)));
    zend_symtable_update(table, (zend_string *)rapira_intern_string(name, name_length), &string);
}

// Fills $_ENV and the result of getenv(). In worker mode $_ENV outlives a request, so it gets no request's variables.
static void import_environment(zval *array)
{
    import_process_environment(array);
    zend_hash_copy(Z_ARR_P(array), &static_variables, NULL);
}

// Must be called before the first request, while rapira_request holds only the static variables.
void snapshot_environment(void)
{
    zend_hash_init(&static_variables, 0, NULL, NULL, true);
    for (const struct rapira_var *var = rapira_request.vars; var < rapira_request.vars + rapira_request.var_count; var++) {
        set_interned_variable(&static_variables, get_variable_name(var), strlen(get_variable_name(var)), get_request_string(var->value));
    }
    import_process_environment = php_import_environment_variables;
    php_import_environment_variables = import_environment;

    uint32_t count = 0;
    while (environ[count]) count++;
    environment = pemalloc(sizeof *environment, true);
    zend_hash_init(environment, count + 40, NULL, NULL, true);
    zend_hash_real_init_mixed(environment);
    for (char **entry = environ; *entry; entry++) {
        const char *equals = strchr(*entry, '=');
        if (equals) set_interned_variable(environment, *entry, equals - *entry, equals + 1);
    }
    if (role == RAPIRA_ROLE_WORKER) set_interned_variable(environment, ZEND_STRL("FRANKENPHP_WORKER"), "1");
    GC_ADD_FLAGS(environment, IS_ARRAY_IMMUTABLE);

    // The filter extension exposes its globals only as the storage of this setting.
    zend_ini_entry *setting = find_ini_entry("filter.default");
    filter = setting ? setting->mh_arg2 : NULL;
}

static void register_script_variables(zval *server)
{
    php_import_environment_variables(server);
    if (role == RAPIRA_ROLE_WORKER) php_register_variable("FRANKENPHP_WORKER", "1", server);
    const char *script = SG(request_info).argc ? SG(request_info).argv[0] : entry_script;
    php_register_variable("PHP_SELF", script, server);
    php_register_variable("SCRIPT_NAME", script, server);
    const char *file = *entry_script ? script : ""; // code from -r or stdin has no file
    php_register_variable("SCRIPT_FILENAME", file, server);
    if (!is_http_role()) php_register_variable("PATH_TRANSLATED", file, server);
    php_register_variable("DOCUMENT_ROOT", "", server);
}

void register_server_variables(zval *server)
{
    if (is_in_request()) {
        zend_array_destroy(Z_ARR_P(server));
        ZVAL_ARR(server, zend_array_dup(environment));
        if (script_server_variables) zend_hash_copy(Z_ARR_P(server), script_server_variables, zval_add_ref);
    } else {
        register_script_variables(server);
    }
    for (size_t i = 0; i < rapira_request.var_count; i++) {
        const struct rapira_var *var = &rapira_request.vars[i];
        zval value;
        ZVAL_STRINGL_FAST(&value, get_request_string(var->value), var->length);
        if (var->key) zend_hash_update(Z_ARR_P(server), (zend_string *)var->key, &value);
        else zend_symtable_str_update(Z_ARR_P(server), get_variable_name(var), strlen(get_variable_name(var)), &value);
    }
    // filter_input(INPUT_SERVER) reads a separate array. Sharing this one avoids building it twice.
    if (filter) ZVAL_COPY(&filter->server_array, server);
}

char *find_variable(const char *name, size_t length)
{
    for (size_t i = rapira_request.var_count; i-- > 0;) {
        if (strcmp(get_variable_name(&rapira_request.vars[i]), name) == 0) return get_request_string(rapira_request.vars[i].value);
    }
    zval *value = environment ? zend_hash_str_find(&static_variables, name, length) : NULL;
    return value ? Z_STRVAL_P(value) : NULL;
}

// As under php-fpm, HTTP_ACCEPT_LANGUAGE becomes Accept-Language, regardless of the case that the client sent.
ZEND_FUNCTION(getallheaders)
{
    ZEND_PARSE_PARAMETERS_NONE();
    array_init(return_value);
    for (size_t i = 0; i < rapira_request.var_count; i++) {
        const struct rapira_var *var = &rapira_request.vars[i];
        if (strncmp(get_variable_name(var), "HTTP_", 5) != 0) continue;
        char *name = estrdup(get_variable_name(var) + 5);
        for (char *c = name; *c; c++) {
            if (*c == '_') *c = '-';
            else if (c > name && c[-1] != '-') *c = zend_tolower_ascii(*c);
        }
        add_assoc_stringl(return_value, name, get_request_string(var->value), var->length);
        efree(name);
    }
}
