/* The same for every model: threads, the loop over a batch, and the only floating-point code. */
#include <stddef.h>
#include <stdint.h>

#include "interface.h"
#include "host.h"
#include "pool.h"
#include "edges.h"

typedef struct {
    intone_pool *pool; /* NULL to run alone */
    const intone_call *call;
    int kernels; /* run so far in this sample */
} context;

static int64_t now(const intone_call *call)
{
    int64_t time[2];
    call->clock(call->clock_id, time);
    return time[0] * 1000000000 + time[1];
}

static void dispatch(void *pointer, const intone_job *job)
{
    context *const c = pointer;
    const int64_t start = c->call->nanoseconds ? now(c->call) : 0;
    share_out(c->pool, job);
    if (c->call->nanoseconds) c->call->nanoseconds[c->kernels++] += now(c->call) - start;
}

static int run_samples(const intone_call *call, void *const *arrays, uint8_t *workspace, intone_pool *pool)
{
    intone_network *const network = (intone_network *)call->network;
    const int edges = call->inputs + call->outputs;
    void *codes[edges];
    for (int64_t sample = 0; sample < call->samples; sample++) {
        context c = {pool, call, 0};
        for (int i = 0; i < edges; i++) {
            const intone_edge *const edge = &call->edge[i];
            void *const own = (uint8_t *)arrays[i] + sample * edge->stride;
            codes[i] = edge->is_real || edge->is_wide ? workspace + edge->offset : own;
            if (i < call->inputs && edge->is_real && encode(edge, own, codes[i])) return 1 + i;
            if (edge->is_wide && narrow(edge, own, codes[i])) return 1 + i;
        }
        const int status = network((const void *const *)codes, codes + call->inputs, call->length,
                                   call->constants, workspace, dispatch, &c);
        if (status) return status;
        for (int i = call->inputs; i < edges; i++) {
            const intone_edge *const edge = &call->edge[i];
            if (edge->is_real) decode(edge, codes[i], (float *)((uint8_t *)arrays[i] + sample * edge->stride));
        }
    }
    return 0;
}

int intone_call_network(const intone_call *call, void *const *arrays, uint8_t *workspace, intone_pool *pool)
{
    /* While one call has the workers, any other runs on its own thread. */
    const int has_workers = pool->workers && !__atomic_exchange_n(&pool->busy, 1, __ATOMIC_ACQUIRE);
    const int status = run_samples(call, arrays, workspace, has_workers ? pool : NULL);
    if (has_workers) __atomic_store_n(&pool->busy, 0, __ATOMIC_RELEASE);
    return status;
}
