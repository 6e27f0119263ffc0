/* The functions below keep their meaning for as long as this number stays. */
#define INTONE_ABI 1

/* Of the weights, the arena and the state, in bytes. */
#define INTONE_ALIGNMENT 64

#define INTONE_OK 0
#define INTONE_ERROR_INPUT 1    /* a code is outside its MIN and MAX, which the proof rests on */
#define INTONE_ERROR_LENGTH 2   /* the model does not take these lengths */
#define INTONE_ERROR_ARGUMENT 3 /* a pointer is null or not aligned, or a block is too small */

/* The INTONE_ABI that the library was built with. */
int intone_abi(void);

/* The working memory that these lengths need, or -1 if the model does not take them.
   `lengths` has one number for each open dimension, and may be null if there is none. */
int64_t intone_arena_bytes(const int32_t *lengths);

/* Of a language model's caches, or else 0. They start as zeros, and one more output points to them. */
int64_t intone_state_bytes(void);

/* Runs one sample on the calling thread, and returns INTONE_OK. After an error, nothing has been written.
   `weights` is the whole of weights.bin, which is only read. The arena needs no initial value, and calls that
   run at the same time need one each. No output may overlap another buffer or the arena. */
int intone_infer(const void *const *inputs, void *const *outputs, const int32_t *lengths,
                 const void *weights, int64_t weights_bytes, void *arena, int64_t arena_bytes);
