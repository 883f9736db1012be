/* Arithmetic on sizes. */
#ifndef TFCY_INTEGERS_H
#define TFCY_INTEGERS_H

#include <stddef.h>

static inline ptrdiff_t smaller(ptrdiff_t a, ptrdiff_t b)
{
    return a < b ? a : b;
}

static inline ptrdiff_t larger(ptrdiff_t a, ptrdiff_t b)
{
    return a > b ? a : b;
}

static inline ptrdiff_t divide_up(ptrdiff_t a, ptrdiff_t b)
{
    return (a + b - 1) / b;
}

static inline ptrdiff_t round_up(ptrdiff_t a, ptrdiff_t b)
{
    return divide_up(a, b) * b;
}

#endif
