/* Compares one micro-kernel with its twin: `check ROW KERNEL`. It prints the number of cases.
 *
 * Every case runs twice: with each operand at the start of its own pages, and at their end. The
 * pages on both sides are unreadable. The twin writes to a copy of the target, gaps included. */
#define _DEFAULT_SOURCE
#include "engine_harness.h"

#include <float.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SLOTS = 20, SLOT_BYTES = 4 << 20, GUARD_BYTES = 64 << 10 };

const tfe_kernels *kernels;
const tfe_common_kernels *common;
static uint8_t *slots[SLOTS];
static int used;
static bool is_at_end;
static long cases;
static char label[300];
static uint64_t state;

void begin_case(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    vsnprintf(label, sizeof label, format, values);
    va_end(values);
    used = 0, cases++;
}

int64_t between(int64_t low, int64_t high)
{
    state = state * 6364136223846793005u + 1442695040888963407u;
    return low + (int64_t)((state >> 32) * (uint64_t)(high - low + 1) >> 32);
}

int32_t draw(ptrdiff_t style, int64_t low, int64_t high)
{
    if (style == ANY)
        return (int32_t)between(low, high);
    return (int32_t)(style == MOST || (style == ENDS && between(0, 1)) ? high : low);
}

static void report_fault(int number)
{
    (void)number;
    const char text[] = ": it touched memory that is not its own\n";
    _exit(write(2, label, strlen(label)) < 0 || write(2, text, sizeof text - 1) < 0 ? 2 : 1);
}

void fail(const char *what, ptrdiff_t at, double got, double wanted)
{
    fprintf(stderr, "%s: %s %td is %.9g, not %.9g\n", label, what, at, got, wanted);
    exit(1);
}

void *guarded(ptrdiff_t size)
{
    if (used == SLOTS || size > SLOT_BYTES)
        abort();
    return slots[used++] + (is_at_end ? SLOT_BYTES - size : 0);
}

uint8_t *bytes(ptrdiff_t count, ptrdiff_t style)
{
    uint8_t *items = guarded(count);
    EACH (at, count)
        items[at] = (uint8_t)draw(style, 0, 255);
    return items;
}

float any_float(float largest, bool may_be_odd)
{
    if (may_be_odd && !between(0, 7))
        return ONE_OF(float, NAN, -NAN, INFINITY, -INFINITY, FLT_MAX, -FLT_MAX, 0, -0.0f, FLT_MIN);
    return (float)between(-1000000, 1000000) * 1e-6f * largest;
}

float *floats(ptrdiff_t count, float largest, bool may_be_odd)
{
    float *items = guarded(4 * count);
    EACH (at, count)
        items[at] = any_float(largest, may_be_odd);
    return items;
}

void *copy_of(const void *source, ptrdiff_t size)
{
    return memcpy(guarded(size), source, (size_t)size);
}

void compare(const void *ours, const void *twins, ptrdiff_t size)
{
    const uint8_t *got = ours, *wanted = twins;
    EACH (at, size) {
        if (got[at] != wanted[at])
            fail("byte", at, got[at], wanted[at]);
    }
}

void compare_floats(const float *got, const float *wanted, ptrdiff_t count, double relative,
                    double absolute)
{
    EACH (at, count) {
        const double error = fabs((double)got[at] - wanted[at]);
        const bool is_close =
            isfinite(wanted[at]) && error <= relative * fabs(wanted[at]) + absolute;
        if (!is_close && got[at] != wanted[at] && !(isnan(got[at]) && isnan(wanted[at])))
            fail("float", at, got[at], wanted[at]);
    }
}

void compare_bits(const float *got, const float *wanted, ptrdiff_t count)
{
    EACH (at, count)
        if (memcmp(got + at, wanted + at, 4) && !(isnan(got[at]) && isnan(wanted[at])))
            fail("float", at, got[at], wanted[at]);
}

int32_t *offsets_to(ptrdiff_t count, ptrdiff_t last, ptrdiff_t unit)
{
    int32_t *offsets = guarded(4 * count);
    EACH (at, count)
        offsets[at] = (int32_t)(unit * between(0, last / unit));
    offsets[count - 1] = (int32_t)last, offsets[0] = 0;
    return offsets;
}

/* With no arguments, it lists the rows, each with the address of its float kernels. */
int main(int count, char **arguments)
{
    for (const tfe_kernels *const *row = tfe_kernel_table; *row; row++)
        if (count < 3)
            printf("%s %p\n", (*row)->name, (const void *)(*row)->floats);
        else if (!strcmp((*row)->name, arguments[1]))
            kernels = *row, common = kernels->common;
    if (!kernels)
        return count >= 3;
    EACH (at, SLOTS) {
        uint8_t *pages =
            mmap(NULL, SLOT_BYTES + 2 * GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (pages == MAP_FAILED
            || mprotect(pages + GUARD_BYTES, SLOT_BYTES, PROT_READ | PROT_WRITE))
            abort();
        slots[at] = pages + GUARD_BYTES;
    }
    signal(SIGSEGV, report_fault);
    EACH (pass, 2) {
        is_at_end = pass, state = 1;
        check_8_bit_kernel(arguments[2]);
        check_float_kernel(arguments[2]);
    }
    printf("%ld\n", cases);
    return 0;
}
