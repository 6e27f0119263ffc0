/* The little that the example needs of Arm's MPS2 and MPS3 boards, as QEMU emulates them. */
#ifndef BOARD_H
#define BOARD_H

#include <stdint.h>

void board_print(const char *text);
void board_print_number(uint32_t number);

/* SysTick's ticks since the start, modulo 2^24. */
uint32_t board_ticks(void);

/* Under QEMU with -icount shift=0, up to 500 million. They are not cycles. */
uint32_t board_instructions_since(uint32_t ticks);

#endif
