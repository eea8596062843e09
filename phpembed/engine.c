// The engine is a fork server: it starts PHP once, and forks one worker per spawn request from the master.
//
// Go cannot fork, and an exec'd worker would not share OPcache. So run_engine is a constructor, which runs while the
// process has one thread, and each HTTP worker returns from it into a new Go runtime.
#include "engine.h"

#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <malloc.h>
#include <poll.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

// ids is "UID GID GROUP...".
static bool drop_privileges(char *ids)
{
    static gid_t groups[NGROUPS_MAX];
    size_t count = 0;
    uid_t uid = strtoul(ids, &ids, 10);
    gid_t gid = strtoul(ids, &ids, 10);
    while (*ids && count < NGROUPS_MAX) groups[count++] = strtoul(ids, &ids, 10);
    return setgroups(count, groups) == 0 && setgid(gid) == 0 && setuid(uid) == 0;
}

static bool is_master_dead(void)
{
    int fd = role == RAPIRA_ROLE_RUN ? master_channel : RAPIRA_FD_PARENT_DEATH;
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) > 0;
}

// Compiles entry_script, which also stores it in OPcache for all workers. Reports a failure to the master.
static bool compile_entry_script(void)
{
    zend_file_handle file;
    SG(request_info).path_translated = entry_script; // selects ini settings such as short_open_tag
    start_request();
    zend_stream_init_filename(&file, entry_script_target);
    suppress_fatal_log = true;
    bool compiles = php_lint_script(&file) == SUCCESS;
    suppress_fatal_log = false;
    if (!compiles) report_failure(format_fatal_error(ZSTR_VAL(zend_strpprintf(0, "cannot read %s", entry_script))));
    zend_destroy_file_handle(&file);
    php_request_shutdown(NULL);
    return compiles;
}

// Reads rapira_spawn_request. Returns the new worker's channel, or -1 once the master has closed master_channel.
static int receive_spawn_request(void)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct iovec part = {&rapira_spawn_request, sizeof rapira_spawn_request};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    if (recvmsg(master_channel, &message, MSG_CMSG_CLOEXEC) <= 0 || !CMSG_FIRSTHDR(&message)) return -1;
    return *(int *)CMSG_DATA(CMSG_FIRSTHDR(&message));
}

// Forks twice, so that the worker is reparented to the master, which is a subreaper. Returns true in the worker, and
// only after the reparenting, because the master signals only its own children.
static bool fork_worker(int channel)
{
    int reparent_pipe[2];
    if (pipe2(reparent_pipe, O_CLOEXEC) < 0) {
        report_errno(channel, "pipe");
        return false;
    }
    // vfork avoids a copy of PHP's page tables. The intermediate process never returns from this function.
    pid_t intermediate_pid = vfork();
    if (intermediate_pid == 0) {
        pid_t worker = fork();
        if (worker < 0) report_errno(channel, "fork");
        if (worker != 0) _exit(0);
    } else if (intermediate_pid < 0) {
        report_errno(channel, "fork");
    } else {
        waitpid(intermediate_pid, NULL, 0);
    }
    close(reparent_pipe[1]);
    if (intermediate_pid == 0) php_ignore_value(read(reparent_pipe[0], &(char){0}, 1));
    close(reparent_pipe[0]);
    return intermediate_pid == 0;
}

static void init_worker_process(int channel, int argc, char **argv)
{
    prctl(PR_SET_NAME, "rapira-worker");
    memcpy(argv[0], "rapira-worker", strlen(argv[0])); // same length as "rapira-engine"
    dup3(channel, master_channel, O_CLOEXEC);
    close(channel);
#if PHP_VERSION_ID >= 80500
    php_child_init();
#endif
    if (role == RAPIRA_ROLE_JOB) run_job(argc - 1, argv + 1);

    // Go's runtime exits on these signals unless they are ignored when it starts. rapira_install_signal_handlers
    // replaces the dispositions.
    install_signal_handler(SIGHUP, SIG_IGN);
    install_signal_handler(SIGINT, SIG_IGN);
    // Grow the descriptor table now: with several threads, each growth waits for an RCU grace period.
    close(fcntl(master_channel, F_DUPFD_CLOEXEC, 1024));
    save_fd_limit();
    mallopt(M_ARENA_MAX, 1); // only PHP's thread uses malloc
    prctl(PR_SET_TIMERSLACK, 40000000L); // see __wrap_pthread_create
    // Suppress the traceback that Go prints if it cannot start its threads. The master logs one record instead.
    rapira_saved_stderr_fd = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    close(STDERR_FILENO);
    rapira_is_worker = true;
}

