// The start-up of a PHP request, and the execution of its script.
#include "sapi.h"

#include <fcntl.h>

static zif_handler real_chdir;
static time_t last_chdir_time;

void start_request(void)
{
    bool timed_out = EG(timeout_seconds) != 0;
    if (rapira_is_worker) {
        EG(timeout_seconds) = 0; // disables PHP's timer: see hook_timeout.c
        PG(max_input_time) = -1;
    }
    php_request_startup(); // a fatal error in it leaves PG(modules_activated) unset
    // libphp has installed its SIGPROF handler if it was linked with -Bsymbolic, or after a timeout.
    if (rapira_is_worker && (!set_timeout_interposed || timed_out)) ignore_timer_signal();
    CG(skip_shebang) = role != RAPIRA_ROLE_CLASSIC;
}

static ZEND_NAMED_FUNCTION(chdir_hook)
{
    last_chdir_time = 0;
    real_chdir(INTERNAL_FUNCTION_PARAM_PASSTHRU);
}

void hook_chdir(void)
{
    real_chdir = replace_function("chdir", chdir_hook);
}

// Skips chdir if path is the previous script and it did not call chdir(). The call is repeated once per second, in
// case the directory has been replaced.
static void chdir_to_script_directory(const char *path)
{
    static char last_path[MAXPATHLEN];
    time_t now = time(NULL);
    if (now == last_chdir_time && strcmp(path, last_path) == 0) return;
    last_chdir_time = now;
    strlcpy(last_path, path, sizeof last_path);
    char *directory = estrdup(path);
    zend_dirname(directory, strlen(directory));
    php_ignore_value(chdir(directory));
    efree(directory);
}

void run_script(const char *path)
{
    if (!PG(modules_activated)) return;
    if (is_http_role()) chdir_to_script_directory(path);
    zend_file_handle file;
    zend_stream_init_filename(&file, is_http_role() && strcmp(path, entry_script) == 0 ? entry_script_target : path);
    file.primary_script = true;
    suppress_fatal_log = !is_in_request();
    php_execute_script(&file);
    suppress_fatal_log = false;
    zend_destroy_file_handle(&file);
}

// Defines the constant name as a stream on url.
void define_stream(const char *name, const char *url, const char *mode)
{
    php_stream *stream = php_stream_open_wrapper(url, mode, 0, NULL);
    if (!stream) return;
    if (!is_http_role()) stream->flags |= PHP_STREAM_FLAG_NO_RSCR_DTOR_CLOSE; // extensions write to it during their shutdown
    int fd; // in an HTTP worker a duplicate, which subprocesses must not inherit
    if (is_http_role() && php_stream_cast(stream, PHP_STREAM_AS_FD, (void **)&fd, 0) == SUCCESS) fcntl(fd, F_SETFD, FD_CLOEXEC);
    zend_constant constant = {.name = zend_string_init(name, strlen(name), false)};
    php_stream_to_zval(stream, &constant.value);
    ZEND_CONSTANT_SET_FLAGS(&constant, 0, 0);
    zend_register_constant(&constant);
}
