/* Runs a generated network with each buffer in a heap block of exactly its size.
   Arguments: constants, lengths, the number of inputs, the bytes of the caches, then a file for each input and each output.
   An output's file holds what is expected. Exits 0 if the network gave that. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "network.c"

enum { PARTS = 3, MOST_FILES = 64 };

static void *read_file(const char *path, size_t *size)
{
    FILE *file = fopen(path, "rb");
    fseek(file, 0, SEEK_END);
    *size = (size_t)ftell(file);
    rewind(file);
    void *data = malloc(*size);
    if (fread(data, 1, *size, file) != *size) exit(3);
    fclose(file);
    return data;
}

static void in_parts(void *context, const intone_job *job)
{
    (void)context;
    const int parts = MIN(job->shares, PARTS);
    for (int part = parts - 1; part >= 0; part--) job->kernel(job, part, parts);
}

int main(int count, char **argument)
{
    size_t size[MOST_FILES], ignored;
    void *data[MOST_FILES], *output[MOST_FILES];
    const int inputs = atoi(argument[3]), files = count - 5;
    for (int i = 0; i < files; i++) {
        data[i] = read_file(argument[5 + i], &size[i]);
        output[i] = malloc(size[i]);
    }
    output[files] = calloc((size_t)atol(argument[4]), 1);
    const int32_t *const length = read_file(argument[2], &ignored);
    int status = intone_run((const void *const *)data, output + inputs, length, read_file(argument[1], &ignored),
                            malloc((size_t)intone_measure_arena(length) + PARTS * SCRATCH_BYTES), in_parts, NULL);
    for (int i = inputs; i < files && !status; i++) status = memcmp(output[i], data[i], size[i]) ? 100 : 0;
    return status;
}
