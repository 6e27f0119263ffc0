/* Calls a bundle's library as a user would: WEIGHTS INPUT OUTPUT, for a model with one of each and fixed sizes. */
#include <stdio.h>
#include <stdlib.h>

#include "intone.h"

static intone_input0_t x[INTONE_INPUT0_COUNT];
static intone_output0_t y[INTONE_OUTPUT0_COUNT];

static void *block(size_t bytes)
{
    char *start = (char *)malloc(bytes + INTONE_ALIGNMENT);
    return start + (INTONE_ALIGNMENT - (uintptr_t)start % INTONE_ALIGNMENT);
}

int main(int count, char **names)
{
    const int64_t arena_bytes = intone_arena_bytes(NULL);
    void *weights = block(INTONE_WEIGHTS_BYTES), *arena = block((size_t)arena_bytes);
    const void *inputs[INTONE_INPUTS] = {x};
    void *outputs[INTONE_OUTPUTS] = {y};
    if (count != 4 || intone_abi() != INTONE_ABI) return 10;
    if (!fread(weights, INTONE_WEIGHTS_BYTES, 1, fopen(names[1], "rb"))) return 11;
    if (!fread(x, sizeof x, 1, fopen(names[2], "rb"))) return 12;
    const int status = intone_infer(inputs, outputs, NULL, weights, INTONE_WEIGHTS_BYTES, arena, arena_bytes);
    return status ? status : !fwrite(y, sizeof y, 1, fopen(names[3], "wb"));
}
