/* A guarded node. All of this runs without the GIL, inside the runtime's own calls. */
#ifndef TFLG_SITE_H
#define TFLG_SITE_H

#include "../_library/structs.h"

/* As `Kind` and `Check` in checks.py. A negative axis counts from the end. */
enum { MIN_RANK, MAX_RANK, BROADCAST_RANK, LENGTH, MIN_LENGTH, SAME_LENGTH, RANK_LENGTH,
       SAME_SHAPE, SIZE, NOT_EMPTY };
typedef struct { int kind, operand, axis, value, other; } tflg_check;
typedef struct { const tflg_check *at; int count; } tflg_checks;

/* As `Empties` in checks.py. */
enum { SKIP_OR_REFUSE, SKIP_OR_RUN, RUN };

/* What the sites of one interpreter share. */
typedef struct {
    bool allocates_dims, checks_operands; /* The library's capabilities. */
    bool *has_refused;
    size_t *shadow_log_length;
    const char *shadow_log;
    /* XNNPACK's partitions share their working memory, so after a failure each is prepared anew. */
    size_t partition_failures;
    size_t partition_prepares, partition_checks; /* For tests: those that no record has spared. */
} tflg_host;

typedef struct tflg_site {
    tflg_host *host;
    tflk_context *context;
    tflk_node *node;
    tflk_step prepare, invoke;
    const void *custom_options; /* The node's own. Their place holds the site. */
    const char *label;
    tflg_checks checks, xnnpack_checks;
    const struct tflg_hazard *hazard; /* May be NULL. */
    /* During a call of the kernel, this is the context's own. */
    int (*resize)(tflk_context *, tflk_tensor *, tflk_ints *);
    int empties;
    bool is_skipped;

    /* Sets of shapes for all the operands, each laid out as `tflk_ints`. The first is the declared
     * one, and with `is_fixed` the model allows no other. With none, only a hazard is guarded. */
    const int *usual_shapes;
    int usual_count;
    bool is_fixed;
    tflk_ints **spare_dims; /* Room for one pointer for each operand. */

    /* A partition of XNNPACK's leads a list of its nodes in the shadow. */
    struct tflg_site *next;
    bool is_opaque; /* The shadow cannot find this node's results. */
    size_t *shadow_capacity; /* Of the subgraph's vector of tensors, at the least. */
    struct tflg_records *records; /* The shapes that a partition has taken, or NULL. */
} tflg_site;

static inline tflk_tensor *tflg_operand(const tflg_site *site, int at)
{
    int index = site->node->inputs->at[at];
    return index < 0 ? NULL : tflk_tensor_at(site->context, index);
}

static inline tflk_tensor *tflg_result(const tflg_site *site)
{
    return tflk_tensor_at(site->context, site->node->outputs->at[0]);
}

static inline bool tflg_is_same(const tflk_ints *a, const tflk_ints *b)
{
    bool is_same = a->size == b->size;
    for (int axis = 0; is_same && axis < a->size; axis++)
        is_same = a->at[axis] == b->at[axis];
    return is_same;
}

/* Give the hazard that a node of this op has in this runtime, or NULL. */
const struct tflg_hazard *tflg_hazard_of(const char *op, const tflk_node *, const tflg_host *);
/* Whether a node with a hazard needs a site, even if its shapes never change. */
bool tflg_is_threatened(const tflg_site *);
bool tflg_crashes_xnnpack(const tflg_site *);

/* Stops counting just above what an int holds. */
int64_t tflg_size(const tflk_ints *dims);
bool tflg_has_empty_operand(const tflg_site *);
/* Gives -1 if there is no result, or if a size is not known yet. */
int64_t tflg_largest_result(const tflg_site *, tflk_context *);

#define TFLG_NO_MEMORY "there is no memory for its result."
enum { TFLG_TEXT_SIZE = 400 };
/* If a check fails, say why in `reason`. `tflg_is_sound` makes all that a builtin kernel needs. */
bool tflg_is_sound(const tflg_site *, char reason[TFLG_TEXT_SIZE]);
bool tflg_passes(const tflg_site *, tflg_checks, char reason[TFLG_TEXT_SIZE]);
/* Report the node and its shapes to `context`'s log, and give the status for a failure. */
int tflg_refuse(const tflg_site *, tflk_context *, const char *prefix, const char *reason);

/* Call the kernel, which meanwhile resizes its tensors through `tflg_resize`. */
int tflg_call(tflg_site *, tflk_step);
/* As the context's `resize`, but it refuses a result that is too large to count or to allocate. */
int tflg_resize(tflg_site *, tflk_tensor *, tflk_ints *owned_dims);
int tflg_prepare_partition(tflg_site *);
/* Prepare a partition. Shapes that have passed `check_and_prepare` before go straight to XNNPACK,
 * and those that XNNPACK already has need nothing. */
int tflg_prepare_recorded(tflg_site *, int (*check_and_prepare)(tflg_site *));
void tflg_free_records(tflg_site *);
/* The site must outlive the interpreter. It takes the place of any that the node has. */
void tflg_install(tflg_site *, tflk_registration *);

#endif
