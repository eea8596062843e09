// Backs the used part of OPcache's shared memory with 2 MiB pages. A request reads bytecode, classes and
// strings from all over that memory, and with 4 KiB pages many of those reads miss the TLB.
// Like host.c, this is added to libphp.a, and the linker sends calls of each X to __wrap_X.
#define _GNU_SOURCE
#include <stdint.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 // since Linux 6.1
#endif

#define HUGE_PAGE_SIZE ((uintptr_t)2 << 20)

// A huge page needs an aligned address, which Linux by default does not choose for shared memory.
void *__real_mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset);
void *__wrap_mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
    int kind = flags & (MAP_SHARED | MAP_ANONYMOUS | MAP_HUGETLB);
    if (address || kind != (MAP_SHARED | MAP_ANONYMOUS) || size < HUGE_PAGE_SIZE || size > SIZE_MAX / 2)
        return __real_mmap(address, size, protection, flags, fd, offset);

    size_t reserved_size = size + HUGE_PAGE_SIZE;
    char *reserved = __real_mmap(NULL, reserved_size, PROT_NONE, (flags & ~MAP_SHARED) | MAP_PRIVATE, -1, 0);
    if (reserved == MAP_FAILED) return MAP_FAILED;
    char *aligned = (char *)roundup((uintptr_t)reserved, HUGE_PAGE_SIZE);
    if (__real_mmap(aligned, size, protection, flags | MAP_FIXED, fd, offset) == MAP_FAILED) {
        munmap(reserved, reserved_size);
        return MAP_FAILED;
    }
    char *end = aligned + roundup(size, getpagesize());
    if (aligned > reserved) munmap(reserved, aligned - reserved);
    munmap(end, reserved + reserved_size - end);
    return aligned;
}

// OPcache allocates upwards, so each huge page is requested when the first allocation reaches it.
// If the kernel cannot provide one, that range keeps its small pages.
void *__real_zend_shared_alloc(size_t size);
void *__wrap_zend_shared_alloc(size_t size)
{
    static uintptr_t collapsed_end;
    void *block = __real_zend_shared_alloc(size);
    uintptr_t start = (uintptr_t)block;
    for (uintptr_t address = MAX(start, collapsed_end); block && address < start + size; address = collapsed_end) {
        uintptr_t page = address & ~(HUGE_PAGE_SIZE - 1);
        (void)*(volatile char *)address; // MADV_COLLAPSE refuses a range that has no page yet.
        madvise((void *)page, HUGE_PAGE_SIZE, MADV_COLLAPSE);
        collapsed_end = page + HUGE_PAGE_SIZE;
    }
    return block;
}
