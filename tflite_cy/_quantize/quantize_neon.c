/* The AArch64 kernel. NEON is part of that architecture, so it needs no flag and no check. */
#include "quantize_kernel.h"

#ifdef TFLQ_HAS_NEON
#include <arm_neon.h>

#define KERNEL tflq_neon
#define KERNEL_NAME "neon"
#define KERNEL_TARGET
#define LANES 8

typedef struct {
    float32x4_t low, high;
} lanes;

typedef struct {
    int32x4_t low, high;
} integer_lanes;

typedef struct {
    uint32x4_t distant; /* Four counts. */
    float32x4_t peak;   /* The maximum of NaN and anything is NaN. */
} lane_tally;

TFLQ_INLINE lane_tally empty_tally(void)
{
    lane_tally tally;
    tally.distant = vdupq_n_u32(0);
    tally.peak = vdupq_n_f32(0.0f);
    return tally;
}

TFLQ_INLINE tflq_tally sum_of_lanes(lane_tally tally)
{
    const float peak = vmaxvq_f32(tally.peak);
    return (tflq_tally){(ptrdiff_t)vaddlvq_u32(tally.distant), peak != peak};
}

/* Memory is always accessed as bytes, because the typed intrinsics may assume alignment. */
TFLQ_INLINE uint8x16_t load_bytes(const char *source)
{
    return vld1q_u8((const uint8_t *)source);
}

TFLQ_INLINE void store_bytes(char *target, uint8x16_t bytes)
{
    vst1q_u8((uint8_t *)target, bytes);
}

TFLQ_INLINE lanes load_lanes(const char *source)
{
    lanes result;
    result.low = vreinterpretq_f32_u8(load_bytes(source));
    result.high = vreinterpretq_f32_u8(load_bytes(source + 16));
    return result;
}

TFLQ_INLINE lanes repeat_in_lanes(const char *source)
{
    lanes result;
    result.low = result.high = vreinterpretq_f32_s32(vdupq_n_s32(read_integer(source, TFCY_INT32)));
    return result;
}

TFLQ_INLINE int16x8_t load_words(const char *source, int type)
{
    switch (type) {
    case TFCY_INT8: return vmovl_s8(vld1_s8((const int8_t *)source));
    case TFCY_UINT8: return vreinterpretq_s16_u16(vmovl_u8(vld1_u8((const uint8_t *)source)));
    default: return vreinterpretq_s16_u8(load_bytes(source));
    }
}

TFLQ_INLINE integer_lanes load_integers(const char *source, int type)
{
    integer_lanes result;
    if (type == TFCY_INT32) {
        result.low = vreinterpretq_s32_u8(load_bytes(source));
        result.high = vreinterpretq_s32_u8(load_bytes(source + 16));
    } else {
        int16x8_t words = load_words(source, type);
        result.low = vmovl_s16(vget_low_s16(words));
        result.high = vmovl_high_s16(words);
    }
    return result;
}

TFLQ_INLINE float32x4_t narrow_to_floats(float64x2_t low, float64x2_t high)
{
    return vcvt_high_f32_f64(vcvt_f32_f64(low), high);
}

TFLQ_INLINE float32x4_t load_four_doubles(const char *source)
{
    return narrow_to_floats(vreinterpretq_f64_u8(load_bytes(source)),
                            vreinterpretq_f64_u8(load_bytes(source + 16)));
}

TFLQ_INLINE lanes load_reals(const char *source, int type)
{
    lanes result;
    if (type == TFCY_FLOAT32) {
        result = load_lanes(source);
    } else if (type == TFCY_FLOAT64) {
        result.low = load_four_doubles(source);
        result.high = load_four_doubles(source + 32);
    } else {
        integer_lanes integers = load_integers(source, type);
        result.low = vcvtq_f32_s32(integers.low);
        result.high = vcvtq_f32_s32(integers.high);
    }
    return result;
}

TFLQ_INLINE void store_saturated(char *target, int type, int32x4_t low, int32x4_t high)
{
    int16x8_t words = vqmovn_high_s32(vqmovn_s32(low), high);
    if (type == TFCY_INT8) {
        vst1_s8((int8_t *)target, vqmovn_s16(words));
    } else if (type == TFCY_UINT8) {
        vst1_u8((uint8_t *)target, vqmovun_s16(words));
    } else if (type == TFCY_INT16) {
        store_bytes(target, vreinterpretq_u8_s16(words));
    } else {
        store_bytes(target, vreinterpretq_u8_s32(low));
        store_bytes(target + 16, vreinterpretq_u8_s32(high));
    }
}

