/* Runs an exported self-test with no C library, and without the compiler's own, which is slow to build. */
#include <stddef.h>
#include <stdint.h>

int net_selftest(void);

#if defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M'
#ifndef OWN_MAIN
int main(void) { return net_selftest(); }
#endif
#else
static void leave(long status)
{
#if defined(__x86_64__)
    __asm__ volatile("syscall" : : "a"(60), "D"(status));
#elif defined(__aarch64__)
    __asm__ volatile("mov x0, %0; mov x8, 93; svc 0" : : "r"(status) : "x0", "x8");
#elif defined(__arm__)
    __asm__ volatile("mov r0, %0; mov r7, 1; svc 0" : : "r"(status) : "r0");
#elif defined(__riscv)
    __asm__ volatile("mv a0, %0; li a7, 93; ecall" : : "r"(status) : "a0", "a7");
#elif defined(__s390x__)
    __asm__ volatile("lgr %%r2, %0; svc 1" : : "r"(status) : "r2");
#endif
}

#ifdef __s390x__
/* A caller leaves room above the stack for the registers that its callee saves. */
__asm__(".globl _start\n_start: aghi %r15, -160\n jg start");
#define _start start
#elif defined(__x86_64__)
__attribute__((force_align_arg_pointer))
#endif
void _start(void) { leave(net_selftest()); }
#endif

void *memcpy(void *to, const void *from, size_t count)
{
    for (size_t i = 0; i < count; i++) ((uint8_t *)to)[i] = ((const uint8_t *)from)[i];
    return to;
}

void *memset(void *to, int byte, size_t count)
{
    for (size_t i = 0; i < count; i++) ((uint8_t *)to)[i] = (uint8_t)byte;
    return to;
}

#ifdef __arm__
#define MEMORY(size)                                                                                 \
    void __aeabi_memcpy##size(void *to, const void *from, size_t count) { memcpy(to, from, count); } \
    void __aeabi_memset##size(void *to, size_t count, int byte) { memset(to, byte, count); }         \
    void __aeabi_memclr##size(void *to, size_t count) { memset(to, 0, count); }
MEMORY() MEMORY(4) MEMORY(8)
#endif

uint64_t divide_unsigned(uint64_t a, uint64_t b, uint64_t *rest)
{
    uint64_t quotient = 0;
    *rest = 0;
    for (int bit = 0; bit < 64; bit++, a *= 2) {
        *rest = *rest * 2 + (a >> 63), quotient *= 2;
        if (*rest >= b) *rest -= b, quotient++;
    }
    return quotient;
}

uint64_t divide_signed(int64_t a, int64_t b, uint64_t *rest)
{
    const uint64_t quotient = divide_unsigned(a < 0 ? -(uint64_t)a : (uint64_t)a, b < 0 ? -(uint64_t)b : (uint64_t)b, rest);
    if (a < 0) *rest = -*rest;
    return (a < 0) != (b < 0) ? -quotient : quotient;
}

#ifdef __riscv
int64_t __divdi3(int64_t a, int64_t b) { return (int64_t)divide_signed(a, b, &(uint64_t){0}); }
int64_t __moddi3(int64_t a, int64_t b) { return a - __divdi3(a, b) * b; }
uint64_t __udivdi3(uint64_t a, uint64_t b) { return divide_unsigned(a, b, &(uint64_t){0}); }
#endif

#ifdef __arm__
/* A Cortex-M0 neither divides nor has a long product. The remainder goes in r1. */
#define SHORT(name, type)                                           \
    uint64_t name##mod(type a, type b)                              \
    {                                                               \
        uint64_t rest;                                              \
        const uint32_t quotient = (uint32_t)divide_signed(a, b, &rest); \
        return rest << 32 | quotient;                               \
    }                                                               \
    type name(type a, type b) { return (type)name##mod(a, b); }
SHORT(__aeabi_idiv, int32_t)
SHORT(__aeabi_uidiv, uint32_t)

uint64_t __aeabi_lmul(uint64_t a, uint64_t b)
{
    uint64_t product = 0;
    for (; b; b >>= 1, a *= 2) product += b & 1 ? a : 0;
    return product;
}

#define SHIFT(name, type, step) type name(type x, int by) { for (volatile int i = 0; i < by; i++) x step 1; return x; }
SHIFT(__aeabi_llsl, uint64_t, <<=)
SHIFT(__aeabi_llsr, uint64_t, >>=)
SHIFT(__aeabi_lasr, int64_t, >>=)

/* These return the quotient in r0 and r1, and the remainder in r2 and r3. */
#define DIVIDE(name, function)                                                      \
    __attribute__((naked)) void name(void)                                          \
    {                                                                               \
        __asm__("push {r4, lr}; sub sp, 16; add r4, sp, 8; str r4, [sp]; bl " #function \
                "; ldr r2, [sp, 8]; ldr r3, [sp, 12]; add sp, 16; pop {r4, pc}");                \
    }
DIVIDE(__aeabi_ldivmod, divide_signed)
DIVIDE(__aeabi_uldivmod, divide_unsigned)
#endif
