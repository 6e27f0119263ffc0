/* Sharing a job among threads. The caller posts it to each worker, and every thread starts with its own run
   of the parts, so that it keeps its rows from one kernel to the next. A thread that is done takes what others
   have not started, so a worker that is asleep, slow or lost to a fork holds up nothing. */

enum { IDLE, POSTED, TAKEN };
enum { MOST_PARTS_EACH = 8 };
enum { SPINS_PER_YIELD = 256, SPINS_BEFORE_SLEEP = 20000 }; /* about half a millisecond */

/* What one thread has for its part in a call. */
typedef struct {
    intone_pool *pool; /* NULL to run alone */
    watch *watch;      /* NULL if the call cannot be stopped */
    int is_caller;
} crew;

static void wait_a_little(const intone_pool *pool, unsigned spins)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
    if (spins % SPINS_PER_YIELD == 0 && pool->give_way) pool->give_way();
}

static int take(intone_slot *slot, int state)
{
    int posted = POSTED;
    return __atomic_load_n(&slot->state, __ATOMIC_RELAXED) == POSTED &&
           __atomic_compare_exchange_n(&slot->state, &posted, state, 0, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED);
}

static int claim(intone_slot *slot, int each)
{
    const int seen = __atomic_load_n(&slot->claimed, __ATOMIC_RELAXED);
    return seen < each ? __atomic_fetch_add(&slot->claimed, 1, __ATOMIC_RELAXED) : seen;
}

/* The parts of `owner` and of those after it, in the scratch of `thread`. */
static void do_parts(intone_pool *pool, const intone_slot *posting, int thread, int owner)
{
    const int threads = posting->threads, each = posting->each;
    intone_job job = posting->job;
    job.scratch += thread * job.spacing;
    job.spacing = 0;
    if (each == 1) job.kernel(&job, owner, threads);
    else for (int i = 0; i < threads; i++, owner = (owner + 1) % threads)
        for (int part; (part = claim(&pool->slot[owner], each)) < each; job.is_resumed = 1) {
            if (must_stop(posting->watch, thread == 0)) return;
            job.kernel(&job, owner * each + part, threads * each);
        }
}

static void do_in_order(const crew *c, intone_job job, int parts)
{
    job.spacing = 0;
    for (int part = 0; part < parts && !must_stop(c->watch, c->is_caller); part++, job.is_resumed = 1)
        job.kernel(&job, part, parts);
}

/* A long job is cut into at least so many slices, between which it can stop. */
static void share_out(const crew *c, const intone_job *job, int slices)
{
    intone_pool *const pool = c->pool;
    const int threads = !pool ? 1 : MIN(job->shares, pool->threads);
    if (threads < 2) {
        if (slices > 1) do_in_order(c, *job, slices);
        else job->kernel(job, 0, 1);
        return;
    }
    intone_slot *const slot = pool->slot;
    const int each = MIN(job->shares / threads, slices > MOST_PARTS_EACH * threads ? slices / threads : MOST_PARTS_EACH);
    for (int i = 0; i < threads; i++)
        slot[i].job = *job, slot[i].watch = c->watch, slot[i].threads = threads, slot[i].each = each, slot[i].claimed = 0;
    for (int i = 1; i < threads; i++) __atomic_store_n(&slot[i].state, POSTED, __ATOMIC_RELEASE);
    do_parts(pool, slot, 0, 0);
    for (int i = 1; i < threads; i++)
        if (take(&slot[i], IDLE) && each == 1) do_parts(pool, slot, 0, i);
    for (int i = 1; i < threads; i++)
        for (unsigned spins = 1; __atomic_load_n(&slot[i].state, __ATOMIC_ACQUIRE) != IDLE; spins++) {
            wait_a_little(pool, spins);
            if (spins % SPINS_PER_YIELD == 0) must_stop(c->watch, 1);
        }
}

EXPORT void intone_work(intone_pool *pool, int index)
{
    intone_slot *const slot = &pool->slot[index];
    for (unsigned spins = 1; spins < SPINS_BEFORE_SLEEP; spins++) {
        if (take(slot, TAKEN)) {
            do_parts(pool, slot, index, index);
            __atomic_store_n(&slot->state, IDLE, __ATOMIC_RELEASE);
            spins = 0;
            continue;
        }
        wait_a_little(pool, spins);
        if (spins % SPINS_PER_YIELD) continue;
        if (__atomic_load_n(&pool->closed, __ATOMIC_RELAXED)) return;
        if (__atomic_load_n(&pool->busy, __ATOMIC_RELAXED)) spins = 0;
    }
}
