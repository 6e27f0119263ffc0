/* Start-up code for a Cortex-M. Text and the exit status go to the debugger or the emulator, by semihosting. */
#include "board.h"

enum { WRITE_TEXT = 0x04, EXIT_WITH_STATUS = 0x20, APPLICATION_EXIT = 0x20026, FAULT_STATUS = 99 };
enum { CONTROL, RELOAD, CURRENT, ENABLED_ON_THE_CORE_CLOCK = 5 };
#define MEGAHERTZ (__ARM_ARCH >= 8 ? 32 : 25) /* MPS3, or MPS2 */
#define TICKS_MASK 0xFFFFFFu
#define SYSTICK ((volatile uint32_t *)0xE000E010)
#define COPROCESSOR_ACCESS (*(volatile uint32_t *)0xE000ED88)

extern uint32_t data_image[], data_start[], data_end[], bss_start[], bss_end[], stack_top[];
int main(void);
void reset(void);

static void semihost(uint32_t operation, const void *argument)
{
    register uint32_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
}

static void stop(int status)
{
    const uint32_t reason[] = {APPLICATION_EXIT, (uint32_t)status};
    for (;;) semihost(EXIT_WITH_STATUS, reason);
}

void board_print(const char *text)
{
    semihost(WRITE_TEXT, text);
}

void board_print_number(uint32_t number)
{
    char text[11], *start = text + sizeof text - 1;
    *start = 0;
    do *--start = (char)('0' + number % 10);
    while (number /= 10);
    board_print(start);
}

uint32_t board_ticks(void)
{
    return TICKS_MASK - SYSTICK[CURRENT];
}

/* With -icount shift=0, QEMU runs an instruction a nanosecond. */
uint32_t board_instructions_since(uint32_t ticks)
{
    return ((board_ticks() - ticks) & TICKS_MASK) * (4000 / MEGAHERTZ) / 4;
}

__attribute__((noinline)) static void start(void)
{
    for (uint32_t *from = data_image, *to = data_start; to < data_end;) *to++ = *from++;
    for (uint32_t *to = bss_start; to < bss_end;) *to++ = 0;
    SYSTICK[RELOAD] = TICKS_MASK;
    SYSTICK[CURRENT] = 0;
    SYSTICK[CONTROL] = ENABLED_ON_THE_CORE_CLOCK;
    stop(main());
}

void reset(void)
{
#if defined(__ARM_FP) || defined(__ARM_FEATURE_MVE)
    COPROCESSOR_ACCESS = 0xF << 20; /* Helium has the registers of the floating-point unit, which starts off */
    __asm__ volatile("dsb; isb");
#endif
    start();
}

static void fault(void)
{
    board_print("fault\n");
    stop(FAULT_STATUS);
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*handler[3])(void); /* reset, NMI, hard fault */
} vectors = {stack_top, {reset, fault, fault}};
