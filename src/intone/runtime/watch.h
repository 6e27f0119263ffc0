/* Stopping a long call. Its caller asks Python now and then, and every thread looks at the answer between parts. */

typedef struct {
    int is_stopped;
    char spacing[64]; /* the rest is the caller's alone */
    const intone_call *call;
    int (*poll)(void);
    int countdown;
    int64_t due;
} watch;

static int64_t now(const intone_call *call)
{
    int64_t time[2];
#ifdef _WIN32
    ((int (*)(int64_t *))call->clock)(time);
    return time[0];
#else
    ((int (*)(int, int64_t *))call->clock)(call->clock_id, time);
    return time[0] * 1000000000 + time[1];
#endif
}

static int is_stopped(const watch *w)
{
    return w && __atomic_load_n(&w->is_stopped, __ATOMIC_RELAXED);
}

static int must_stop(watch *w, int is_caller)
{
    if (w && is_caller && !is_stopped(w) && --w->countdown <= 0) {
        w->countdown = w->call->patience;
        if (now(w->call) >= w->due) {
            if (w->poll()) __atomic_store_n(&w->is_stopped, 1, __ATOMIC_RELAXED);
            w->due = now(w->call) + w->call->poll_ticks;
        }
    }
    return is_stopped(w);
}
