/* Tests the exported model on this processor, then runs it once. */
#include "board.h"
#include "net.h"

int net_selftest(void);

static _Alignas(NET_ARENA_ALIGNMENT) uint8_t arena[NET_IN_PLACE_BYTES];

int main(void)
{
    if (net_selftest()) return board_print("the self-test FAILED\n"), 1;
    board_print("the self-test passed\n");

    net_input0_t *const input = net_input0(arena);
    for (uint32_t i = 0; i < NET_INPUT0_COUNT; i++) input[i] = NET_INPUT0_MIN; /* a sensor's codes go here */
    const uint32_t start = board_ticks();
    if (net_run_in_place(arena) != NET_OK) return 1;
    const uint32_t instructions = board_instructions_since(start);

    const net_output0_t *const scores = net_output0(arena);
    uint32_t best = 0;
    for (uint32_t i = 1; i < NET_OUTPUT0_COUNT; i++) best = scores[i] > scores[best] ? i : best;
    board_print("the class is ");
    board_print_number(best);
    board_print(", after ");
    board_print_number(instructions);
    board_print(" instructions, which are not cycles\n");
    return 0;
}
