/* Turns flush-to-zero on or off for this thread, as a program that wants it would. */
#include <stdint.h>

#ifdef __SSE__
#include <xmmintrin.h>
#endif

void set_flushing(int is_on)
{
#if defined(__SSE__)
    const unsigned bits = 0x8040;
    _mm_setcsr(is_on ? _mm_getcsr() | bits : _mm_getcsr() & ~bits);
#elif defined(__aarch64__)
    const uint64_t bit = 1 << 24;
    uint64_t fpcr;
    __asm__ volatile("mrs %0, fpcr" : "=r"(fpcr));
    __asm__ volatile("msr fpcr, %0" : : "r"(is_on ? fpcr | bit : fpcr & ~bit));
#else
    const unsigned bit = 1 << 24, fpscr = __builtin_arm_get_fpscr();
    __builtin_arm_set_fpscr(is_on ? fpscr | bit : fpscr & ~bit);
#endif
}
