/* Every 64-bit Arm CPU has NEON. */
#include "loops.h"

#ifdef TFLK_NEON
#include <arm_neon.h>

#define NAME neon
#define LOOPS tflk_neon
#define TARGET
#define LANES 4
#define REGISTERS 32
#define FMA(a, b, c) vfmaq_f32(c, a, b)
#define TIMES vqrdmulhq_s16

static ptrdiff_t look_up_vectors(const uint8_t *table, const uint8_t *input, uint8_t *output,
                                 ptrdiff_t count)
{
    uint8x16x4_t first = vld1q_u8_x4(table), second = vld1q_u8_x4(table + 64);
    uint8x16x4_t third = vld1q_u8_x4(table + 128), fourth = vld1q_u8_x4(table + 192);
    ptrdiff_t at = 0;
    for (; at + 16 <= count; at += 16) {
        uint8x16_t index = vld1q_u8(input + at), result = vqtbl4q_u8(first, index);
        result = vqtbx4q_u8(result, second, veorq_u8(index, vdupq_n_u8(64)));
        result = vqtbx4q_u8(result, third, veorq_u8(index, vdupq_n_u8(128)));
        result = vqtbx4q_u8(result, fourth, veorq_u8(index, vdupq_n_u8(192)));
        vst1q_u8(output + at, result);
    }
    return at;
}

#include "loops/all.h"
#endif
