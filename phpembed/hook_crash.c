// Delays the death of an HTTP worker by SIGTERM or by a crash in PHP, so that Go can save its connections.
// Go's state is intact in both cases, and PHP's thread holds worker.mu only while it starts a subprocess.
#include "hook.h"

#include <sys/eventfd.h>

int32_t rapira_fatal_state;

static int event_fd;
static pid_t worker_pid;

// Wakes Go, and waits until it has finished or RAPIRA_FATAL_TIMEOUT_MS has passed.
static void wait_for_saved_connections(void)
{
    eventfd_write(event_fd, 1);
    for (int elapsed = 0; elapsed < RAPIRA_FATAL_TIMEOUT_MS; elapsed++) {
        if (__atomic_load_n(&rapira_fatal_state, __ATOMIC_SEQ_CST) == RAPIRA_FATAL_SAVED) return;
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
}

static void set_fatal_state(int32_t state)
{
    __sync_val_compare_and_swap(&rapira_fatal_state, RAPIRA_FATAL_NONE, state);
}

static void on_fatal_signal(int signal, siginfo_t *info, void *context)
{
    bool is_external = info->si_code <= 0 && (info->si_pid != worker_pid || signal == SIGTERM);
    // A subprocess has this handler until it calls exec.
    if (getpid() == worker_pid && (is_external || is_inside_coroutine || gettid() == worker_pid)) {
        set_fatal_state(is_external && info->si_pid == getppid() ? RAPIRA_FATAL_FROM_MASTER : RAPIRA_FATAL_OTHER);
        // Only PHP's thread and the parked main thread can wait without blocking Go.
        if (!is_inside_coroutine && gettid() != worker_pid) {
            tgkill(worker_pid, worker_pid, signal);
            return;
        }
        wait_for_saved_connections();
    }
    sigaction(signal, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    raise(signal); // delivered when this handler returns, so a core dump shows the faulting instruction
}

// PHP calls exit(3) when malloc fails. Go ends the process without running this.
static void on_exit_in_php(void)
{
    if (getpid() != worker_pid || !is_inside_coroutine) return;
    set_fatal_state(RAPIRA_FATAL_OTHER);
    wait_for_saved_connections();
}

// A fatal signal then makes signal_event_fd readable.
void rapira_hook_fatal_signals(int signal_event_fd)
{
    static const int signals[] = {SIGTERM, SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS};
    atexit(on_exit_in_php);
    event_fd = signal_event_fd;
    worker_pid = getpid();
    struct sigaction action = {.sa_sigaction = on_fatal_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART};
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++) sigaction(signals[i], &action, NULL);
}
