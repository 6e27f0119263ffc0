/* A Windows program, with no C library, that runs a bundle's libraries: first through the public header, and then on
   two threads as Session does. buffers.bin has each input and output at one of the OFFSETS. */
#include <stddef.h>

#include "intone.h"
#include "interface.h"
#include "host.h"

void *LoadLibraryA(const char *), *GetProcAddress(void *, const char *);
void *CreateFileA(const char *, unsigned, unsigned, void *, unsigned, unsigned, void *);
int ReadFile(void *, void *, unsigned, unsigned *, void *), WriteFile(void *, void *, unsigned, unsigned *, void *);
unsigned GetFileSize(void *, unsigned *), GetCurrentThreadId(void);
void *VirtualAlloc(void *, size_t, unsigned, unsigned), *CreateThread(void *, size_t, void *, void *, unsigned, void *);
int SwitchToThread(void);
void ExitProcess(unsigned);

#define FIND(library, name) ((__typeof__(name) *)GetProcAddress(library, #name))
#define CHECK(fact) ((fact) ? (void)0 : ExitProcess(__LINE__))

enum { BUFFERS = INTONE_INPUTS + INTONE_OUTPUTS, MOST_CALLS = 20000 };

intone_network intone_run;
static void *model, *host;
static intone_slot slots[2];
static intone_pool pool = {.slot = slots, .threads = 2, .give_way = SwitchToThread};
static unsigned caller, size, parts_of_worker;

static uint8_t *pages(size_t bytes)
{
    return VirtualAlloc(NULL, bytes + 1, 0x3000, 4);
}

static uint8_t *read_file(const char *name)
{
    void *const file = CreateFileA(name, 0x80000000, 1, NULL, 3, 0, NULL);
    uint8_t *const data = pages(size = GetFileSize(file, NULL));
    CHECK(ReadFile(file, data, size, &size, NULL));
    return data;
}

static void write_file(const char *name, void *data)
{
    CHECK(WriteFile(CreateFileA(name, 0x40000000, 0, NULL, 2, 0, NULL), data, size, &size, NULL));
}

static void *const *read_buffers(void)
{
    static const int offsets[] = {OFFSETS};
    static void *buffer[BUFFERS];
    uint8_t *const data = read_file("buffers.bin");
    for (int i = 0; i < BUFFERS; i++) buffer[i] = data + offsets[i];
    return buffer;
}

static unsigned work(void *unused)
{
    for (;;) FIND(host, intone_work)(&pool, 1);
}

/* These three stand between the network and the host's threads, to count what the worker does. */
static intone_dispatch *real_dispatch;
static const intone_job *real_job;

static void counted_kernel(const intone_job *job, int part, int parts)
{
    if (GetCurrentThreadId() != caller) parts_of_worker++;
    real_job->kernel(job, part, parts);
}

static void counted_dispatch(void *context, const intone_job *job)
{
    intone_job counted = *(real_job = job);
    counted.kernel = counted_kernel;
    real_dispatch(context, &counted);
}

static int counted_network(const void *const *input, void *const *output, const int32_t *length,
                           const void *constants, uint8_t *arena, intone_dispatch *dispatch, void *context)
{
    real_dispatch = dispatch;
    return FIND(model, intone_run)(input, output, length, constants, arena, counted_dispatch, context);
}

void start(void)
{
    CHECK((model = LoadLibraryA("model.dll")) && (host = LoadLibraryA("host.dll")));
    CHECK(FIND(model, intone_abi)() == INTONE_ABI);
    const int64_t bytes = FIND(model, intone_arena_bytes)(NULL);
    const uint8_t *const weights = read_file("weights.bin");
    void *const *buffer = read_buffers();
    CHECK(!FIND(model, intone_infer)((const void *const *)buffer, buffer + INTONE_INPUTS, NULL, weights,
                                     INTONE_WEIGHTS_BYTES, pages(bytes), bytes));
    write_file("alone.bin", buffer[0]);

    static intone_edge edges[BUFFERS];
    static intone_call call = {counted_network, .pool = &pool, INTONE_INPUTS, INTONE_OUTPUTS, edges, .samples = 1, .together = 1};
    for (int i = 0; i < BUFFERS; i++) edges[i].harmless = __builtin_inff();
    call.constants = weights, caller = GetCurrentThreadId();
    CHECK(CreateThread(NULL, 0, work, NULL, 0, NULL));
    /* The caller takes the parts that the worker is late for. What is saved comes from a call that they shared. */
    for (int calls = 0; !parts_of_worker; calls++) {
        uint8_t *const arena = pages(2 * bytes);
        CHECK(calls < MOST_CALLS && !FIND(host, intone_call_network)(&call, buffer = read_buffers(), arena));
        SwitchToThread();
    }
    write_file("shared.bin", buffer[0]);
    ExitProcess(0);
}
