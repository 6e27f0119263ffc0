/* What the compiler and the loader expect of a C library. With these, a library for Windows imports nothing. */
#include <stddef.h>
#include <stdint.h>

int DllMainCRTStartup(void *library, unsigned reason, void *reserved)
{
    return 1;
}

/* The last block overlaps the one before it, so that no bytes are left over. */
#define IN_BLOCKS(size, step)                                              \
    if (count >= size) {                                                   \
        for (size_t at = 0; at < count - size; at += size) step(at, size); \
        step(count - size, size);                                          \
        return to;                                                         \
    }
#define IN_LARGEST_BLOCKS(step) IN_BLOCKS(32, step) IN_BLOCKS(16, step) IN_BLOCKS(4, step) IN_BLOCKS(1, step)
#define COPY(at, size) __builtin_memcpy_inline((char *)to + (at), (const char *)from + (at), size)
#define FILL(at, size) __builtin_memset_inline((char *)to + (at), byte, size)

void *memcpy(void *to, const void *from, size_t count)
{
    IN_LARGEST_BLOCKS(COPY)
    return to;
}

void *memset(void *to, int byte, size_t count)
{
    IN_LARGEST_BLOCKS(FILL)
    return to;
}

void *memmove(void *to, const void *from, size_t count)
{
    if ((uintptr_t)to < (uintptr_t)from) for (size_t at = 0; at < count; at++) COPY(at, 1);
    else while (count--) COPY(count, 1);
    return to;
}

/* Windows commits a stack page by page, so the compiler has each page of a large frame touched in turn.
   The frame has %rax bytes, or 16 times x15. */
#if defined(_WIN32) && defined(__x86_64__)
__asm__(".text\n.globl ___chkstk_ms\n___chkstk_ms:\n"
        "push %rax\n push %rcx\n lea 24(%rsp), %rcx\n"
        "1: cmp $4096, %rax\n jb 2f\n sub $4096, %rcx\n testb $0, (%rcx)\n sub $4096, %rax\n jmp 1b\n"
        "2: sub %rax, %rcx\n testb $0, (%rcx)\n"
        "pop %rcx\n pop %rax\n ret");
#elif defined(_WIN32)
__asm__(".text\n.p2align 2\n.globl __chkstk\n__chkstk:\n"
        "mov x17, sp\n sub x16, x17, x15, lsl #4\n"
        "1: sub x17, x17, #4096\n cmp x17, x16\n csel x17, x17, x16, hi\n ldrb wzr, [x17]\n b.hi 1b\n ret");
#endif
