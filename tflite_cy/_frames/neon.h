/* What the 64-bit Arm loops share. */
#ifndef TFLITE_CY_FRAMES_NEON_H
#define TFLITE_CY_FRAMES_NEON_H

#include <arm_neon.h>

static inline int16x8_t mix(int16x8_t first, int16x8_t second, int16x8_t weight)
{
    return vaddq_s16(first, vqrdmulhq_s16(vsubq_s16(second, first), weight));
}

#endif
