/* A network's library: the generated code, which host.c calls, and the interface for other languages. */
#include <stddef.h>
#include <stdint.h>

struct intone_job;
EXPORT ptrdiff_t intone_measure_arena(const int32_t *);
EXPORT int intone_run(const void *const *, void *const *, const int32_t *, const void *, uint8_t *,
                      void (*)(void *, const struct intone_job *), void *);

#define UNIT 0
#include "network.h"
#include "counts.h"
#include "library.h"

static int is_block(const void *block)
{
    return block && (uintptr_t)block % INTONE_ALIGNMENT == 0;
}

EXPORT int intone_abi(void)
{
    return INTONE_ABI;
}

EXPORT int64_t intone_arena_bytes(const int32_t *lengths)
{
    const int64_t bytes = lengths || !LENGTH_COUNT ? intone_measure_arena(lengths) : -1;
    return bytes < 0 ? -1 : bytes + SCRATCH_BYTES;
}

EXPORT int64_t intone_state_bytes(void)
{
    return STATE_BYTES;
}

EXPORT int intone_infer(const void *const *inputs, void *const *outputs, const int32_t *lengths,
                        const void *weights, int64_t weights_bytes, void *arena, int64_t arena_bytes)
{
    if ((!inputs && INPUT_COUNT) || !outputs || (!lengths && LENGTH_COUNT)) return INTONE_ERROR_ARGUMENT;
    const int64_t needed = intone_arena_bytes(lengths);
    if (needed < 0) return INTONE_ERROR_LENGTH;
    int is_sound = is_block(weights) && weights_bytes >= WEIGHTS_BYTES && is_block(arena) && arena_bytes >= needed;
    for (int i = 0; i < INPUT_COUNT; i++) is_sound &= inputs[i] != NULL;
    for (int i = 0; i < OUTPUT_COUNT; i++) is_sound &= outputs[i] != NULL;
    if (!is_sound || (STATE_BYTES > 0 && !is_block(outputs[OUTPUT_COUNT]))) return INTONE_ERROR_ARGUMENT;
    return intone_run(inputs, outputs, lengths, weights, arena, NULL, NULL) ? INTONE_ERROR_INPUT : INTONE_OK;
}
