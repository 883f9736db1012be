/* Builds a kernel's table of loops. A kernel's file includes this last, after it has defined:
 *
 *   KERNEL, KERNEL_NAME   the table's symbol and its name
 *   KERNEL_TARGET         the attribute that enables the instruction set, or nothing
 *
 * and, if it has vectors:
 *
 *   LANES, lanes          the number of values in a step, and a type that holds that many floats
 *   lane_tally            a tally in vectors, with empty_tally and sum_of_lanes
 *   load_lanes, repeat_in_lanes, convert_lanes
 *   HAS_BYTE_SHORTCUT     optionally, with quantize_leading_bytes, which returns how many it did
 */

#ifdef LANES
KERNEL_TARGET TFLQ_INLINE void convert_at(int operation, int type, const char *source,
                                          char *target, ptrdiff_t i, lanes factor, lanes offset,
                                          lane_tally *tally)
{
    convert_lanes(operation, type, source + i * source_item_size(operation, type),
                  target + i * target_item_size(operation, type), factor, offset, tally);
}

KERNEL_TARGET TFLQ_INLINE tflq_tally convert_run(int operation, int type, const char *source,
                                                 char *target, ptrdiff_t count,
                                                 const char *factors, const char *offsets,
                                                 bool varying)
{
    /* The last step ends where the data ends, and may redo values. That needs no tail loop. */
    const ptrdiff_t last = count - LANES;
    if (last < 0)
        return convert_one_by_one(operation, type, source, target, count, factors, offsets,
                                  varying);
    lane_tally tally = empty_tally();
    if (varying) {
        for (ptrdiff_t i = 0; i < last; i += LANES)
            convert_at(operation, type, source, target, i,
                       load_lanes(factors + i * TFLQ_PARAMETER_SIZE),
                       load_lanes(offsets + i * TFLQ_PARAMETER_SIZE), &tally);
        convert_at(operation, type, source, target, last,
                   load_lanes(factors + last * TFLQ_PARAMETER_SIZE),
                   load_lanes(offsets + last * TFLQ_PARAMETER_SIZE), &tally);
    } else {
        const lanes factor = repeat_in_lanes(factors), offset = repeat_in_lanes(offsets);
        ptrdiff_t i = 0;
#ifdef HAS_BYTE_SHORTCUT
        if (quantizes(operation) && item_size(type) == 1)
            i = quantize_leading_bytes(operation, type, source, target, count, factor, offset,
                                       &tally);
#endif
        /* With no division to wait for, the loop's own instructions are worth saving. */
        for (; operation == TFLQ_DEQUANTIZE && i + 4 * LANES <= count; i += 4 * LANES) {
            convert_at(operation, type, source, target, i, factor, offset, &tally);
            convert_at(operation, type, source, target, i + LANES, factor, offset, &tally);
            convert_at(operation, type, source, target, i + 2 * LANES, factor, offset, &tally);
            convert_at(operation, type, source, target, i + 3 * LANES, factor, offset, &tally);
        }
        for (; i < last; i += LANES)
            convert_at(operation, type, source, target, i, factor, offset, &tally);
        if (i < count)
            convert_at(operation, type, source, target, last, factor, offset, &tally);
    }
    return operation == TFLQ_SCREEN ? sum_of_lanes(tally) : (tflq_tally){0, 0};
}
#else
#define convert_run convert_one_by_one
#endif

#define FOR_EACH_LOOP(X)                                                                    \
    X(CAST, FLOAT32) X(CAST, FLOAT64) X(CAST, UINT8)                                        \
    X(NORMALIZE, FLOAT32) X(NORMALIZE, FLOAT64) X(NORMALIZE, UINT8)                         \
    X(QUANTIZE, INT8) X(QUANTIZE, UINT8) X(QUANTIZE, INT16) X(QUANTIZE, INT32)              \
    X(SCREEN, INT8) X(SCREEN, UINT8) X(SCREEN, INT16) X(SCREEN, INT32)                      \
    X(DEQUANTIZE, INT8) X(DEQUANTIZE, UINT8) X(DEQUANTIZE, INT16) X(DEQUANTIZE, INT32)

#define DEFINE_LOOP(operation, type)                                                        \
    KERNEL_TARGET static tflq_tally loop_##operation##_##type(                              \
        const char *source, char *target, ptrdiff_t count, const char *factors,             \
        const char *offsets, bool varying)                                                  \
    {                                                                                       \
        return convert_run(TFLQ_##operation, TFCY_##type, source, target, count, factors,   \
                           offsets, varying);                                               \
    }

#define TABLE_ENTRY(operation, type) [TFLQ_##operation][TFCY_##type] = loop_##operation##_##type,

FOR_EACH_LOOP(DEFINE_LOOP)

const tflq_kernel KERNEL = {KERNEL_NAME, {FOR_EACH_LOOP(TABLE_ENTRY)}};
