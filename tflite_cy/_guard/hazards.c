/* Which ops have a hazard. `tests/safety/test_shape_sweep.py` is the evidence. */
#include "hazard.h"

enum { FIRST = 1, SECOND = 2, THIRD = 4, FOURTH = 8, FIFTH = 16 };

#define SUM(name)                                                                                  \
    {                                                                                              \
        name, 2, .check = tflg_check_sum_scales, .threatens = tflg_sum_threatens,                  \
                 .prepare = tflg_prepare_sum, .is_in_scales = true                                 \
    }
#define COMPARISON(name)                                                                           \
    {                                                                                              \
        name, 2, .check = tflg_check_compared_scales, .threatens = tflg_comparison_threatens,      \
                 .invoke = tflg_compare, .is_in_scales = true                                      \
    }

static bool always(const tflg_site *site)
{
    (void)site;
    return true;
}

static const tflg_hazard hazards[] = {
    /* Quantization */
    SUM("ADD"),
    SUM("SUB"),
    SUM("SQUARED_DIFFERENCE"),
    COMPARISON("EQUAL"),
    COMPARISON("NOT_EQUAL"),
    COMPARISON("LESS"),
    COMPARISON("LESS_EQUAL"),
    COMPARISON("GREATER"),
    COMPARISON("GREATER_EQUAL"),
    {"LOG", 1, .check = tflg_check_has_scale, .is_in_scales = true},
    {"SQRT", 1, .check = tflg_check_has_scale, .is_in_scales = true},
    {"RSQRT", 1, .check = tflg_check_has_scale, .is_in_scales = true},
    {"QUANTIZE", 1, .crashes_xnnpack = tflg_has_invalid_quantization},
    {"BATCH_MATMUL", 2, .crashes_xnnpack = tflg_has_invalid_product},

    /* Divisors */
    {"DIV", 2, .check = tflg_check_division, .threatens = tflg_division_threatens},
    {"FLOOR_MOD", 2, .threatens = tflg_modulo_threatens, .invoke = tflg_floor_modulo},

    /* Indices */
    {"STRIDED_SLICE", 4, .reads = SECOND | THIRD | FOURTH, .check = tflg_check_strided_slice},
    {"TRANSPOSE", 2, .reads = SECOND, .check = tflg_check_transpose},
    {"MIRROR_PAD", 2, .reads = SECOND, .check = tflg_check_mirror_pad},
    {"REVERSE_SEQUENCE", 2, .reads = SECOND, .check = tflg_check_reverse_sequence},
    {"MATRIX_DIAG", 1, .check = tflg_check_matrix_diag},
    {"MATRIX_SET_DIAG", 2, .check = tflg_check_matrix_set_diag},
    {"MEAN", 2, .reads = SECOND, .check = tflg_check_axes, .is_only_in_old = true},
    {"SLICE", 3, .reads = SECOND | THIRD, .check = tflg_check_slice, .is_only_in_old = true},
    {"SPARSE_TO_DENSE", 4, .reads = FIRST | SECOND, .check = tflg_check_sparse_to_dense,
     .is_only_in_old = true},
    {"SCATTER_ND", 3, .reads = FIRST | THIRD, .check = tflg_check_scatter, .is_only_in_old = true},
    {"STABLEHLO_GATHER", 2, .reads = SECOND, .check = tflg_check_start_indices,
     .is_only_in_old = true},
    {"STABLEHLO_SCATTER", 3, .reads = SECOND, .check = tflg_check_start_indices,
     .is_only_in_old = true},

    /* Sizes */
    {"RESIZE_BILINEAR", 2, .reads = SECOND, .check = tflg_check_image_size,
     .threatens = tflg_resize_threatens, .invoke = tflg_resize_bilinear},
    {"RESIZE_NEAREST_NEIGHBOR", 2, .reads = SECOND, .check = tflg_check_image_size,
     .threatens = tflg_nearest_threatens, .invoke = tflg_resize_nearest},
    {"BATCH_TO_SPACE_ND", 3, .reads = SECOND | THIRD, .check = tflg_check_blocks},
    {"SPACE_TO_BATCH_ND", 3, .reads = SECOND | THIRD, .check = tflg_check_blocks},
    {"RANGE", 3, .reads = FIRST | SECOND | THIRD, .check = tflg_check_range},
    {"DILATE", 3, .reads = SECOND, .check = tflg_check_dilate},
    {"REDUCE_WINDOW", 5, .reads = THIRD | FOURTH | FIFTH, .check = tflg_check_reduce_window},
    {"BROADCAST_ARGS", 2, .reads = FIRST | SECOND, .check = tflg_check_broadcast_args},
    {"FILL", 1, .reads = FIRST, .check = tflg_check_shape},
    {"RANDOM_UNIFORM", 1, .reads = FIRST, .check = tflg_check_shape},
    {"RANDOM_STANDARD_NORMAL", 1, .reads = FIRST, .check = tflg_check_shape},
    {"TRANSPOSE_CONV", 3, .reads = FIRST, .check = tflg_check_transpose_conv},
    {"PAD", 2, .reads = SECOND, .check = tflg_check_pad,
     .crashes_xnnpack = tflg_has_invalid_padding},
    {"PADV2", 2, .reads = SECOND, .check = tflg_check_pad},
    {"FULLY_CONNECTED", 2, .check = tflg_check_rows},
    {"TFLite_Detection_PostProcess", 3, .threatens = always, .invoke = tflg_clear_results},
    {"TILE", 2, .reads = SECOND, .check = tflg_check_tile},
    {"BROADCAST_TO", 2, .reads = SECOND, .check = tflg_check_shape,
     .threatens = tflg_broadcast_to_threatens},
    {"NON_MAX_SUPPRESSION_V4", 3, .reads = THIRD, .invoke = tflg_size_selection,
     .is_only_in_old = true},
    {"NON_MAX_SUPPRESSION_V5", 3, .reads = THIRD, .invoke = tflg_size_selection,
     .is_only_in_old = true},
    {"TOPK_V2", 2, .reads = SECOND, .check = tflg_check_count, .is_only_in_old = true},
};

const tflg_hazard *tflg_hazard_of(const char *op, const tflk_node *node, const tflg_host *host)
{
    const tflg_hazard *hazard = hazards, *end = hazards + sizeof hazards / sizeof *hazards;
    while (hazard < end && (*op != *hazard->op || strcmp(op, hazard->op)))
        hazard++;
    if (hazard == end || (hazard->is_only_in_old && host->checks_operands)
        || node->inputs->size < hazard->operands || node->outputs->size < 1
        || node->outputs->at[0] < 0)
        return NULL;
    for (int at = 0; at < hazard->operands; at++)
        if (node->inputs->at[at] < 0)
            return NULL;
    return hazard;
}

bool tflg_is_undecided(const tflg_site *site)
{
    const tflg_hazard *hazard = site->hazard;
    for (int at = 0; hazard->reads && at < hazard->operands; at++) {
        const tflk_tensor *operand = tflg_operand(site, at);
        /* Old converters leave the shapes of inner tensors out. */
        if (operand->memory != TFLK_CONSTANT && (hazard->reads >> at & 1 || !operand->dims->size))
            return true;
    }
    return false;
}

bool tflg_is_threatened(const tflg_site *site)
{
    const tflg_hazard *hazard = site->hazard;
    if (hazard->threatens)
        return hazard->threatens(site);
    return tflg_is_undecided(site) || (hazard->check && hazard->check(site, true));
}

bool tflg_crashes_xnnpack(const tflg_site *site)
{
    return site->hazard->crashes_xnnpack && site->hazard->crashes_xnnpack(site);
}
