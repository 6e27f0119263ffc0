/* A user's program: it feeds a text in several ways, and compares with expected.h.
   Returns 0, or the number of what fails. It needs no C library. */
#undef net_selftest /* bare.c calls this file's entry under that name */
#include "net.h"
#include "expected.h"

#define COUNT(array) (sizeof array / sizeof *array)

int net_selftest(const void *weights, size_t weights_bytes, void *arena);

__asm__(".pushsection .rodata\n.balign 64\n.globl weights\nweights: .incbin \"net.weights\"\n.popsection");
extern const uint8_t weights[];

#ifndef NET_PARALLEL_ARENA_BYTES
#define NET_PARALLEL_ARENA_BYTES(threads) NET_ARENA_BYTES
#endif
static _Alignas(NET_ARENA_ALIGNMENT) uint8_t arena[NET_ARENA_BYTES], larger[NET_PARALLEL_ARENA_BYTES(3)];
static net_text text;

static int has_expected_logits(void)
{
    for (int i = 0; i < NET_VOCABULARY; i++)
        if (net_logits(&text)[i] != logits[(text.length - 1) * NET_VOCABULARY + i]) return 0;
    return 1;
}

int check(void)
{
    if (net_selftest(weights, NET_WEIGHTS_BYTES, larger)) return 1;
    if (net_open(&text, weights, NET_WEIGHTS_BYTES, arena)) return 2;
    for (size_t i = 0; i < COUNT(pieces); i++) {
        if (text.length == NET_CONTEXT) net_reset(&text);
        if (net_feed(&text, ids + text.length, (size_t)pieces[i]) || !has_expected_logits()) return 3;
    }
    const int32_t *expected = tokens;
    for (size_t i = 0; i < COUNT(samplers); i++) {
        net_sampler sampler = samplers[i];
        int32_t token;
        net_reset(&text);
        net_feed(&text, ids, PROMPT);
        for (int k = 0; k < GENERATED; k++) {
            if (net_sample(&sampler, net_logits(&text), &token) || token != *expected++) return 4;
            if (net_is_end(token)) break;
            net_feed(&text, &token, 1);
        }
    }
    return expected == tokens + COUNT(tokens) ? 0 : 5;
}

#if __STDC_HOSTED__
int main(void) { return check(); }
#endif
