// PHP runs as a coroutine on its own stack and never calls Go: a cgo callback from inside a Fiber crashes the process,
// and zend_bailout must not jump over Go frames. Go resumes PHP, and PHP yields an event.

#undef _FORTIFY_SOURCE // the fortified longjmp rejects a jump to another stack
#include "base.h"

#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#else
#define __sanitizer_start_switch_fiber(fake, bottom, size) (void)(fake)
#define __sanitizer_finish_switch_fiber(fake, bottom, size) (void)(fake)
#endif

enum { STACK_SIZE = 8 << 20, GUARD_SIZE = 1 << 20 };

// swapcontext calls sigprocmask on every switch; _setjmp makes no system call.
struct context {
    jmp_buf registers;
    const void *bottom;
    size_t size;
};

_Thread_local bool is_inside_coroutine;

static struct context go, php;
static char *stack;
static void (*entry_function)(void);
static int last_event;

static void switch_context(struct context *from, struct context *to)
{
    void *fake_stack = NULL;
    if (!_setjmp(from->registers)) {
        __sanitizer_start_switch_fiber(&fake_stack, to->bottom, to->size);
        _longjmp(to->registers, 1);
    }
    __sanitizer_finish_switch_fiber(fake_stack, &to->bottom, &to->size);
}

void yield_to_go(int event)
{
    last_event = event;
    switch_context(&php, &go);
}

// Since 8.3, PHP detects stack overflow from the bounds of the thread's stack. These are the coroutine's bounds.
static void set_zend_stack_limits(void)
{
#ifdef ZEND_CHECK_STACK_LIMIT
    EG(call_stack) = (zend_call_stack){.base = stack + STACK_SIZE, .max_size = STACK_SIZE};
    EG(stack_base) = stack + STACK_SIZE;
    EG(stack_limit) = zend_call_stack_limit(EG(stack_base), STACK_SIZE, EG(reserved_stack_size));
#endif
}

static void run_coroutine(void)
{
    __sanitizer_finish_switch_fiber(NULL, &go.bottom, &go.size);
    is_php_thread = true;
    set_zend_stack_limits();
    entry_function();
    yield_to_go(RAPIRA_EVENT_EXIT);
}

static void start_coroutine(void)
{
    static ucontext_t context;
    char *guard = mmap(NULL, GUARD_SIZE + STACK_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (guard == MAP_FAILED || mprotect(guard + GUARD_SIZE, STACK_SIZE, PROT_READ | PROT_WRITE) < 0) {
        report_errno(master_channel, "allocate PHP's stack");
        _exit(1);
    }
    stack = guard + GUARD_SIZE;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_SIZE};
    makecontext(&context, run_coroutine, 0);
    void *fake_stack = NULL;
    if (!_setjmp(go.registers)) {
        __sanitizer_start_switch_fiber(&fake_stack, stack, STACK_SIZE);
        setcontext(&context);
    }
    __sanitizer_finish_switch_fiber(fake_stack, &php.bottom, &php.size);
}

// Runs the coroutine until it yields, and returns the event. The first call starts it at entry.
int resume_coroutine(void (*entry)(void))
{
    entry_function = entry;
    is_inside_coroutine = true;
    if (stack) switch_context(&go, &php);
    else start_coroutine();
    is_inside_coroutine = false;
    return last_event;
}
