/* Taking several samples through each kernel in turn, so that they share one fetch of its weights. The network
   runs once for each sample beforehand, with a dispatch function that only notes the jobs. */

typedef struct {
    intone_job *job; /* the next */
    int32_t *length;
    void **operand;
    int sizes; /* that are still to be noted */
} notes;

static notes notes_in(const intone_call *call, uint8_t *lane)
{
    intone_job *const jobs = (intone_job *)(lane + call->notes);
    void **const after = (void **)(jobs + call->kernels);
    return (notes){jobs, (int32_t *)after, after + call->sizes, call->sizes};
}

static void note(void *pointer, const intone_job *job)
{
    notes *const n = pointer;
    for (; n->sizes; n->sizes--) n->length[n->sizes - 1] = job->length[n->sizes - 1];
    *n->job = *job;
    n->job->length = n->length, n->job->operand = n->operand;
    for (int i = 0; i < job->operands; i++) *n->operand++ = job->operand[i];
    n->job++;
}

static void run_in_lockstep(const intone_call *call, uint8_t *lanes, const crew *alone, int count)
{
    uint8_t *const scratch = notes_in(call, lanes).job->scratch;
    for (int kernel = 0; kernel < call->kernels && !must_stop(alone->watch, alone->is_caller); kernel++)
        for (int chunk = 0, is_left = 1; is_left; chunk++) {
            is_left = 0;
            for (int sample = 0; sample < count; sample++) {
                intone_job *const job = notes_in(call, lanes + sample * call->lane_bytes).job + kernel;
                job->scratch = scratch, job->spacing = 0;
                if (chunk < job->chunks) job->kernel(job, chunk, job->chunks);
                is_left |= chunk + 1 < job->chunks;
            }
        }
}
