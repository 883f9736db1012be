/* What the default runtime needs of a CPU. On Linux it checks that itself while it loads, and kills
   the process. Its messages name the features: `strings liblitert-lm.so | grep "compiled with"`. */
#ifndef TFCY_CPU_H
#define TFCY_CPU_H

typedef struct {
    const char *name;
    unsigned long bits; /* All must be set in `tfcy_cpu_bits()`. */
} tfcy_cpu_feature;

#if defined(__x86_64__) && !defined(_WIN32)

#include <cpuid.h>
static const tfcy_cpu_feature tfcy_cpu_needs[] = {
    {"SSE3", bit_SSE3},     {"SSSE3", bit_SSSE3},   {"SSE4.1", bit_SSE4_1},
    {"SSE4.2", bit_SSE4_2}, {"POPCNT", bit_POPCNT}, {"CMPXCHG16B", bit_CMPXCHG16B},
    {"AES", bit_AES},       {"PCLMUL", bit_PCLMUL}, {"AVX", bit_AVX},
    {0, 0}};

static inline unsigned long tfcy_cpu_bits(void) {
    unsigned eax, ebx, ecx, edx;
    __cpuid(1, eax, ebx, ecx, edx);
    /* AVX needs the operating system's support too. */
    return __builtin_cpu_supports("avx") ? ecx : ecx & ~(unsigned)bit_AVX;
}

#elif defined(_M_X64) || defined(__x86_64__)

#include <windows.h>
static const tfcy_cpu_feature tfcy_cpu_needs[] = {{"AVX", 1}, {0, 0}};

static inline unsigned long tfcy_cpu_bits(void) {
    return IsProcessorFeaturePresent(39 /* PF_AVX_INSTRUCTIONS_AVAILABLE */) != 0;
}

#elif defined(__aarch64__) && defined(__linux__)

#include <sys/auxv.h>
/* The kernel's HWCAP bits, some of which old headers lack. */
static const tfcy_cpu_feature tfcy_cpu_needs[] = {
    {"AES", 1 << 3 | 1 << 4},   {"SHA2", 1 << 6}, {"CRC", 1 << 7},   {"LSE", 1 << 8},
    {"FP16", 1 << 9 | 1 << 10}, {"RDM", 1 << 12}, {"RCPC", 1 << 15}, {"DOTPROD", 1 << 20},
    {0, 0}};

static inline unsigned long tfcy_cpu_bits(void) { return getauxval(AT_HWCAP); }

#else

static const tfcy_cpu_feature tfcy_cpu_needs[] = {{0, 0}};

static inline unsigned long tfcy_cpu_bits(void) { return 0; }

#endif
#endif
