/* This thread's floating-point mode: its rounding, and whether it flushes denormals to zero.
   Each call is one instruction, where fegetenv and fesetenv take far longer on x86. */
#ifndef TFCY_FLOAT_MODE_H
#define TFCY_FLOAT_MODE_H

#include <stdint.h>

typedef uint64_t tfcy_float_mode;

#if defined(__SSE__) || defined(_M_X64) || defined(_M_IX86)

#include <xmmintrin.h>
#define TFCY_FLUSH_DENORMALS 0x8040
static inline tfcy_float_mode tfcy_get_float_mode(void)
{
    return _mm_getcsr();
}
static inline void tfcy_set_float_mode(tfcy_float_mode mode)
{
    _mm_setcsr((unsigned)mode);
}

#elif defined(__aarch64__)

#define TFCY_FLUSH_DENORMALS 0x1000000
static inline tfcy_float_mode tfcy_get_float_mode(void)
{
    uint64_t fpcr;
    __asm__ volatile("mrs %0, fpcr" : "=r"(fpcr));
    return fpcr;
}
static inline void tfcy_set_float_mode(tfcy_float_mode mode)
{
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}

#elif defined(_M_ARM64)

#include <intrin.h>
#define TFCY_FPCR ARM64_SYSREG(3, 3, 4, 4, 0)
static inline tfcy_float_mode tfcy_get_float_mode(void)
{
    return _ReadStatusReg(TFCY_FPCR);
}
static inline void tfcy_set_float_mode(tfcy_float_mode mode)
{
    _WriteStatusReg(TFCY_FPCR, mode);
}

#elif defined(__arm__) && defined(__ARM_FP)

static inline tfcy_float_mode tfcy_get_float_mode(void)
{
    return __builtin_arm_get_fpscr();
}
static inline void tfcy_set_float_mode(tfcy_float_mode mode)
{
    __builtin_arm_set_fpscr((unsigned)mode);
}

#else

/* The runtime changes the mode only on the CPUs above. */
static inline tfcy_float_mode tfcy_get_float_mode(void)
{
    return 0;
}
static inline void tfcy_set_float_mode(tfcy_float_mode mode)
{
    (void)mode;
}

#endif

/* The bits that make denormals count as zero, where the engine has a use for them. */
#ifndef TFCY_FLUSH_DENORMALS
#define TFCY_FLUSH_DENORMALS 0
#endif
#endif
