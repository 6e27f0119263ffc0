/* Preloaded into a process, this hides AVX-512, AVX-VNNI and AMX from every library in it, so that all take their
   code for AVX2. It needs Linux, and a processor on which CPUID can be made to fault. */
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

/* Of leaf 7: eax, ebx, ecx and edx, in its subleaves 0 and 1. */
static const unsigned hidden[2][4] = {{0, 0xDC230000, 0x00005842, 0x03C0010C}, {0x00A00030, 0, 0, 0x00080530}};

static void answer(int number, siginfo_t *details, void *context)
{
    greg_t *const r = ((ucontext_t *)context)->uc_mcontext.gregs;
    const unsigned leaf = r[REG_RAX], subleaf = r[REG_RCX];
    if (details->si_code != SI_KERNEL || *(const unsigned short *)r[REG_RIP] != 0xA20F) {
        signal(number, SIG_DFL); /* a real fault, which happens again */
        return;
    }
    unsigned x[4];
    syscall(SYS_arch_prctl, ARCH_SET_CPUID, 1);
    __cpuid_count(leaf, subleaf, x[0], x[1], x[2], x[3]);
    syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0);
    for (int i = 0; i < 4 && leaf == 7 && subleaf < 2; i++) x[i] &= ~hidden[subleaf][i];
    r[REG_RAX] = x[0], r[REG_RBX] = x[1], r[REG_RCX] = x[2], r[REG_RDX] = x[3], r[REG_RIP] += 2;
}

__attribute__((constructor)) static void start(void)
{
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = answer, .sa_flags = SA_SIGINFO}, NULL);
    if (syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0)) perror("cannot hide the processor's extensions"), exit(1);
}
