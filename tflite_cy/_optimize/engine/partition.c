#include "partition.h"

static int refuse(tflk_context *context, const char *label, const char *reason)
{
    context->report(context, "%s cannot take its shapes: %s.", label, reason);
    return TFLK_ERROR;
}

static bool read_shape(const tflk_tensor *tensor, tfe_shape *shape)
{
    if (!tensor->dims || tensor->dims->size > TFE_MAX_RANK)
        return false;
    *shape = (tfe_shape){.rank = tensor->dims->size};
    for (int axis = 0; axis < shape->rank; axis++)
        shape->dims[axis] = tensor->dims->at[axis];
    return true;
}

/* A builtin kernel may give its result another type than the model declares. */
static bool has_its_type(const tflk_tensor *tensor, const tfe_value *value)
{
    const int bytes = value->flip ? TFCY_INT8 : TFCY_UINT8;
    return tensor->type == (value->item_size == 4 ? TFCY_FLOAT32 : bytes);
}

static int resize(tflk_context *context, const tfe_partition *self, tfe_edge edge)
{
    const tfe_shape *shape = tfe_shape_of(self->region, edge.value);
    tflk_ints *dims = tflk_new_dims(context, self->allocates_dims, shape->rank);
    if (!dims)
        return refuse(context, self->origins->label, "there is not enough memory");
    for (int axis = 0; axis < shape->rank; axis++)
        dims->at[axis] = (int)shape->dims[axis];
    return context->resize(context, tflk_tensor_at(context, edge.tensor), dims);
}

static int prepare(tflk_context *context, tflk_node *node)
{
    tfe_partition *self = node->state;
    if (!self)
        return refuse(context, "a region", "the runtime has divided it");
    const tfe_edge *end = self->edges + self->edge_count;
    self->is_ready = false;
    for (const tfe_edge *edge = self->edges; edge < end; edge++) {
        const tflk_tensor *tensor = tflk_tensor_at(context, edge->tensor);
        if (!has_its_type(tensor, &self->program->values[edge->value]))
            return refuse(context, self->origins->label, "an operand has another type");
        if (!edge->is_output && !read_shape(tensor, tfe_shape_of(self->region, edge->value)))
            return refuse(context, self->origins->label, "an input has too many axes");
    }
    int failed;
    const char *fault = tfe_reshape(self->region, &failed);
    if (fault)
        return refuse(context, self->origins[failed].label, fault);
    for (const tfe_edge *edge = self->edges; edge < end; edge++)
        if (edge->is_output && resize(context, self, *edge) != TFLK_OK)
            return TFLK_ERROR;
    self->is_ready = true;
    return TFLK_OK;
}

/* In a defective model, another node can resize a tensor after this one is prepared. */
static bool bind_edges(tflk_context *context, const tfe_partition *self)
{
    for (const tfe_edge *edge = self->edges; edge < self->edges + self->edge_count; edge++) {
        const tflk_tensor *tensor = tflk_tensor_at(context, edge->tensor);
        const tfe_shape *shape = tfe_shape_of(self->region, edge->value);
        size_t bytes = (size_t)self->program->values[edge->value].item_size;
        if (!tensor->data || (uintptr_t)tensor->data % bytes)
            return false;
        for (int axis = 0; axis < shape->rank; axis++)
            bytes *= (size_t)shape->dims[axis];
        if (tensor->bytes != bytes)
            return false;
        tfe_bind(self->region, edge->value, tensor->data);
    }
    return true;
}

/* Each node's operators are timed together, as the runtime times a node of its own. */
static void run_profiled(const tfe_partition *self)
{
    tflk_profiler *profiler = self->profiler;
    for (int first = 0, end = 0; first < self->program->operator_count; first = end) {
        const tfe_origin origin = self->origins[first];
        while (end < self->program->operator_count && self->origins[end].node == origin.node)
            end++;
        const uint32_t event = profiler->begin_op(profiler, origin.op, origin.node, self->subgraph);
        tfe_run(self->region, first, end);
        profiler->end_op(profiler, event);
    }
}

static int invoke(tflk_context *context, tflk_node *node)
{
    tfe_partition *self = node->state;
    if (!self->is_ready || !bind_edges(context, self))
        return refuse(context, self->origins->label, "an operand is not ready");
    if (self->profiler)
        run_profiled(self);
    else
        tfe_run(self->region, 0, self->program->operator_count);
    self->has_run = true;
    return TFLK_OK;
}

tflk_registration tfe_registration(void *init)
{
    /* _library/messages.py looks for this name. */
    return (tflk_registration){.init = init,
                               .prepare = prepare,
                               .invoke = invoke,
                               .code = TFLK_DELEGATE_OP,
                               .custom_name = "tflite_cy engine",
                               .version = 1};
}
