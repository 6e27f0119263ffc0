/* Tests the exported model on this processor, then classifies one digit. */
#include "board.h"
#include "digits.h"

int digits_selftest(void);

/* How many of the 16 dots of each pixel are inked. */
static const uint8_t picture[DIGITS_INPUT0_COUNT] = {
    0, 0, 10, 16, 16, 16, 12, 0,
    0, 0,  4,  6,  6, 14,  9, 0,
    0, 0,  0,  0,  2, 15,  2, 0,
    0, 0,  3,  8, 12, 15,  7, 0,
    0, 0,  9, 14, 16, 11,  5, 0,
    0, 0,  0,  9, 11,  0,  0, 0,
    0, 0,  3, 16,  3,  0,  0, 0,
    0, 0, 10, 12,  0,  0,  0, 0,
};

/* The model takes dots / 16. The compiler works out these constants, so no floating point is left to run. */
#define CODE(dots) (digits_input0_t)((dots) / 16.0 / DIGITS_INPUT0_SCALE + DIGITS_INPUT0_ZERO_POINT + 0.5)
#define FOUR_CODES(dots) CODE(dots), CODE(dots + 1), CODE(dots + 2), CODE(dots + 3)
static const digits_input0_t codes[] = {FOUR_CODES(0), FOUR_CODES(4), FOUR_CODES(8), FOUR_CODES(12), CODE(16)};

static _Alignas(DIGITS_ARENA_ALIGNMENT) uint8_t arena[DIGITS_ARENA_BYTES];

int main(void)
{
    digits_input0_t image[DIGITS_INPUT0_COUNT];
    digits_output0_t scores[DIGITS_OUTPUT0_COUNT];
    if (digits_selftest()) return board_print("the self-test FAILED\n"), 1;
    board_print("the self-test passed\n");

    for (int i = 0; i < DIGITS_INPUT0_COUNT; i++) image[i] = codes[picture[i]];
    const uint32_t start = board_ticks();
    if (digits_run(image, scores, arena) != DIGITS_OK) return 1;
    const uint32_t instructions = board_instructions_since(start);

    uint32_t best = 0; /* the scores share one scale, so their codes compare as they do */
    for (uint32_t digit = 1; digit < DIGITS_OUTPUT0_COUNT; digit++) best = scores[digit] > scores[best] ? digit : best;
    board_print("the digit is ");
    board_print_number(best);
    board_print(", after ");
    board_print_number(instructions);
    board_print(" instructions, which are not cycles\n");
    return 0;
}
