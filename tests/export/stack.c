/* Prints how deep one run goes into the stack, which is painted first. */
#include "board.h"
#include "net.h"

enum { WORDS = 8192, PAINT = 0x5AC3A53C };
static _Alignas(NET_ARENA_ALIGNMENT) uint8_t arena[NET_IN_PLACE_BYTES];

int main(void)
{
    volatile uint32_t *top;
    __asm__ volatile("mov %0, sp" : "=r"(top));
    for (int i = 1; i <= WORDS; i++) top[-i] = PAINT;
    const int status = net_run_in_place(LENGTHS arena);
    int words = WORDS;
    while (top[-words] == PAINT) words--;
    board_print_number(4 * (uint32_t)words);
    return status;
}
