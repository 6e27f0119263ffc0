/* What Python and host.c share. cffi reads this file too, after interface.h, so it has no preprocessor lines.
   After a change, run scripts/declarations.py and raise FORMAT in bundle.py. */

enum { INTONE_U8, INTONE_I8, INTONE_U16, INTONE_I16, INTONE_I32, INTONE_I64 };

/* How one input or output passes between the caller's array and the network. */
typedef struct {
    int type;       /* of its codes */
    int is_real;    /* the caller has float32, and the codes lie in the workspace; else the caller has codes */
    int is_wide;    /* the caller has those as int64, and they are narrowed into the workspace */
    int64_t count;  /* elements in a sample */
    int64_t stride; /* bytes from one sample to the next in the caller's array; 0 without a batch axis */
    int64_t offset; /* of its codes in the workspace */
    int64_t run;    /* elements that share an entry of the arrays below; 0 if each has its own */
    int64_t period; /* entries in those arrays, after which they repeat */
    const float *divisor, *before, *after; /* to encode */
    float low, high;
    int ties_away; /* from zero; else they go to the even code */
    int64_t least, most; /* to narrow */
    double centre, radius; /* of the codes that an input was calibrated for */
    float harmless;        /* the sum of squares of a sample's distances beyond those, or infinity */
    const double *scale, *zero_point; /* to decode */
} intone_edge;

/* One thread's mailbox, on cache lines of its own. The first is the caller's. */
typedef struct {
    intone_job job;
    void *watch;       /* of the call that posted it */
    int threads, each; /* so many threads share the job, and each owns so many of its parts */
    int claimed;       /* of this thread's parts, by any thread */
    int state;
    char spacing[64];
} intone_slot;

typedef struct {
    intone_slot *slot;
    int threads; /* the caller included */
    int busy; /* a call is using the workers */
    int closed;
    int (*give_way)(void); /* lets another thread run */
} intone_pool;

/* A call's shapes. */
typedef struct {
    intone_network *network;
    const void *constants;
    intone_pool *pool;
    int inputs, outputs;
    const intone_edge *edge; /* inputs first */
    const int32_t *length;
    int64_t samples;
    int64_t apart;      /* so many of them, the first, each run on one thread */
    int64_t lane_bytes; /* of the workspace, for one sample */
    int together;       /* a thread that runs alone takes so many samples through each kernel, in a lane each */
    int kernels, sizes; /* of the network */
    int64_t notes;      /* where a lane has room for their jobs, with the sizes and the operands */
    const int32_t *slices; /* for each kernel, the parts that are each soon done; or NULL if all kernels are.
                              A negative count is for one that has no shares, and takes its parts in order. */
    void *clock;           /* as Clock in system.py describes it */
    int clock_id;
    int patience;          /* kernels or parts from one look at the clock to the next */
    int64_t poll_ticks;    /* from one poll to the next */
    int64_t *ticks;        /* each kernel adds its time to its entry, when profiling */
} intone_call;

enum { INTONE_CLIPPED = -2, INTONE_STOPPED = -3 };

/* Returns 0, or 1 + the index of an input with NaN or with a code out of range. INTONE_CLIPPED says that the
   outputs are complete, but that a sample lost more than is harmless. */
int intone_call_network(const intone_call *call, void *const *arrays, uint8_t *workspace);

/* The same, but now and then it calls `poll` on this thread. Unless that gives 0, it returns INTONE_STOPPED. */
int intone_call_watched(const intone_call *call, void *const *arrays, uint8_t *workspace, int (*poll)(void));

/* Serves a slot, and returns when no call has come for a while. */
void intone_work(intone_pool *pool, int index);
