/* Between reals and codes, with the same operations in the same order as Encoding in encoding.py. */

#define INLINE static inline __attribute__((always_inline))
#define EACH_TYPE(DO)                                                                         \
    DO(INTONE_U8, uint8_t) DO(INTONE_I8, int8_t) DO(INTONE_U16, uint16_t) DO(INTONE_I16, int16_t) \
    DO(INTONE_I32, int32_t) DO(INTONE_I64, int64_t)

/* Adds the square of a distance beyond the calibrated range, and keeps NaN. The sum only decides whether a sample
   gets a closer look, so it may be taken in any order, which lets its loop use vectors. */
INLINE float plus_loss(float lost, float beyond)
{
#pragma clang fp reassociate(on)
    beyond = beyond < 0 ? 0 : beyond;
    return lost + beyond * beyond;
}

INLINE int32_t code_of(float q, float after, float low, float high)
{
    const float rounder = 12582912.0f; /* 1.5 * 2^23: adding it rounds half to even, into the low bits */
    q = q > low - after ? q : low - after;
    q = q < high - after ? q : high - after;
    const union { float real; int32_t bits; } sum = {q + rounder}, zero = {rounder - after};
    return sum.bits - zero.bits;
}

INLINE int32_t code_away_of(float q, float after, float low, float high)
{
    const float under_half = 0.49999997f;
    q = q > low - after ? q : low - after;
    q = q < high - after ? q : high - after;
    return (int32_t)(q + __builtin_copysignf(under_half, q)) + (int32_t)after;
}

/* Codes of 64 bits have the zero point 0. From 2^23 on, every float is a whole number. */
INLINE int64_t long_code_of(float q, float low, float high)
{
    q = q > low ? q : low;
    q = q < high ? q : high;
    const float rounder = q > 0 ? 8388608.0f : -8388608.0f;
    return (int64_t)(q > -8388608.0f && q < 8388608.0f ? q + rounder - rounder : q);
}

/* `step` is a constant: 0 where `count` elements share the entry `at`, and 1 where each has its own. */
INLINE float encode_run(const intone_edge *edge, const float *restrict x, void *restrict codes, int64_t start,
                        int64_t count, int64_t at, int step)
{
    const float *restrict divisor = edge->divisor + at, *restrict before = edge->before + at;
    const float *restrict after = edge->after + at, low = edge->low, high = edge->high;
    const float centre = (float)edge->centre, radius = (float)edge->radius;
    const int away = edge->ties_away;
    float lost = 0;
#define ENCODE(name, type)                                                                             \
    case name:                                                                                         \
        for (int64_t i = 0; i < count; i++) {                                                          \
            const float q = x[start + i] / divisor[i * step] + before[i * step];                       \
            lost = plus_loss(lost, __builtin_fabsf(q - (centre - after[i * step])) - radius);          \
            ((type *)codes)[start + i] = sizeof(type) == 8 ? (type)long_code_of(q, low, high)          \
                                         : away            ? (type)code_away_of(q, after[i * step], low, high) \
                                                           : (type)code_of(q, after[i * step], low, high); \
        }                                                                                              \
        break;
    switch (edge->type) { EACH_TYPE(ENCODE) }
    return lost;
}

/* What an input loses that comes as integers. */
static float loss_of(const intone_edge *edge, const void *codes, int64_t start, int64_t last)
{
    const double centre = edge->centre, radius = edge->radius;
    float lost = 0;
#define LOSE(name, type)                                                                               \
    case name:                                                                                         \
        for (int64_t i = start; i < last; i++)                                                         \
            lost = plus_loss(lost, (float)(__builtin_fabs(((const type *)codes)[i] - centre) - radius)); \
        break;
    switch (edge->type) { EACH_TYPE(LOSE) }
    return lost;
}

INLINE void decode_run(const intone_edge *edge, const void *restrict codes, float *restrict y, int64_t start,
                       int64_t count, int64_t at, int step)
{
    const double *restrict scale = edge->scale + at, *restrict zero_point = edge->zero_point + at;
#define DECODE(name, type)                                                                             \
    case name:                                                                                         \
        for (int64_t i = 0; i < count; i++)                                                            \
            y[start + i] = (float)(((double)((const type *)codes)[start + i] - zero_point[i * step]) * scale[i * step]); \
        break;
    switch (edge->type) { EACH_TYPE(DECODE) }
}

/* How many elements from `start` on can be converted in one go, and their first entry. */
INLINE int64_t run_length(const intone_edge *edge, int64_t start, int64_t last, int64_t *at)
{
    const int64_t full = edge->run ? edge->run : edge->period;
    *at = (edge->run ? start / edge->run : start) % edge->period;
    return MIN(full - start % full, last - start);
}

/* Returns what was lost: NaN if there was a NaN. */
static float encode(const intone_edge *edge, const float *x, void *codes, int64_t start, int64_t last)
{
    float lost = 0;
    for (int64_t at, count; start < last; start += count) {
        count = run_length(edge, start, last, &at);
        lost += edge->run ? encode_run(edge, x, codes, start, count, at, 0) : encode_run(edge, x, codes, start, count, at, 1);
    }
    return lost;
}

static void decode(const intone_edge *edge, const void *codes, float *y, int64_t start, int64_t last)
{
    for (int64_t at, count; start < last; start += count) {
        count = run_length(edge, start, last, &at);
        if (edge->run) decode_run(edge, codes, y, start, count, at, 0);
        else decode_run(edge, codes, y, start, count, at, 1);
    }
}

/* Returns whether there was a value out of range. */
static int narrow(const intone_edge *edge, const int64_t *restrict x, void *restrict codes, int64_t start, int64_t last)
{
    const int64_t least = edge->least, most = edge->most;
    int outside = 0;
#define NARROW(name, type)                             \
    case name:                                         \
        for (int64_t i = start; i < last; i++) {       \
            outside |= (x[i] < least) | (x[i] > most); \
            ((type *)codes)[i] = (type)x[i];           \
        }                                              \
        break;
    switch (edge->type) { EACH_TYPE(NARROW) }
    return outside;
}
