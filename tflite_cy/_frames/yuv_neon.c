/* The 64-bit Arm loops for YUV. */
#include "yuv_loops.h"

#ifdef TFLF_HAS_NEON
#include "neon.h"

enum { PIXELS = 8 };

ptrdiff_t tflf_pick_samples(const uint8_t *row, const uint8_t *ahead, const tflf_pick *picks,
                            int loads, uint8_t *samples, ptrdiff_t count)
{
    (void)ahead;
    for (ptrdiff_t pair = 0; pair < count; pair++, samples += 2 * TFLF_BLOCK) {
        uint8x16_t first = vdupq_n_u8(0), second = first;
        for (int load = 0; load < loads; load++, picks++) {
            first = vqtbx1q_u8(first, vld1q_u8(row + picks->offsets[0]), vld1q_u8(picks->bytes[0]));
            second =
                vqtbx1q_u8(second, vld1q_u8(row + picks->offsets[1]), vld1q_u8(picks->bytes[1]));
        }
        vst1q_u8(samples, first);
        vst1q_u8(samples + TFLF_BLOCK, second);
    }
    return count;
}

typedef struct {
    int16x8_t red, green, blue;
} colours;

static inline int16x8_t from_grey(uint8x8_t chroma)
{
    return vreinterpretq_s16_u16(vshll_n_u8(veor_u8(chroma, vdup_n_u8(128)), TFLF_CHROMA_SHIFT));
}

/* A sum that saturates is too bright anyway. */
static inline int16x8_t clamped_sum(int16x8_t luma, int16x8_t chroma)
{
    const int16x8_t sum = vmaxq_s16(vqaddq_s16(luma, chroma), vdupq_n_s16(0));
    return vminq_s16(sum, vdupq_n_s16(TFLF_BRIGHTEST));
}

static ALWAYS_INLINE colours converted(uint8x8_t y, uint8x8_t u, uint8x8_t v, const tflf_matrix *by)
{
    const uint16x8_t from_black = vshll_n_u8(vqsub_u8(y, vdup_n_u8(by->black)), TFLF_LUMA_SHIFT);
    const int16x8_t luma = vqrdmulhq_n_s16(vreinterpretq_s16_u16(from_black), by->luma);
    const int16x8_t us = from_grey(u), vs = from_grey(v);
    const int16x8_t green =
        vaddq_s16(vqrdmulhq_n_s16(us, by->green_u), vqrdmulhq_n_s16(vs, by->green_v));
    return (colours){.red = clamped_sum(luma, vqrdmulhq_n_s16(vs, by->red_v)),
                     .green = clamped_sum(luma, green),
                     .blue = clamped_sum(luma, vqrdmulhq_n_s16(us, by->blue_u))};
}

static inline void store_levels(colours pixels, uint8_t *slots)
{
    uint8x8x4_t levels;
    levels.val[0] = vqrshrun_n_s16(pixels.red, TFLF_COLOUR_SHIFT);
    levels.val[1] = vqrshrun_n_s16(pixels.green, TFLF_COLOUR_SHIFT);
    levels.val[2] = vqrshrun_n_s16(pixels.blue, TFLF_COLOUR_SHIFT);
    levels.val[3] = vdup_n_u8(0);
    vst4_u8(slots, levels);
}

ptrdiff_t tflf_yuv_to_slots(const tflf_samples *samples, const tflf_matrix *matrix, uint8_t *slots,
                            ptrdiff_t count)
{
    if (count < PIXELS)
        return 0;
    const tflf_samples row = *samples;
    const tflf_matrix by = *matrix;
    for (ptrdiff_t next = 0; next < count; next += PIXELS) {
        const ptrdiff_t i = vector_start(next, PIXELS, count);
        store_levels(converted(vld1_u8(row.y + i), vld1_u8(row.u + i), vld1_u8(row.v + i), &by),
                     slots + TFLF_SLOTS * i);
    }
    return count;
}

static inline colours mix_colours(colours first, colours second, int16x8_t weights)
{
    return (colours){.red = mix(first.red, second.red, weights),
                     .green = mix(first.green, second.green, weights),
                     .blue = mix(first.blue, second.blue, weights)};
}

static ALWAYS_INLINE colours mix_pairs(tflf_samples row, ptrdiff_t i, const tflf_matrix *by,
                                       int16x8_t weights)
{
    const uint8x8x2_t y = vld2_u8(row.y + 2 * i), u = vld2_u8(row.u + 2 * i);
    const uint8x8x2_t v = vld2_u8(row.v + 2 * i);
    return mix_colours(converted(y.val[0], u.val[0], v.val[0], by),
                       converted(y.val[1], u.val[1], v.val[1], by), weights);
}

ptrdiff_t tflf_mix_yuv_squares(const tflf_samples rows[2], const tflf_matrix *matrix,
                               const int16_t *across, const int16_t *down, ptrdiff_t down_step,
                               uint8_t *levels, ptrdiff_t count)
{
    if (count < PIXELS)
        return 0;
    const tflf_samples upper = rows[0], lower = rows[1];
    const tflf_matrix by = *matrix;
    for (ptrdiff_t next = 0; next < count; next += PIXELS) {
        const ptrdiff_t i = vector_start(next, PIXELS, count);
        const int16x8_t weights = vld1q_s16(across + i);
        const colours top = mix_pairs(upper, i, &by, weights);
        const colours foot = mix_pairs(lower, i, &by, weights);
        const int16x8_t lower_weights = down_step ? vld1q_s16(down + i) : vld1q_dup_s16(down);
        store_levels(mix_colours(top, foot, lower_weights), levels + TFLF_SLOTS * i);
    }
    return count;
}

#endif
