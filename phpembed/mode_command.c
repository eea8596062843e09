// The php command: php-cli's options, for rapira run, PHP_BINARY and a symlink named php.
#include "mode.h"

#include <ext/standard/info.h>
#include <php_getopt.h>
#include <zend_extensions.h>

enum { OPTION_INI = 1 };

static const opt_struct options[] = {
    {'c', 1, "php-ini"},      {'d', 1, "define"},    {'n', 0, "no-php-ini"}, {'f', 1, "file"}, {'r', 1, "run"},
    {'l', 0, "syntax-check"}, {'m', 0, "modules"},   {'v', 0, "version"},    {'i', 0, "info"}, {OPTION_INI, 0, "ini"},
    {'q', 0, "no-header"},    {'C', 0, "no-chdir"},  {'h', 0, "help"},       {'-', 0, NULL},
};

static const char usage[] = "Usage: php [-n] [-c PATH] [-d NAME=VALUE]... [-f SCRIPT | SCRIPT | -r CODE] [--] [ARG...]\n"
                            "       php -l [SCRIPT...] | -m | -v | -i | --ini\n"
                            "Without SCRIPT or CODE, the script is read from stdin. This php is rapira: see rapira(1).\n";

struct php_ini_builder ini_overrides;
static int action; // the option that replaces the execution of a script, or 0
static char *script, *code;
static int argument_index = 1; // the first element of argv that is not an option

static _Noreturn void exit_with_usage(FILE *stream, int status)
{
    fputs(usage, stream);
    exit(status);
}

// Call this before PHP starts, because -c, -d and -n affect its start-up.
void parse_php_options(int argc, char **argv)
{
    char *value;
    for (int option; (option = php_getopt(argc, argv, options, &value, &argument_index, true, 2)) != EOF;) {
        switch (option) {
        case 'c': rapira_sapi.php_ini_path_override = value; break;
        case 'd': php_ini_builder_define(&ini_overrides, value); break;
        case 'n': rapira_sapi.php_ini_ignore = true; break;
        case 'f':
        case 'r':
            if (script || code) exit_with_usage(stderr, 1);
            *(option == 'f' ? &script : &code) = value;
            break;
        case 'l':
        case OPTION_INI: action = option; break;
        case 'i':
        case 'm':
        case 'v': action = option; return; // later options are ignored
        case 'q':
        case 'C': break; // php-cli accepts these two for compatibility with php-cgi
        case 'h': exit_with_usage(stdout, 0);
        default: exit_with_usage(stderr, 1);
        }
    }
    if (code && action == 'l') exit_with_usage(stderr, 1);
}

static int compare_names(Bucket *a, Bucket *b)
{
    return strcasecmp(ZSTR_VAL(a->key), ZSTR_VAL(b->key));
}

// Prints the keys of names in alphabetical order, and empties it.
static void print_names(const char *heading, HashTable *names)
{
    zend_string *name;
    zend_hash_sort(names, compare_names, false);
    php_printf("[%s]\n", heading);
    ZEND_HASH_FOREACH_STR_KEY(names, name) php_printf("%s\n", ZSTR_VAL(name)); ZEND_HASH_FOREACH_END();
    php_printf("\n");
    zend_hash_clean(names);
}

static void print_modules(void)
{
    HashTable *names = zend_new_array(0);
    zend_module_entry *module;
    ZEND_HASH_FOREACH_PTR(&module_registry, module) {
        zend_hash_str_add_empty_element(names, module->name, strlen(module->name));
    } ZEND_HASH_FOREACH_END();
    print_names("PHP Modules", names);
    for (zend_extension *extension = zend_llist_get_first(&zend_extensions); extension; extension = zend_llist_get_next(&zend_extensions)) {
        zend_hash_str_add_empty_element(names, extension->name, strlen(extension->name));
    }
    print_names("Zend Modules", names);
}

static void print_version(void)
{
#if PHP_VERSION_ID >= 80400
    php_print_version(&sapi_module);
#else // libphp does not export its build date
    php_printf("PHP %s (cli) (NTS)\nCopyright (c) The PHP Group\n%s", find_module("standard")->version, get_zend_version());
#endif
}

static void print_ini_path(const char *label, const char *path)
{
    if (path && PHP_VERSION_ID >= 80500) php_printf("%-34s \"%s\"\n", label, path);
    else php_printf("%-34s %s\n", label, path ? path : "(none)");
}

static void print_ini_paths(void)
{
    extern char *php_ini_opened_path, *php_ini_scanned_path, *php_ini_scanned_files;
    print_ini_path("Configuration File (php.ini) Path:", Z_STRVAL_P(zend_get_constant_str(ZEND_STRL("PHP_CONFIG_FILE_PATH"))));
    print_ini_path("Loaded Configuration File:", php_ini_opened_path);
    print_ini_path("Scan for additional .ini files in:", php_ini_scanned_path);
    php_printf("Additional .ini files parsed:      %s\n", php_ini_scanned_files ? php_ini_scanned_files : "(none)");
}

static void execute_action(zend_file_handle *file)
{
    if (action == 'i') {
        php_print_info(PHP_INFO_ALL & ~PHP_INFO_CREDITS);
    } else if (action == 'm') {
        print_modules();
    } else if (action == 'v') {
        print_version();
    } else if (action == OPTION_INI) {
        print_ini_paths();
    } else if (action == 'l') {
        bool is_valid = php_lint_script(file) == SUCCESS;
        php_printf("%s %s\n", is_valid ? "No syntax errors detected in" : "Errors parsing", ZSTR_VAL(file->filename));
        if (!is_valid) EG(exit_status) = 255;
    } else if (code) {
        zend_eval_string_ex(code, NULL, "Command line code", true);
    } else {
        php_execute_script(file);
    }
}

// Runs one PHP request. argv[0] is replaced with the name of the script.
static void run_request(int argc, char **argv)
{
    FILE *input = script ? fopen(script, "rbe") : stdin;
    if (!input) {
        dprintf(PHP_VERSION_ID < 80300 ? STDOUT_FILENO : STDERR_FILENO, "Could not open input file: %s\n", script);
        EG(exit_status) = 1;
        return;
    }
    char real_path[MAXPATHLEN];
    argv[0] = script ? script : "Standard input code";
    entry_script = script ? script : "";
    start_cli_request(argc, argv, script && realpath(script, real_path) ? real_path : argv[0]);
    zend_file_handle file;
    zend_stream_init_fp(&file, input, argv[0]);
    file.primary_script = true;
    zend_try {
        execute_action(&file);
    } zend_end_try();
    zend_destroy_file_handle(&file);
    php_request_shutdown(NULL);
}

void run_php_command(int argc, char **argv)
{
    bool operands_are_scripts = !code && (!action || action == 'l') && strcmp(argv[argument_index - 1], "--") != 0;
    do {
        if (!script && operands_are_scripts && argument_index < argc) script = argv[argument_index++];
        run_request(argc - argument_index + 1, argv + argument_index - 1);
        script = NULL;
    } while (action == 'l' && operands_are_scripts && argument_index < argc);
    shut_down_php();
}
