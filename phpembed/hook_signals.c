// Signal handlers that are safe for both PHP and Go. Each has SA_ONSTACK, because a signal frame would overflow a
// goroutine's stack. No signal is ignored or blocked while PHP runs, because subprocesses inherit both states.
#include "hook.h"

#include <pthread.h>
#include <sys/eventfd.h>

static int drain_event_fd;
static pthread_t php_thread;
static bool script_changed_handlers, request_set_alarm;
static zif_handler real_pcntl_signal, real_pcntl_alarm, real_posix_kill;

// The signals for which the script has called pcntl_signal(), by number.
static struct script_signal {
    bool is_changed;
    struct sigaction worker_action;
    void (*php_handler)(int, siginfo_t *, void *);
    siginfo_t forwarded_info; // si_signo is 0 unless the signal is being forwarded
} script_signals[NSIG];

void install_signal_handler(int signal, void (*handler)(int))
{
    sigaction(signal, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK | SA_RESTART}, NULL);
}

static void noop_handler(int signal) {}

// Terminals and service managers send these signals to the process group, but only the master acts on them.
void ignore_group_signals(void)
{
    static const int signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2};
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    install_signal_handler(SIGPIPE, noop_handler);
    if (role == RAPIRA_ROLE_RUN) return;
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++) install_signal_handler(signals[i], noop_handler);
}

static struct sigaction go_action;

static void filter_terminal_signal(int signal, siginfo_t *info, void *context)
{
    if (info->si_code != SI_KERNEL) go_action.sa_sigaction(signal, info, context);
}

// Hides signal from Go when a terminal sends it, because os/signal does not report the sender.
void rapira_drop_terminal_signal(int signal)
{
    sigaction(signal, NULL, &go_action);
    struct sigaction action = go_action;
    action.sa_sigaction = filter_terminal_signal;
    sigaction(signal, &action, NULL);
}

// PHP's SIGPROF handler lacks SA_ONSTACK, and hook_timeout.c does not use the signal.
void ignore_timer_signal(void)
{
    install_signal_handler(SIGPROF, noop_handler);
}

static void on_sigquit(int signal)
{
    int saved_errno = errno;
    eventfd_write(drain_event_fd, 1);
    errno = saved_errno;
}

// Replaces the handlers of Go's runtime, with which SIGCHLD would
// interrupt sleep(). SIGQUIT then makes drain_fd readable.
void rapira_install_signal_handlers(int drain_fd)
{
    install_signal_handler(SIGCHLD, SIG_DFL);
    ignore_group_signals();
    ignore_timer_signal();
    drain_event_fd = drain_fd;
    install_signal_handler(SIGQUIT, on_sigquit);
}

// The master ends a worker with these signals, so a script's handler receives them only from other senders.
static bool is_control_signal(int signal)
{
    return signal == SIGTERM || signal == SIGQUIT;
}

// The kernel delivers a process-directed signal to Go's main thread. PHP's handler must run on PHP's thread, where it
// also interrupts a blocking call.
static void forward_to_php_thread(int signal, siginfo_t *info, void *context)
{
    struct script_signal *entry = &script_signals[signal];
    if (is_control_signal(signal) && info->si_code <= 0 && info->si_pid == getppid()) {
        if (entry->worker_action.sa_flags & SA_SIGINFO) entry->worker_action.sa_sigaction(signal, info, context);
        else entry->worker_action.sa_handler(signal);
        return;
    }
    if (!is_php_thread) {
        entry->forwarded_info = *info;
        pthread_kill(php_thread, signal);
        return;
    }
    siginfo_t original_info = entry->forwarded_info.si_signo ? entry->forwarded_info : *info;
    entry->forwarded_info.si_signo = 0;
    if (entry->php_handler) entry->php_handler(signal, &original_info, context);
}

// Returns the entry for the signal in that argument of an internal call, or NULL if it is not a signal number.
static struct script_signal *find_script_signal(zend_execute_data *execute_data, uint32_t position)
{
    zval *argument = ZEND_CALL_ARG(execute_data, position);
    zend_long signal = ZEND_NUM_ARGS() >= position && Z_TYPE_P(argument) <= IS_STRING ? zval_get_long(argument) : 0;
    return is_php_thread && signal > 0 && signal < NSIG ? &script_signals[signal] : NULL;
}

static ZEND_NAMED_FUNCTION(pcntl_signal_hook)
{
    struct script_signal *entry = find_script_signal(execute_data, 1);
    int signal = entry ? entry - script_signals : 0;
    if (entry && !entry->is_changed) entry->is_changed = sigaction(signal, NULL, &entry->worker_action) == 0;
    script_changed_handlers = true;
    real_pcntl_signal(INTERNAL_FUNCTION_PARAM_PASSTHRU);
    struct sigaction action;
    if (!entry || Z_TYPE_P(return_value) != IS_TRUE || sigaction(signal, NULL, &action) != 0) return;
    if (action.sa_handler == SIG_DFL && is_control_signal(signal)) sigaction(signal, &entry->worker_action, NULL);
    if (action.sa_handler == SIG_DFL || (action.sa_handler == SIG_IGN && !is_control_signal(signal))) return;
    php_thread = pthread_self();
    entry->php_handler = action.sa_handler == SIG_IGN ? NULL : action.sa_sigaction;
    action.sa_sigaction = forward_to_php_thread;
    action.sa_flags |= SA_ONSTACK | SA_SIGINFO;
    sigaction(signal, &action, NULL);
}

// As in a single-threaded process, a handled signal that the script sends to itself arrives before the call returns.
static ZEND_NAMED_FUNCTION(posix_kill_hook)
{
    struct script_signal *entry = find_script_signal(execute_data, 2);
    zval *pid = ZEND_CALL_ARG(execute_data, 1);
    if (entry && entry->is_changed && Z_TYPE_P(pid) == IS_LONG && Z_LVAL_P(pid) == getpid()) {
        RETURN_BOOL(raise(entry - script_signals) == 0);
    }
    real_posix_kill(INTERNAL_FUNCTION_PARAM_PASSTHRU);
}

static ZEND_NAMED_FUNCTION(pcntl_alarm_hook)
{
    request_set_alarm = is_in_request();
    real_pcntl_alarm(INTERNAL_FUNCTION_PARAM_PASSTHRU);
}

void cancel_request_alarm(void)
{
    if (request_set_alarm) alarm(0);
    request_set_alarm = false;
}

// At request shutdown, pcntl resets each signal that the script handled to SIG_DFL, which for most signals terminates.
void restore_signal_handlers(void)
{
    for (int signal = 1; script_changed_handlers && signal < NSIG; signal++) {
        if (script_signals[signal].is_changed) sigaction(signal, &script_signals[signal].worker_action, NULL);
        script_signals[signal].is_changed = false;
    }
    script_changed_handlers = false;
}

void hook_pcntl(void)
{
    // A forked worker would have a Go runtime without its threads, and a copy of every client socket.
    // This also compacts the function table: with a hole in it, a request's first function would outlive the request.
    zend_disable_functions("pcntl_fork");
    real_pcntl_signal = replace_function("pcntl_signal", pcntl_signal_hook);
    real_pcntl_alarm = replace_function("pcntl_alarm", pcntl_alarm_hook);
    real_posix_kill = replace_function("posix_kill", posix_kill_hook);
}
