/* The 64-bit Arm loops. */
#include "resample_loops.h"

#ifdef TFLF_HAS_NEON
#include "neon.h"

static inline int16x8_t widened(uint8x8_t levels)
{
    return vreinterpretq_s16_u16(vshll_n_u8(levels, TFLF_LEVEL_SHIFT));
}

static inline uint8x16_t two_windows(const uint8_t *row, const ptrdiff_t *offsets)
{
    return vcombine_u8(vld1_u8(row + offsets[0]), vld1_u8(row + offsets[1]));
}

/* Mixes the two pixels of each of two windows. */
static inline int16x8_t mix_windows(uint8x16_t two, uint8x16_t to_sides, int16x8_t weights)
{
    uint8x16_t sides = vqtbl1q_u8(two, to_sides);
    return mix(widened(vget_low_u8(sides)), widened(vget_high_u8(sides)), weights);
}

ptrdiff_t tflf_mix_columns(const uint8_t *row, const uint8_t *ahead, const ptrdiff_t *offsets,
                           const int16_t *weights, const tflf_window *window, int16_t *mixed,
                           ptrdiff_t count)
{
    (void)ahead; /* A prefetch has not been timed on Arm. */
    const uint8x16_t to_sides = vcombine_u8(vld1_u8(window->left), vld1_u8(window->right));
    ptrdiff_t i = 0;
    for (; i + 2 <= count; i += 2) {
        uint8x16_t two = two_windows(row, offsets + i);
        vst1q_s16(mixed + TFLF_SLOTS * i,
                  mix_windows(two, to_sides, vld1q_s16(weights + TFLF_SLOTS * i)));
    }
    return i;
}

ptrdiff_t tflf_mix_rows(const int16_t *upper, const int16_t *lower, int16_t weight, uint8_t *levels,
                        ptrdiff_t count)
{
    const int16x8_t weights = vdupq_n_s16(weight);
    ptrdiff_t i = 0;
    for (; i + 8 <= count; i += 8) {
        int16x8_t mixed = mix(vld1q_s16(upper + i), vld1q_s16(lower + i), weights);
        vst1_u8(levels + i, vqrshrun_n_s16(mixed, TFLF_LEVEL_SHIFT));
    }
    return i;
}

/* Repeats each of two weights in its pixel's slots. */
static inline int16x8_t in_slots(const int16_t *weights)
{
    return vcombine_s16(vld1_dup_s16(weights), vld1_dup_s16(weights + 1));
}

ptrdiff_t tflf_mix_squares(const uint8_t *upper, ptrdiff_t row_stride, const ptrdiff_t *offsets,
                           const tflf_window *window, const int16_t *across, const int16_t *down,
                           uint8_t *levels, ptrdiff_t count)
{
    if (count < 2)
        return 0;
    const uint8x16_t to_sides = vcombine_u8(vld1_u8(window->left), vld1_u8(window->right));
    for (ptrdiff_t next = 0; next < count; next += 2) {
        const ptrdiff_t i = vector_start(next, 2, count);
        const int16x8_t weights = in_slots(across + i);
        int16x8_t top = mix_windows(two_windows(upper, offsets + i), to_sides, weights);
        int16x8_t foot =
            mix_windows(two_windows(upper + row_stride, offsets + i), to_sides, weights);
        int16x8_t mixed = mix(top, foot, in_slots(down + i));
        vst1_u8(levels + TFLF_SLOTS * i, vqrshrun_n_s16(mixed, TFLF_LEVEL_SHIFT));
    }
    return count;
}

ptrdiff_t tflf_add_row(const uint8_t *bytes, uint32_t weight, uint32_t *sums, ptrdiff_t count)
{
    ptrdiff_t i = 0;
    for (; i + 8 <= count; i += 8) {
        uint16x8_t wide = vmovl_u8(vld1_u8(bytes + i));
        uint32x4_t low = vmovl_u16(vget_low_u16(wide)), high = vmovl_u16(vget_high_u16(wide));
        vst1q_u32(sums + i, vmlaq_n_u32(vld1q_u32(sums + i), low, weight));
        vst1q_u32(sums + i + 4, vmlaq_n_u32(vld1q_u32(sums + i + 4), high, weight));
    }
    return i;
}

ptrdiff_t tflf_pack(const uint8_t *levels, uint8_t flip, uint8_t *packed, ptrdiff_t count)
{
    const uint8x16_t flips = vdupq_n_u8(flip);
    ptrdiff_t i = 0;
    for (; i + 16 <= count; i += 16) {
        uint8x16x4_t slots = vld4q_u8(levels + TFLF_SLOTS * i);
        uint8x16x3_t colours;
        for (int colour = 0; colour < 3; colour++)
            colours.val[colour] = veorq_u8(slots.val[colour], flips);
        vst3q_u8(packed + 3 * i, colours);
    }
    return i;
}

#endif
