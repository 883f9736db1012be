/* The reference: plain C, whose vectors have one lane. */
#include "loops.h"

#define NAME portable
#define LOOPS tflk_portable
#define TARGET
#define LANES 1
#define REGISTERS 16
#define FMA(a, b, c) ((a) * (b) + (c))
#define TIMES(a, b) (((a) * (b) + 16384) >> 15)

static ptrdiff_t look_up_vectors(const uint8_t *table, const uint8_t *input, uint8_t *output,
                                 ptrdiff_t count)
{
    (void)table, (void)input, (void)output, (void)count;
    return 0;
}

#include "loops/all.h"
