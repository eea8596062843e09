// Per-script ini settings, in php-fpm's order: the [HOST=] and [PATH=] sections of php.ini, then the .user.ini files
// from the document root down to the script's directory.
#include "hook.h"

#include <php_ini.h>

struct user_ini_cache_entry {
    time_t expires;
    HashTable settings;
};

static HashTable user_ini_cache;

static void read_user_ini_files(HashTable *settings, const char *script, size_t root_length)
{
    zend_hash_clean(settings);
    for (const char *slash = script + root_length; slash; slash = strchr(slash + 1, '/')) {
        char *directory = estrndup(script, slash - script);
        php_parse_user_ini_file(directory, PG(user_ini_filename), settings);
        efree(directory);
    }
}

static void apply_user_ini(const char *script)
{
    size_t length = strrchr(script, '/') - script;
    if (!user_ini_cache.nTableSize) zend_hash_init(&user_ini_cache, 8, NULL, NULL, true);

    struct user_ini_cache_entry *entry = zend_hash_str_find_ptr(&user_ini_cache, script, length);
    if (!entry) {
        entry = zend_hash_str_add_ptr(&user_ini_cache, script, length, pecalloc(1, sizeof *entry, true));
        zend_hash_init(&entry->settings, 8, NULL, config_zval_dtor, true);
    }
    time_t now = time(NULL);
    if (now >= entry->expires) {
        size_t root_length = strlen(ini_scope.root);
        bool under_root = strncmp(script, ini_scope.root, root_length) == 0 && script[root_length] == '/';
        read_user_ini_files(&entry->settings, script, under_root ? root_length : length);
        entry->expires = now + PG(user_ini_cache_ttl);
    }
    php_ini_activate_config(&entry->settings, PHP_INI_PERDIR, PHP_INI_STAGE_HTACCESS);
}

static void apply_section(const char *name, size_t length)
{
    zval *section = cfg_get_entry(name, length);
    if (section && Z_TYPE_P(section) == IS_ARRAY) php_ini_activate_config(Z_ARR_P(section), PHP_INI_SYSTEM, PHP_INI_STAGE_ACTIVATE);
}

// A [PATH=] section may name a directory with or without its symlinks resolved, since nginx can pass either form.
static void apply_path_sections(const char *script)
{
    bool is_directory = ini_scope.entrypoint[strlen(ini_scope.entrypoint) - 1] == '/';
    char *configured_path;
    spprintf(&configured_path, 0, "%s%s", ini_scope.entrypoint, is_directory ? strchr(script + strlen(ini_scope.root) - 1, '/') + 1 : "");
    for (size_t i = 1; script[i]; i++) {
        if (script[i] == '/') apply_section(script, i);
    }
    for (size_t i = 1; configured_path[i]; i++) {
        if (configured_path[i] == '/' && strncmp(configured_path, script, i + 1) != 0) apply_section(configured_path, i);
    }
    efree(configured_path);
}

void apply_script_ini(void)
{
    const char *script = SG(request_info).path_translated;
    if (!script) return;
    if (php_ini_has_per_host_config()) apply_section(ini_scope.host, strlen(ini_scope.host));
    if (php_ini_has_per_dir_config()) apply_path_sections(script);
    if (PG(user_ini_filename) && *PG(user_ini_filename)) apply_user_ini(script);
    // The engine only compiles. A connection that it opened to a session store would be shared by all workers.
    zend_ini_entry *auto_start = rapira_is_worker ? NULL : find_ini_entry("session.auto_start");
    if (auto_start) zend_alter_ini_entry_chars(auto_start->name, "0", 1, ZEND_INI_SYSTEM, ZEND_INI_STAGE_ACTIVATE);
}
