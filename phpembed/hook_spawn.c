// Go's runtime raises a worker's RLIMIT_NOFILE, which the worker needs for its connections. A subprocess gets the
// original limit, because a program that uses select() fails on descriptors above 1023.
#include "hook.h"

#include <pthread.h>
#include <spawn.h>
#include <sys/resource.h>

static struct rlimit original_limit, worker_limit;

static void apply_original_limit(void)
{
    if (is_php_thread) setrlimit(RLIMIT_NOFILE, &original_limit);
}

// Must be called before Go's runtime starts.
void save_fd_limit(void)
{
    getrlimit(RLIMIT_NOFILE, &original_limit);
    pthread_atfork(NULL, NULL, apply_original_limit);
}

// popen and posix_spawnp run no fork handler, so the worker's own limit is lowered during the call.
// Between the two events Go opens no descriptor.
static void begin_spawn(void)
{
    if (!is_php_thread) return;
    yield_to_go(RAPIRA_EVENT_SPAWN);
    getrlimit(RLIMIT_NOFILE, &worker_limit);
    apply_original_limit();
}

static void end_spawn(void)
{
    if (!is_php_thread) return;
    int saved_errno = errno;
    setrlimit(RLIMIT_NOFILE, &worker_limit);
    yield_to_go(RAPIRA_EVENT_SPAWN);
    errno = saved_errno;
}

DECLARE_INTERPOSER(popen);
FILE *INTERPOSER(popen)(const char *command, const char *mode)
{
    begin_spawn();
    FILE *pipe = INTERPOSED(popen)(command, mode);
    end_spawn();
    return pipe;
}

DECLARE_INTERPOSER(posix_spawnp);
int INTERPOSER(posix_spawnp)(pid_t *pid, const char *file, const posix_spawn_file_actions_t *actions,
                             const posix_spawnattr_t *attributes, char *const argv[], char *const envp[])
{
    begin_spawn();
    int error = INTERPOSED(posix_spawnp)(pid, file, actions, attributes, argv, envp);
    end_spawn();
    return error;
}
