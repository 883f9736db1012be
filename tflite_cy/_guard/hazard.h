/* A hazard is what a kernel trusts and no rule on shapes can express: an index, a divisor,
 * a scale or a size. It is there even in a graph whose shapes never change. */
#ifndef TFLG_HAZARD_H
#define TFLG_HAZARD_H

#include "site.h"

/* After a stand-in declines, the kernel is called as usual. */
enum { TFLG_DECLINED = -1 };

/* Gives the reason for a refusal, or NULL. Until the node runs, only constants can be read. */
typedef const char *tflg_value_check(const tflg_site *, bool is_running);
typedef bool tflg_test(const tflg_site *);
/* Takes the place of one of the kernel's steps, and gives its status or TFLG_DECLINED. */
typedef int tflg_stand_in(tflg_site *);

typedef struct tflg_hazard {
    const char *op;
    int operands; /* With fewer, the kernel refuses the node by itself. */
    /* Bit n is set if the values of operand n matter. */
    unsigned reads;
    tflg_value_check *check;
    /* Whether a node is in any danger, judged by what the model declares. Without this function it
     * is, unless all that it `reads` is constant and passes `check`. */
    tflg_test *threatens;
    tflg_stand_in *prepare, *invoke;
    tflg_test *crashes_xnnpack;
    /* It lies in the scales, which XNNPACK judges by itself for the nodes that it runs. */
    bool is_in_scales;
    /* A runtime with the capability `checks_operands` does not have it. */
    bool is_only_in_old;
} tflg_hazard;

static inline bool tflg_is_op(const tflg_site *site, const char *op)
{
    return !strcmp(site->hazard->op, op);
}

/* Whether the model leaves open a value that the hazard `reads`, or the shape of an operand. */
tflg_test tflg_is_undecided;

/* indices.c */
tflg_value_check tflg_check_strided_slice, tflg_check_slice, tflg_check_transpose,
    tflg_check_mirror_pad, tflg_check_reverse_sequence, tflg_check_axes, tflg_check_sparse_to_dense,
    tflg_check_scatter, tflg_check_start_indices, tflg_check_matrix_diag,
    tflg_check_matrix_set_diag;

/* sizes.c */
tflg_value_check tflg_check_broadcast_args, tflg_check_shape, tflg_check_count,
    tflg_check_image_size, tflg_check_transpose_conv, tflg_check_blocks, tflg_check_dilate,
    tflg_check_reduce_window, tflg_check_range, tflg_check_tile, tflg_check_pad, tflg_check_rows;
tflg_test tflg_broadcast_to_threatens;
tflg_stand_in tflg_size_selection, tflg_clear_results;

/* division.c */
tflg_value_check tflg_check_division;
tflg_test tflg_division_threatens, tflg_modulo_threatens;
tflg_stand_in tflg_floor_modulo;

/* scales.c */
tflg_value_check tflg_check_sum_scales, tflg_check_compared_scales, tflg_check_has_scale;
const char *tflg_check_padding_value(const tflg_site *);
tflg_test tflg_sum_threatens, tflg_comparison_threatens;
tflg_stand_in tflg_prepare_sum, tflg_compare;

/* xnnpack.c */
tflg_test tflg_has_invalid_quantization, tflg_has_invalid_product, tflg_has_invalid_padding;

/* resize.c */
tflg_test tflg_resize_threatens, tflg_nearest_threatens;
tflg_stand_in tflg_resize_bilinear, tflg_resize_nearest;

#endif