// The first thread that Go creates is sysmon, which would preempt a busy worker every 70 microseconds;
// docs/performance.md has the cost. Only that thread inherits the timer slack of 40 ms. The linker's --wrap option
// redirects Go's calls here.
__typeof__(pthread_create) __real_pthread_create, __wrap_pthread_create;
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *), void *argument)
{
    int error = __real_pthread_create(thread, attributes, start, argument);
    if (rapira_is_worker && gettid() == getpid()) prctl(PR_SET_TIMERSLACK, 0L); // the default
    return error;
}

// The entry function of an HTTP worker's PHP coroutine.
static void run_interpreter(void)
{
    snapshot_environment();
    hook_max_execution_time();
    hook_stderr_stream();
    if (role == RAPIRA_ROLE_CLASSIC) run_classic_mode();
    else run_worker_mode();
    flush_stderr_line();
    zend_hash_graceful_reverse_destroy(&EG(persistent_list)); // closes persistent connections
}

int rapira_resume(void)
{
    return resume_coroutine(run_interpreter);
}

__attribute__((constructor)) static void run_engine(int argc, char **argv)
{
    if (!environ[0] || strncmp(environ[0], "RAPIRA_ROLE=", 12) != 0) return;
    role = atoi(environ[0] + 12);
    if (!is_http_role()) reserve_title_memory(argv);
    char *var[RAPIRA_VAR_COUNT];
    for (int i = 0; i < RAPIRA_VAR_COUNT; i++) {
        if (!environ[i] || !(var[i] = strchr(environ[i], '='))) _exit(RAPIRA_EXIT_USAGE);
        var[i]++;
    }
    // Go reads the whole environment from the stack. PHP and its subprocesses do not see the launch variables.
    environ += RAPIRA_VAR_COUNT;
    master_channel = atoi(var[RAPIRA_VAR_CHANNEL]);
    entry_script = var[RAPIRA_VAR_SCRIPT];
    entry_script_target = var[RAPIRA_VAR_SCRIPT_TARGET];
    version = var[RAPIRA_VAR_VERSION];
    ini_scope = (struct ini_scope){var[RAPIRA_VAR_HOST], var[RAPIRA_VAR_ROOT], var[RAPIRA_VAR_ENTRYPOINT]};

    int last_fd = role == RAPIRA_ROLE_RUN ? master_channel : RAPIRA_FD_CONFIG;
    for (int fd = master_channel; fd <= last_fd; fd++) fcntl(fd, F_SETFD, FD_CLOEXEC);
    prctl(PR_SET_NAME, !has_master() ? basename(argv[0]) : role == RAPIRA_ROLE_RUN ? "rapira-worker" : "rapira-engine");
    if (*var[RAPIRA_VAR_USER] && !drop_privileges(var[RAPIRA_VAR_USER])) {
        report_errno(master_channel, "switch to supervisor.user");
        _exit(1);
    }
    if (role == RAPIRA_ROLE_VERSION) {
        if (!start_php(var[RAPIRA_VAR_BINARY])) _exit(1);
        dprintf(STDOUT_FILENO, "rapira %s (PHP %s)\n", version, find_module("standard")->version);
        _exit(0);
    }
    ignore_group_signals();
    if (role == RAPIRA_ROLE_RUN) parse_php_options(argc, argv);
    // A subprocess of a request must not wait for the server's stdin.
    if (is_http_role()) php_ignore_value(freopen("/dev/null", "r", stdin) != NULL);

    // A preload script can hang, and this process has no other thread to poll the parent-death pipe.
    if (has_master()) prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (is_master_dead() || !start_php(var[RAPIRA_VAR_BINARY])) _exit(RAPIRA_EXIT_BOOT);
    if (role == RAPIRA_ROLE_RUN) run_php_command(argc, argv);
    if (*entry_script && !compile_entry_script()) _exit(RAPIRA_EXIT_BOOT);
    finish_preloading();
    send_to_master(master_channel, RAPIRA_MSG_READY, NULL, 0);

    for (int channel; (channel = receive_spawn_request()) >= 0; close(channel)) {
        if (fork_worker(channel)) {
            init_worker_process(channel, argc, argv);
            return;
        }
    }
    // If the master died, workers may still be using OPcache's shared memory.
    if (!is_master_dead()) php_module_shutdown();
    _exit(0);
}
