// max_execution_time, with no system call for a fast request. PHP's timer costs two or three per request, so it is
// disabled, and Go calls rapira_enforce_time_limit periodically during a slow request.
#include "hook.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

// timer_state has two flags, and above them a generation that each restart_timer call increments. It changes only
// by compare-and-swap, so a timeout cannot be delivered after the request for which it was computed has ended.
enum {
    TIMER_RUNNING = 1,
    TIMER_EXPIRING = 2, // rapira_enforce_time_limit is setting PHP's timeout flags
    TIMER_FLAGS = TIMER_RUNNING | TIMER_EXPIRING,
};
static _Atomic unsigned timer_state;

static _Atomic zend_long limit; // in seconds of CPU time, as PHP counts it on Linux
bool set_timeout_interposed;
static _Atomic clockid_t php_thread_clock; // the other threads work for other clients

// libphp calls zend_set_timeout at the start of each request, and the original installs a signal handler each time.
DECLARE_INTERPOSER(zend_set_timeout);
void INTERPOSER(zend_set_timeout)(zend_long seconds, bool reset_signals)
{
    if (rapira_is_worker) set_timeout_interposed = true;
    else INTERPOSED(zend_set_timeout)(seconds, reset_signals);
}

// Starts a new generation, and cancels a timeout that PHP has not handled yet. running_flag is TIMER_RUNNING or 0.
static void restart_timer(unsigned running_flag)
{
    const unsigned current = timer_state & ~TIMER_EXPIRING, next = (current | TIMER_FLAGS) + 1 + running_flag;
    while (!atomic_compare_exchange_strong(&timer_state, &(unsigned){current}, next)) sched_yield();
    zend_atomic_bool_store_ex(&EG(timed_out), false);
}

static ZEND_INI_MH(on_update_limit)
{
    limit = ZEND_ATOL(ZSTR_VAL(new_value));
    restart_timer(timer_state & TIMER_RUNNING);
    return SUCCESS;
}

void hook_max_execution_time(void)
{
    clockid_t clock;
    pthread_getcpuclockid(pthread_self(), &clock);
    php_thread_clock = clock;
    zend_ini_entry *limit_entry = find_ini_entry("max_execution_time");
    limit_entry->on_modify = on_update_limit;
    limit = ZEND_ATOL(ZSTR_VAL(limit_entry->value)); // EG(timeout_seconds) may be max_input_time
}

void start_time_limit(void)
{
    restart_timer(TIMER_RUNNING);
}

void stop_time_limit(void)
{
    restart_timer(0);
}

// Does the work of PHP's SIGPROF handler, on any thread. Returns false if PHP has not handled the timeout within
// hard_timeout, because it is inside one long call.
bool rapira_enforce_time_limit(void)
{
    static unsigned observed_state;
    static double deadline;
    unsigned state = timer_state;
    if (!(state & TIMER_RUNNING)) return true;
    struct timespec cpu;
    clock_gettime(php_thread_clock, &cpu);
    double now = cpu.tv_sec + cpu.tv_nsec / 1e9;
    if (observed_state != state) {
        observed_state = state;
        deadline = limit > 0 ? now + limit : INFINITY;
    }
    if (now < deadline) return true;
    if (zend_atomic_bool_load_ex(&EG(timed_out))) return timer_state != state;
    if (!atomic_compare_exchange_strong(&timer_state, &state, state | TIMER_EXPIRING)) return true;

    deadline = EG(hard_timeout) > 0 ? now + EG(hard_timeout) : INFINITY;
    EG(timeout_seconds) = limit; // for the message
    zend_on_timeout(limit);
    zend_atomic_bool_store_ex(&EG(timed_out), true);
    zend_atomic_bool_store_ex(&EG(vm_interrupt), true);
    timer_state = state;
    return true;
}
