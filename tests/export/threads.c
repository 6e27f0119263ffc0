/* net_run_parallel on real threads against net_run. Prints the most threads that it was asked for. */
#define _POSIX_C_SOURCE 200112L
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "net.h"

enum { THREADS = 4 };
typedef struct { net_task *task; void *argument; int index; } work;

static void *start(void *pointer)
{
    const work *const own = pointer;
    own->task(own->argument, own->index);
    return NULL;
}

static void parallel_for(void *most, int count, net_task *task, void *argument)
{
    pthread_t thread[THREADS];
    work works[THREADS];
    if (count > *(int *)most) *(int *)most = count;
    for (int i = 0; i < count; i++) {
        works[i] = (work){task, argument, i};
        if (pthread_create(&thread[i], NULL, start, &works[i])) exit(2);
    }
    for (int i = 0; i < count; i++) pthread_join(thread[i], NULL);
}

int main(void)
{
    static net_input0_t x[NET_INPUT0_COUNT];
    static net_output0_t alone[NET_OUTPUT0_COUNT], shared[NET_OUTPUT0_COUNT];
    void *arena;
    int most = 0;
    if (posix_memalign(&arena, NET_ARENA_ALIGNMENT, NET_PARALLEL_ARENA_BYTES(THREADS))) return 2;
    for (int i = 0; i < NET_INPUT0_COUNT; i++) x[i] = (net_input0_t)rand();
    if (net_run_parallel(x, shared, arena, 0, parallel_for, &most) != NET_ERROR_ARGUMENT) return 1;
    if (net_run(x, alone, arena) || net_run_parallel(x, shared, arena, THREADS, parallel_for, &most)) return 1;
    printf("%d threads\n", most);
    return memcmp(alone, shared, sizeof alone) != 0;
}
