/* Sharing a kernel among threads. The caller posts a part to each worker and does its own. Then it takes
   back whatever no worker has started, so a worker that is asleep, slow or lost to a fork holds up nothing. */

enum { IDLE, POSTED, TAKEN };
enum { SPINS_PER_YIELD = 256, SPINS_BEFORE_SLEEP = 20000 }; /* about half a millisecond */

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

static void share_out(intone_pool *pool, const intone_job *job)
{
    const int parts = !pool ? 1 : job->shares <= pool->workers ? job->shares : pool->workers + 1;
    for (int i = 0; i + 1 < parts; i++) {
        pool->slot[i].job = job;
        pool->slot[i].parts = parts;
        __atomic_store_n(&pool->slot[i].state, POSTED, __ATOMIC_RELEASE);
    }
    job->kernel(job, 0, parts);
    for (int i = 0; i + 1 < parts; i++)
        if (take(&pool->slot[i], IDLE)) job->kernel(job, i + 1, parts);
    for (int i = 0; i + 1 < parts; i++)
        for (unsigned spins = 1; __atomic_load_n(&pool->slot[i].state, __ATOMIC_ACQUIRE) != IDLE; spins++)
            wait_a_little(pool, spins);
}

void intone_work(intone_pool *pool, int index)
{
    intone_slot *const slot = &pool->slot[index];
    for (unsigned spins = 1; spins < SPINS_BEFORE_SLEEP; spins++) {
        if (take(slot, TAKEN)) {
            const intone_job *const job = slot->job;
            job->kernel(job, index + 1, slot->parts);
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
