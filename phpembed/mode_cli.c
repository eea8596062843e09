// Command-line scripts: rapira work and rapira run. These processes never start Go, so the script can use signals and
// fork().
#include "mode.h"

#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>

static struct rapira_entry_prefix *scoreboard_entry;
static atomic_bool stop_requested, calls_keep_running;
static pid_t own_pid; // a child that the script forks must not send messages or write the scoreboard

static int64_t read_monotonic_clock(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static void on_sigterm(int signal)
{
    stop_requested = true;
}

static bool has_builtin_sigterm_handler(void)
{
    struct sigaction action;
    return sigaction(SIGTERM, NULL, &action) == 0 && action.sa_handler == on_sigterm;
}

// The master requests a stop by shutting down the channel. This thread then sends SIGTERM, unless the script relies on
// keep_running() alone: the signal would only interrupt its system calls. If the master dies, it also sends SIGKILL.
static void *watch_master(void *unused)
{
    struct pollfd channel = {.fd = master_channel, .events = POLLRDHUP};
    struct pollfd parent_death = {.fd = RAPIRA_FD_PARENT_DEATH, .events = POLLIN};
    poll((struct pollfd[]){channel, parent_death}, 2, -1);
    stop_requested = true;
    int64_t deadline = read_monotonic_clock() + rapira_spawn_request.control_timeout;
    if (!calls_keep_running && has_builtin_sigterm_handler()) kill(getpid(), SIGTERM);
    bool is_delivered = false; // to the script's own handler, which it may install later
    while (read_monotonic_clock() < deadline || poll(&parent_death, 1, 0) == 0) {
        if (!is_delivered && !has_builtin_sigterm_handler()) is_delivered = kill(getpid(), SIGTERM) == 0;
        usleep(10000);
    }
    kill(getpid(), SIGKILL);
    return NULL;
}

static void init_job_process(void)
{
    struct stat file_info;
    fstat(RAPIRA_FD_SCOREBOARD, &file_info);
    char *scoreboard = mmap(NULL, file_info.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, RAPIRA_FD_SCOREBOARD, 0);
    sigset_t all, saved_mask;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved_mask); // the thread inherits this mask, so the script receives all signals
    if (scoreboard == MAP_FAILED || pthread_create(&thread, NULL, watch_master, NULL) != 0) {
        report_failure("cannot start a job: mmap or pthread_create failed");
        _exit(1);
    }
    pthread_sigmask(SIG_SETMASK, &saved_mask, NULL);
    scoreboard_entry = (void *)(scoreboard + rapira_spawn_request.entry_offset);
    install_signal_handler(SIGTERM, on_sigterm);
    send_to_master(master_channel, RAPIRA_MSG_STARTED, NULL, 0);
}

// Returns the name of the limit that has been reached, or NULL. The order is that of an HTTP worker.
static const char *check_recycle_limits(void)
{
    const struct rapira_spawn_request *limits = &rapira_spawn_request;
    if (limits->max_memory && scoreboard_entry->memory > limits->max_memory) return "max_memory_mb";
    if (limits->max_requests && scoreboard_entry->handled >= limits->max_requests) return "max_requests";
    if (limits->lifetime_deadline && scoreboard_entry->state_since >= limits->lifetime_deadline) return "max_lifetime_secs";
    return NULL;
}

// Counts the previous job, and returns false if the script must exit instead of starting another.
static bool begin_next_job(void)
{
    static bool exiting;
    bool started = atomic_exchange(&calls_keep_running, true);
    if (!started && role == RAPIRA_ROLE_RUN) {
        struct sigaction action; // before the first call SIGTERM terminates the script, as under php-cli
        if (sigaction(SIGTERM, NULL, &action) == 0 && action.sa_handler == SIG_DFL) install_signal_handler(SIGTERM, on_sigterm);
    }
    if (role == RAPIRA_ROLE_JOB && !exiting && getpid() == own_pid) {
        __atomic_store_n(&scoreboard_entry->state_since, read_monotonic_clock(), __ATOMIC_SEQ_CST);
        __atomic_fetch_add(&scoreboard_entry->handled, started, __ATOMIC_SEQ_CST);
        __atomic_store_n(&scoreboard_entry->memory, zend_memory_usage(true), __ATOMIC_SEQ_CST);
        if (!started) send_to_master(master_channel, RAPIRA_MSG_READY, NULL, 0);
        const char *reason = started || rapira_spawn_request.max_requests < 0 ? check_recycle_limits() : NULL;
        if (reason) send_to_master(master_channel, RAPIRA_MSG_EXITING, reason, strlen(reason));
        exiting = reason || stop_requested;
    }
    return !exiting && !stop_requested;
}

ZEND_FUNCTION(keep_running)
{
    ZEND_PARSE_PARAMETERS_NONE();
    RETURN_BOOL(is_http_role() ? !__atomic_load_n(&rapira_request.draining, __ATOMIC_RELAXED) : begin_next_job());
}

void start_cli_request(int argc, char **argv, char *path)
{
    SG(request_info) = (sapi_request_info){.argc = argc, .argv = argv, .path_translated = path};
    start_request();
    define_stream("STDIN", "php://stdin", "rb");
    define_stream("STDOUT", "php://stdout", "wb");
    define_stream("STDERR", "php://stderr", "wb");
    zend_register_bool_constant(ZEND_STRL("PHP_CLI_PROCESS_TITLE"), true, 0, 0);
    zend_is_auto_global(ZSTR_KNOWN(ZEND_STR_AUTOGLOBAL_SERVER));
    PG(during_request_startup) = false;
}

// Exits with the script's status. The module shutdown closes persistent connections and lets extensions flush.
void shut_down_php(void)
{
    int status = EG(exit_status);
    php_module_shutdown();
    exit(status);
}

void run_job(int argc, char **argv)
{
    own_pid = getpid();
    init_job_process();
    start_cli_request(argc, argv, entry_script);
    SG(request_info).no_headers = true;
    run_script(entry_script);
    const char *failure = format_fatal_error(NULL);
    if (failure && getpid() == own_pid) report_failure(failure);
    else if (failure) log_text(RAPIRA_LEVEL_ERROR, failure, strlen(failure));
    php_request_shutdown(NULL);
    shut_down_php();
}
