/* One kernel's work, which any number of threads can share. */
typedef struct intone_job {
    void (*kernel)(const struct intone_job *job, int part, int parts);
    void *const *operand;
    const int32_t *length; /* each size that is not fixed */
    uint8_t *scratch;      /* of part 0 */
    ptrdiff_t spacing;     /* from there to the next part's */
    int shares;            /* the most parts that it pays to cut it into */
    int is_resumed;        /* the scratch is as another part of this job left it */
    int chunks;            /* cut into so many parts, each has weights that fit the cache */
    int operands;          /* their number */
} intone_job;

/* Runs every part of a job, on any threads, and returns when all are done. */
typedef void intone_dispatch(void *context, const intone_job *job);

/* Runs one sample. Returns 0, or 1 + the index of an input with a value out of its range, or -1 for a
   length out of its bounds. Without a dispatch function, it runs on the calling thread alone. A network
   with caches takes their memory as one more output. */
typedef int intone_network(const void *const *input, void *const *output, const int32_t *length,
                           const void *constants, uint8_t *arena, intone_dispatch *dispatch, void *context);

/* The bytes of the arena at these lengths, without the threads' scratch; or -1 for lengths out of bounds. */
typedef ptrdiff_t intone_measure(const int32_t *length);
