/* The leading members of the runtime's structs. Delegate plugins are compiled against these
 * layouts, so the runtime only ever appends to them. */
#ifndef TFLK_STRUCTS_H
#define TFLK_STRUCTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "../_arrays/type_codes.h"

typedef struct { int size, at[]; } tflk_ints;
typedef struct { int size; float at[]; } tflk_floats;
typedef struct { tflk_floats *scales; tflk_ints *zero_points; int32_t axis; } tflk_affine;

typedef struct {
    int type;
    void *data;
    tflk_ints *dims;
    float scale; /* These two are 0 if each channel has its own. */
    int32_t zero_point;
    int memory;
    size_t bytes;
    const void *allocation, *name, *delegate;
    int buffer_handle;
    bool is_stale, is_variable;
    struct { int kind; tflk_affine *affine; } quantization;
    const void *sparsity;
    const tflk_ints *signature;
} tflk_tensor;

typedef struct {
    tflk_ints *inputs, *outputs, *intermediates, *temporaries;
    void *state;
    const void *options, *custom_options;
    int custom_options_size;
} tflk_node;

typedef struct tflk_context tflk_context;

typedef struct {
    void *init;
    void (*free)(tflk_context *, void *state);
    int (*prepare)(tflk_context *, tflk_node *);
    int (*invoke)(tflk_context *, tflk_node *);
    void *profiling_string;
    int32_t code;
    const char *custom_name;
    int version;
    void *external; /* Set for an op that the user supplied. */
} tflk_registration;

struct tflk_context {
    size_t tensor_count;
    void *get_plan, *tensors, *subgraph;
    int (*resize)(tflk_context *, tflk_tensor *, tflk_ints *owned_dims);
    void (*report)(tflk_context *, const char *format, ...);
    int (*add_tensors)(tflk_context *, int count, int *first);
    /* It answers only while a delegate is being applied. */
    int (*get_node)(tflk_context *, int index, tflk_node **, tflk_registration **);
#ifdef _WIN32
    void *replace_nodes;
    int threads;
    void *external_contexts[2];
    bool allows_fp16;
    void *unused[12];
    tflk_ints *(*create_ints)(int size);
#endif
};

enum { TFLK_OK, TFLK_ERROR };
enum { TFLK_CONSTANT = 1, TFLK_DYNAMIC = 4, TFLK_FOLDED = 5, TFLK_VARIANT = 7 };
enum { TFLK_CUSTOM_OP = 32, TFLK_AFFINE = 1 };
enum { TFLK_SAME = 1, TFLK_VALID = 2 };
enum { TFLK_LINEAR, TFLK_RELU, TFLK_RELU_N1_TO_1, TFLK_RELU6, TFLK_TANH };

/* Options that several files read. The others stand beside their kernels. */
typedef struct {
    int padding, stride_x, stride_y, activation, dilation_x, dilation_y, bias_type;
} tflk_conv_options;

typedef struct {
    int padding, stride_x, stride_y, multiplier, activation, dilation_x, dilation_y;
} tflk_depthwise_options;

typedef struct {
    int activation, weights_format;
    bool keeps_dims, is_asymmetric;
    int bias_type;
} tflk_dense_options;

/* A value of an int32 or int64 tensor. A file may align the latter to only four bytes. */
static inline int64_t integer_at(const tflk_tensor *tensor, ptrdiff_t index)
{
    int64_t value;
    if (tensor->type == TFCY_INT32)
        return ((const int32_t *)tensor->data)[index];
    memcpy(&value, (const char *)tensor->data + 8 * index, 8);
    return value;
}

#endif
