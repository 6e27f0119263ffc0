/* The same for every model: threads, the loop over a batch, and the only floating-point code. */
#include <stddef.h>
#include <stdint.h>

#define MIN(a, b) ((a) < (b) ? (a) : (b))

#include "interface.h"
#include "host.h"
#include "watch.h"
#include "pool.h"
#include "lockstep.h"
#include "edges.h"

enum { ELEMENTS_PER_SHARE = 1 << 15, ELEMENTS_PER_SLICE = 1 << 24 };
enum { FAILED = 1, CLIPPED = 2 };

typedef struct {
    const crew *crew;
    const intone_call *call;
    int kernels; /* run so far in this sample */
} context;

static void dispatch(void *pointer, const intone_job *job)
{
    context *const c = pointer;
    const intone_call *const call = c->call;
    if (must_stop(c->crew->watch, c->crew->is_caller)) return;
    const int kernel = c->kernels++, slices = call->slices ? call->slices[kernel] : 1;
    const int64_t start = call->ticks ? now(call) : 0;
    share_out(c->crew, job, slices < 0 ? -slices : MIN(slices, job->shares));
    if (call->ticks) call->ticks[kernel] += now(call) - start;
}

static int is_judged(const intone_edge *edge)
{
    return edge->harmless < __builtin_inff();
}

static void convert_part(const intone_job *job, int part, int parts)
{
    const intone_edge *const edge = job->operand[0];
    const int64_t first = edge->count * part / parts, last = edge->count * (part + 1) / parts;
    void *const array = job->operand[1], *const codes = job->operand[2];
    int *const flags = job->operand[3];
    if (!flags) {
        decode(edge, codes, array, first, last);
        return;
    }
    const int failed = edge->is_wide && narrow(edge, array, codes, first, last);
    const float lost = edge->is_real ? encode(edge, array, codes, first, last)
                                     : is_judged(edge) ? loss_of(edge, codes, first, last) : 0;
    if (failed || lost != lost) __atomic_fetch_or(flags, FAILED, __ATOMIC_RELAXED);
    /* Where the whole loses too much, some part loses more than its share. */
    if (lost * parts > edge->harmless) __atomic_fetch_or(flags, CLIPPED, __ATOMIC_RELAXED);
}

/* To codes where there is a place for flags, and else from them. */
static void convert(const crew *team, const intone_edge *edge, void *array, uint8_t *codes, int *flags)
{
    void *const operand[] = {(void *)edge, array, codes, flags};
    const intone_job job = {convert_part, operand, NULL, codes, 0, (int)(edge->count / ELEMENTS_PER_SHARE), 0};
    share_out(team, &job, (int)(edge->count / ELEMENTS_PER_SLICE));
}

/* Runs the network, or with `note` only finds its jobs. Returns a status, and adds to the flags. */
static int start_sample(const intone_call *call, void *const *arrays, uint8_t *lane, const crew *team, int64_t sample,
                        intone_dispatch *run, void *run_context, int *flags)
{
    const int edges = call->inputs + call->outputs;
    void *codes[edges];
    for (int i = 0; i < edges; i++) {
        const intone_edge *const edge = &call->edge[i];
        void *const array = (uint8_t *)arrays[i] + sample * edge->stride;
        codes[i] = edge->is_real || edge->is_wide ? lane + edge->offset : array;
        if (i < call->inputs && (codes[i] != array || is_judged(edge))) convert(team, edge, array, codes[i], flags);
        if (*flags & FAILED) return 1 + i;
    }
    if (is_stopped(team->watch)) return INTONE_STOPPED;
    return call->network((const void *const *)codes, codes + call->inputs, call->length, call->constants, lane, run, run_context);
}

static void finish_sample(const intone_call *call, void *const *arrays, uint8_t *lane, const crew *team, int64_t sample)
{
    for (int i = call->inputs; i < call->inputs + call->outputs; i++) {
        const intone_edge *const edge = &call->edge[i];
        if (edge->is_real) convert(team, edge, (uint8_t *)arrays[i] + sample * edge->stride, lane + edge->offset, NULL);
    }
}

static int run_samples(const intone_call *call, void *const *arrays, uint8_t *workspace, const crew *team,
                       int64_t first, int64_t last)
{
    int flags = 0;
    for (int count; first < last; first += count) {
        count = team->pool ? 1 : (int)MIN(call->together, last - first);
        for (int i = 0; i < count; i++) {
            uint8_t *const lane = workspace + i * call->lane_bytes;
            context c = {team, call, 0};
            notes n = notes_in(call, lane);
            const int status = start_sample(call, arrays, lane, team, first + i, count > 1 ? note : dispatch,
                                            count > 1 ? (void *)&n : &c, &flags);
            if (status) return status;
        }
        if (count > 1) run_in_lockstep(call, workspace, team, count);
        if (is_stopped(team->watch)) return INTONE_STOPPED;
        for (int i = 0; i < count; i++) finish_sample(call, arrays, workspace + i * call->lane_bytes, team, first + i);
    }
    return flags ? INTONE_CLIPPED : 0;
}

static void batch_part(const intone_job *job, int part, int parts)
{
    const intone_call *const call = job->operand[0];
    const int64_t count = call->apart;
    const crew alone = {NULL, job->operand[3], job->scratch == job->operand[4]}; /* the first lane is the caller's */
    const int status = run_samples(call, job->operand[1], job->scratch, &alone, count * part / parts, count * (part + 1) / parts);
    if (status) __atomic_fetch_or((int *)job->operand[2], status == INTONE_CLIPPED ? CLIPPED : FAILED, __ATOMIC_RELAXED);
}

/* Threads that have samples of their own never wait for each other. They share each of the last few. */
static int run_batch(const intone_call *call, void *const *arrays, uint8_t *workspace, const crew *team)
{
    int flags = 0;
    void *const operand[] = {(void *)call, (void *)arrays, &flags, team->watch, workspace};
    const int64_t groups = (call->apart + call->together - 1) / call->together;
    const intone_job job = {batch_part, operand, NULL, workspace, call->together * call->lane_bytes, (int)MIN(groups, INT32_MAX)};
    if (call->apart) share_out(team, &job, 1);
    /* After a failure, going through the samples in order finds the first. */
    const int status = run_samples(call, arrays, workspace, team, flags & FAILED ? 0 : call->apart, call->samples);
    return status ? status : flags ? INTONE_CLIPPED : 0;
}

static int run_call(const intone_call *call, void *const *arrays, uint8_t *workspace, watch *w)
{
    intone_pool *const pool = call->pool;
    /* While one call has the workers, any other runs on its own thread. */
    const int has_workers = pool->threads > 1 && !__atomic_exchange_n(&pool->busy, 1, __ATOMIC_ACQUIRE);
    const crew team = {has_workers ? pool : NULL, w, 1};
    const int status = run_batch(call, arrays, workspace, &team);
    if (has_workers) __atomic_store_n(&pool->busy, 0, __ATOMIC_RELEASE);
    return status;
}

EXPORT int intone_call_network(const intone_call *call, void *const *arrays, uint8_t *workspace)
{
    return run_call(call, arrays, workspace, NULL);
}

EXPORT int intone_call_watched(const intone_call *call, void *const *arrays, uint8_t *workspace, int (*poll)(void))
{
    watch w = {.call = call, .poll = poll, .due = now(call) + call->poll_ticks};
    const int status = run_call(call, arrays, workspace, &w);
    return is_stopped(&w) ? INTONE_STOPPED : status;
}
