/* The node that stands for one region in the runtime's plan. */
#ifndef TFE_PARTITION_H
#define TFE_PARTITION_H

#include "../../_engine/engine.h"
#include "../../_library/structs.h"

/* A value that is one of the runtime's tensors. */
typedef struct {
    int value, tensor;
    bool is_output;
} tfe_edge;

/* The node that an operator came from: its number, its op, and what a refusal calls it. */
typedef struct {
    int node;
    const char *op, *label;
} tfe_origin;

typedef struct {
    const tfe_program *program;
    const tfe_edge *edges;
    const tfe_origin *origins;
    int edge_count, subgraph;
    tfe_region *region;
    tflk_profiler *profiler; /* Or NULL. */
    bool allocates_dims; /* The library's capability. */
    bool is_ready, has_run;
} tfe_partition;

/* The kernel of such a node. Its `init` must give the node's `tfe_partition`. */
tflk_registration tfe_registration(void *init);

#endif
