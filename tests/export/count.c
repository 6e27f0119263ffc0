/* Prints the instructions of one run on an emulated board. */
#include "board.h"
#include "net.h"

static net_input0_t x[NET_INPUT0_COUNT];
static net_output0_t y[NET_OUTPUT0_COUNT];
static _Alignas(NET_ARENA_ALIGNMENT) uint8_t arena[NET_ARENA_BYTES];

int main(void)
{
    for (uint32_t i = 0; i < NET_INPUT0_COUNT; i++) x[i] = (net_input0_t)(i * 2654435761u >> 24);
    const uint32_t start = board_ticks();
    const int status = net_run(x, y, arena);
    board_print_number(board_instructions_since(start));
    return status;
}
