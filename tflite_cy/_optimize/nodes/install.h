/* Puts our kernels in the place of the runtime's, one node at a time. */
#ifndef TFLK_INSTALL_H
#define TFLK_INSTALL_H

#include "../../_library/structs.h"
#include "../../_system/cpu.h"
#include "../../_system/memory.h"

typedef struct tflk_site tflk_site;
typedef struct tflk_loops tflk_loops;

enum { TFLK_MAX_SETTINGS = 6 };

/* What the kernels of one interpreter share. */
typedef struct {
    tfcy_features features;
    const tflk_loops *loops;
    int lanes; /* The floats in a vector, which decide whether a kernel pays. */
    int threads;
    /* The library's capabilities of these names, from _library/capabilities.py. */
    bool allocates_dims, has_known_rounding, scales_int16_dense_as_reals, has_plain_int8_matmul;
    void *scratch;
    size_t scratch_size;
} tflk_host;

typedef struct { int rank; ptrdiff_t dims[4]; } tflk_form;

typedef struct {
    const char *name; /* Of the optimization. */
    const char *ops;  /* Separated by spaces. */
    /* It takes nodes that XNNPACK would run, so it sizes their outputs and never declines. */
    bool precedes_xnnpack;
    size_t state_size;
    /* Judges by types, options and constants, since shapes are not final. */
    bool (*matches)(tflk_site *);
    /* Optional. Gives a block that depends on the model alone, so interpreters can share it. */
    void *(*pack)(tflk_site *);
    int (*prepare)(tflk_site *); /* Optional. */
    int (*invoke)(tflk_site *);
    /* Only for a custom op that the runtime lacks, in the place of `name`, `matches` and `prepare`.
     * It gives the shape of every output, or else says what is wrong with those of the inputs.
     * `invoke` follows a call of it, and has data of those shapes. */
    const char *(*measure)(tflk_site *, tflk_form *);
} tflk_kernel;

/* Ends with NULL. */
extern const tflk_kernel *const tflk_kernels[];

/* The fastest set of loops that needs no more than these features. */
const tflk_loops *tflk_loops_for(tfcy_features);
const char *tflk_loops_name(const tflk_loops *);
int tflk_lanes(const tflk_loops *);

/* Give a site if the kernel can take this node, and else NULL. Nothing changes yet. */
tflk_site *tflk_match(tflk_host *, const tflk_kernel *, const char *op, tflk_context *, tflk_node *,
                      const tflk_registration *, const double settings[TFLK_MAX_SETTINGS]);
/* Disguise the node as an unknown op, which XNNPACK passes over. */
void tflk_hide(tflk_site *, tflk_registration *);
/* From here on the site runs the node. It and `packed` must outlive the interpreter. */
void tflk_install(tflk_site *, tflk_node *, tflk_registration *, const void *packed);
/* Whether the kernel has ever computed the node, and not declined. */
bool tflk_has_run(const tflk_site *);
void tflk_delete(tflk_site *);

#endif
