// OPcache assumes that scripts are short-lived. These functions adapt it to a worker script.
#include "hook.h"

// OPcache does not cache a file that is newer than the request's start minus opcache.file_update_protection. A worker
// script's request starts at its boot, so the margin is reduced by since_boot, in seconds.
void adjust_file_update_protection(time_t since_boot)
{
    zend_ini_entry *entry = find_ini_entry("opcache.file_update_protection");
    zend_long seconds = entry ? ZEND_ATOL(ZSTR_VAL(entry->value)) : 0;
    if (seconds == 0) return;
    zend_long *margin = (zend_long *)((char *)entry->mh_arg2 + (size_t)entry->mh_arg1);
    *margin = seconds == since_boot ? 1 : seconds - since_boot; // 0 disables the protection
}

// After opcache_reset(), or when it is full, OPcache is disabled until no script runs. A worker script prevents that.
bool is_opcache_restart_pending(void)
{
    zval status, with_scripts;
    ZVAL_FALSE(&with_scripts);
    const char *restricted = zend_ini_string(ZEND_STRL("opcache.restrict_api"), false);
    zend_function *get_status = find_function("opcache_get_status");
    if (!get_status || (restricted && strncmp(entry_script, restricted, strlen(restricted)) != 0)) return false;
    SG(request_info).path_translated = entry_script;
    zend_call_known_function(get_status, NULL, NULL, &status, 1, &with_scripts, NULL);
    if (Z_TYPE(status) != IS_ARRAY) return false;
    zval *pending = zend_hash_str_find(Z_ARR(status), ZEND_STRL("restart_pending"));
    bool is_pending = pending && Z_TYPE_P(pending) == IS_TRUE;
    zval_ptr_dtor(&status);
    return is_pending;
}
