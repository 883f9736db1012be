/* The portable kernel, and the reference for the others. */
#include "quantize_kernel.h"

#define KERNEL tflq_scalar
#define KERNEL_NAME "scalar"
#define KERNEL_TARGET

#include "quantize_loops.h"
