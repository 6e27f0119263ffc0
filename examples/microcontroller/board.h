/* The little that the example needs of Arm's MPS2 boards, as QEMU emulates them. */
#ifndef BOARD_H
#define BOARD_H

#include <stdint.h>

void board_print(const char *text);
void board_print_number(uint32_t number);

/* SysTick's ticks since the start, modulo 2^24. */
uint32_t board_ticks(void);

/* With -icount shift=0, QEMU runs an instruction a nanosecond, and the boards' clock has 25 MHz. */
#define BOARD_INSTRUCTIONS_PER_TICK 40
#define BOARD_TICKS_MASK 0xFFFFFFu

#endif
