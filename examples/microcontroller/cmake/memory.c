/* All that exported code may need of a C library. Firmware that has one leaves this out. */
#include <stddef.h>

void *memmove(void *to, const void *from, size_t count)
{
    unsigned char *y = to;
    const unsigned char *x = from;
    if (y < x) while (count--) *y++ = *x++;
    else while (count--) y[count] = x[count];
    return to;
}

void *memcpy(void *to, const void *from, size_t count)
{
    return memmove(to, from, count);
}

void *memset(void *to, int byte, size_t count)
{
    while (count--) ((unsigned char *)to)[count] = (unsigned char)byte;
    return to;
}
