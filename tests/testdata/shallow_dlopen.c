// Linked only by make test-sanitizers. PHP loads its extensions with RTLD_DEEPBIND, which AddressSanitizer refuses.
#define _GNU_SOURCE
#include <dlfcn.h>

void *dlopen(const char *path, int flags)
{
    void *(*next)(const char *, int) = dlsym(RTLD_NEXT, "dlopen");
    return next(path, flags & ~RTLD_DEEPBIND);
}
