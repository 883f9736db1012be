/* The operands of a matrix product, for the kernels that multiply integers. */
#ifndef TFLK_PRODUCT_H
#define TFLK_PRODUCT_H

#include "kernel.h"

/* Each result is a line of `left` times a line of `right`, summed over `depth` values. */
typedef struct {
    tflk_matrix left, right;
    ptrdiff_t depth;
} tflk_product;

typedef struct {
    bool transposes_left, transposes_right;
} tflk_matmul_options;

/* One of BATCH_MATMUL's products, with no data yet. False if the shapes do not agree. */
static inline bool describe_batches(tflk_site *site, tflk_product *form)
{
    const tflk_matmul_options *given = site->node->options;
    const tflk_tensor *left = INPUT(0), *right = INPUT(1), *output = OUTPUT(0);
    if (RANK(left) < 2 || RANK(right) < 2 || RANK(output) != larger(RANK(left), RANK(right)))
        return false;
    const ptrdiff_t a = DIM(left, RANK(left) - 2), b = LAST_DIM(left);
    const ptrdiff_t c = DIM(right, RANK(right) - 2), d = LAST_DIM(right);
    form->left =
        given->transposes_left ? (tflk_matrix){NULL, b, 1, b} : (tflk_matrix){NULL, a, b, 1};
    form->right =
        given->transposes_right ? (tflk_matrix){NULL, c, d, 1} : (tflk_matrix){NULL, d, 1, d};
    form->depth = given->transposes_left ? a : b;
    return form->depth == (given->transposes_right ? d : c) && LAST_DIM(output) == form->right.lines
        && DIM(output, RANK(output) - 2) == form->left.lines;
}

/* The operand's matrix for one of the output's. Leading axes broadcast. */
static inline const void *matrix_at(const tflk_tensor *operand, const tflk_tensor *output,
                                    ptrdiff_t index)
{
    ptrdiff_t offset = 0;
    for (int own = RANK(operand) - 3, axis = RANK(output) - 3; own >= 0; own--, axis--) {
        offset += index % DIM(output, axis) % DIM(operand, own)
            * product(operand, own + 1, RANK(operand));
        index /= DIM(output, axis);
    }
    return (const char *)operand->data + offset * item_size(operand);
}

#endif