TFLQ_INLINE void tally_four(lane_tally *tally, int type, float32x4_t ratio, int32x4_t zero_point)
{
    const float32x4_t zero = vcvtq_f32_s32(zero_point);
    const float32x4_t top = vsubq_f32(vdupq_n_f32(far_above(type)), zero);
    const float32x4_t bottom = vsubq_f32(vdupq_n_f32(far_below(type)), zero);
    uint32x4_t is_far = vorrq_u32(vcgtq_f32(ratio, top), vcltq_f32(ratio, bottom));
    tally->distant = vsubq_u32(tally->distant, is_far);
    tally->peak = vmaxq_f32(tally->peak, ratio);
}

/* vcvtn rounds ties to even, saturates and turns NaN into 0: all that is needed. */
TFLQ_INLINE int32x4_t quantize_four(int operation, float32x4_t real, int type, float32x4_t scale,
                                    float32x4_t offset, lane_tally *tally)
{
    int32x4_t zero_point = vreinterpretq_s32_f32(offset);
    float32x4_t ratio = vdivq_f32(real, scale);
    if (operation == TFLQ_SCREEN)
        tally_four(tally, type, ratio, zero_point);
    if (type != TFCY_INT32)
        return vqaddq_s32(vcvtnq_s32_f32(ratio), zero_point);

    /* The zero point can bring a ratio from beyond int32 back into it. */
    int64x2_t low = vcvtnq_s64_f64(vcvt_f64_f32(vget_low_f32(ratio)));
    int64x2_t high = vcvtnq_s64_f64(vcvt_high_f64_f32(ratio));
    low = vqaddq_s64(low, vmovl_s32(vget_low_s32(zero_point)));
    high = vqaddq_s64(high, vmovl_high_s32(zero_point));
    return vqmovn_high_s64(vqmovn_s64(low), high);
}

TFLQ_INLINE float32x4_t dequantize_four(int32x4_t stored, int type, float32x4_t scale,
                                        float32x4_t offset)
{
    int32x4_t zero_point = vreinterpretq_s32_f32(offset);
    float32x4_t steps;
    if (type == TFCY_INT32) {
        int64x2_t low = vsubl_s32(vget_low_s32(stored), vget_low_s32(zero_point));
        int64x2_t high = vsubl_high_s32(stored, zero_point);
        steps = narrow_to_floats(vcvtq_f64_s64(low), vcvtq_f64_s64(high));
    } else {
        steps = vcvtq_f32_s32(vqsubq_s32(stored, zero_point));
    }
    return vaddq_f32(vmulq_f32(steps, scale), vdupq_n_f32(0.0f));
}

TFLQ_INLINE float32x4_t normalize_four(float32x4_t real, float32x4_t std, float32x4_t mean)
{
    real = vdivq_f32(vsubq_f32(real, mean), std);
    return vbslq_f32(vceqq_f32(real, real), real,
                     vreinterpretq_f32_u32(vdupq_n_u32(TFLQ_NAN_BITS)));
}

TFLQ_INLINE void convert_lanes(int operation, int type, const char *source, char *target,
                               lanes factor, lanes offset, lane_tally *tally)
{
    lanes real;
    if (quantizes(operation)) {
        real = load_lanes(source);
        int32x4_t low = quantize_four(operation, real.low, type, factor.low, offset.low, tally);
        int32x4_t high = quantize_four(operation, real.high, type, factor.high, offset.high, tally);
        store_saturated(target, type, low, high);
        return;
    }
    if (operation == TFLQ_DEQUANTIZE) {
        integer_lanes stored = load_integers(source, type);
        real.low = dequantize_four(stored.low, type, factor.low, offset.low);
        real.high = dequantize_four(stored.high, type, factor.high, offset.high);
    } else {
        real = load_reals(source, type);
    }
    if (operation == TFLQ_NORMALIZE) {
        real.low = normalize_four(real.low, factor.low, offset.low);
        real.high = normalize_four(real.high, factor.high, offset.high);
    }
    store_bytes(target, vreinterpretq_u8_f32(real.low));
    store_bytes(target + 16, vreinterpretq_u8_f32(real.high));
}

#include "quantize_loops.h"
#endif
