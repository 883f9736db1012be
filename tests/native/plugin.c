/* A delegate plugin for the tests. It runs float32 ADD nodes whose operands have one shape.

   Options:
     offset=N      add N to every sum, which shows who ran the node
     mode=refuse   create no delegate, as when a device is missing
     mode=reject   fail in the delegate's Prepare
     mode=broken   fail in every invoke
     mode=static   take only graphs with no dynamic tensors
     mode=handles  keep results in a buffer of its own until the runtime asks for them
     throw=STEP    call `throw_exception` in create, claim, init, prepare or copy, or in an
                   invoke whose first value is negative

   The structs mirror the runtime's layout as far as the last member in use. */

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { OK, ERROR };
enum { OP_ADD = 0, TYPE_FLOAT32 = 1, ALLOWS_DYNAMIC_TENSORS = 1 };

typedef struct Context Context;
typedef struct Delegate Delegate;

typedef struct {
    int size;
    int at[];
} Ints;

typedef struct {
    int type;
    float *data;
    Ints *dims;
    float scale;
    int32_t zero_point;
    int memory_kind;
    size_t nbytes;
    const void *allocation;
    const char *name;
    Delegate *delegate;
    int buffer_handle;
    bool is_stale, is_variable;
    void *quantization[2], *sparsity, *dims_signature;
} Tensor;

typedef struct {
    Ints *inputs, *outputs, *intermediates, *temporaries;
    void *state;
} Node;

typedef struct {
    void *(*init)(Context *, const char *, size_t);
    void (*free)(Context *, void *);
    int (*prepare)(Context *, Node *);
    int (*invoke)(Context *, Node *);
    void *describe;
    int32_t code;
    const char *name;
    int version;
    void *external, *async_kernel;
    uint64_t in_place;
} Kernel;

struct Context {
    size_t tensor_count;
    int (*get_plan)(Context *, Ints **);
    Tensor *tensors;
    void *owner;
    int (*resize)(Context *, Tensor *, Ints *);
    void (*report)(Context *, const char *, ...);
    void *add_tensors;
    int (*get_node)(Context *, int, Node **, Kernel **);
    int (*replace)(Context *, Kernel, const Ints *, Delegate *);
    int num_threads;
};

struct Delegate {
    void *data;
    int (*prepare)(Context *, Delegate *);
    int (*copy_from_handle)(Context *, Delegate *, int, Tensor *);
    void *copy_to_handle, *free_handle;
    int64_t flags;
    void *builder;
};

typedef struct {
    Delegate *delegate;
    Ints *nodes;
} Partition;

typedef struct {
    Delegate delegate;
    float offset;
    char mode[16], throws_in[16];
    float *device_memory;
} Plugin;

typedef struct {
    Plugin *plugin;
    int a, b, sum;
} Sum;

/* Read by the tests. */
int live_delegates, copies_from_device, threads_seen;

static bool in_mode(const Plugin *plugin, const char *mode) {
    return strcmp(plugin->mode, mode) == 0;
}

/* The tests that need it link it from throwing.cpp. */
void throw_exception(const char *step) __attribute__((weak));

static void reach(const Plugin *plugin, const char *step) {
    if (strcmp(plugin->throws_in, step) == 0)
        throw_exception(step);
}

static void *init_sum(Context *context, const char *parameters, size_t length) {
    const Partition *partition = (const Partition *)parameters;
    Node *node;
    Kernel *kernel;
    reach(partition->delegate->data, "init");
    Sum *sum = malloc(sizeof *sum);
    (void)length;
    context->get_node(context, partition->nodes->at[0], &node, &kernel);
    *sum = (Sum){partition->delegate->data, node->inputs->at[0], node->inputs->at[1],
                 node->outputs->at[0]};
    return sum;
}

static void free_sum(Context *context, void *sum) {
    (void)context;
    free(sum);
}

static int prepare_sum(Context *context, Node *node) {
    const Sum *sum = node->state;
    const Tensor *a = &context->tensors[sum->a];
    reach(sum->plugin, "prepare");
    if (a->nbytes != context->tensors[sum->b].nbytes) {
        context->report(context, "the test plugin cannot broadcast");
        return ERROR;
    }
    /* The runtime takes this array, and releases it with free(). */
    size_t size = sizeof(int) * (1 + (size_t)a->dims->size);
    Ints *dims = memcpy(malloc(size), a->dims, size);
    return context->resize(context, &context->tensors[sum->sum], dims);
}

static int invoke_sum(Context *context, Node *node) {
    const Sum *sum = node->state;
    Plugin *plugin = sum->plugin;
    const float *a = context->tensors[sum->a].data, *b = context->tensors[sum->b].data;
    Tensor *output = &context->tensors[sum->sum];
    float *target = output->data;
    if (a[0] < 0)
        reach(plugin, "invoke");
    if (in_mode(plugin, "broken")) {
        context->report(context, "the test device overheated");
        return ERROR;
    }
    if (in_mode(plugin, "handles")) {
        target = plugin->device_memory = realloc(plugin->device_memory, output->nbytes);
        output->delegate = &plugin->delegate;
        output->buffer_handle = 0;
        output->is_stale = true;
    }
    for (size_t i = 0; i < output->nbytes / sizeof(float); i++)
        target[i] = a[i] + b[i] + plugin->offset;
    return OK;
}

static int copy_from_device(Context *context, Delegate *delegate, int handle, Tensor *tensor) {
    (void)context, (void)handle;
    reach(delegate->data, "copy");
    memcpy(tensor->data, ((Plugin *)delegate->data)->device_memory, tensor->nbytes);
    copies_from_device++;
    return OK;
}

/* Claims the first ADD that is left, so that a partition is always one node. */
static int claim(Context *context, Delegate *delegate) {
    Kernel ours = {init_sum, free_sum, prepare_sum, invoke_sum, .name = "TestPlugin", .version = 1};
    Ints *plan;
    threads_seen = context->num_threads;
    reach(delegate->data, "claim");
    if (in_mode(delegate->data, "reject")) {
        context->report(context, "the test device rejects this graph");
        return ERROR;
    }
    context->get_plan(context, &plan);
    for (int i = 0; i < plan->size; i++) {
        Node *node;
        Kernel *kernel;
        context->get_node(context, plan->at[i], &node, &kernel);
        if (kernel->code == OP_ADD && context->tensors[node->inputs->at[0]].type == TYPE_FLOAT32) {
            Ints *one = malloc(2 * sizeof(int));
            one->size = 1;
            one->at[0] = plan->at[i];
            int status = context->replace(context, ours, one, delegate);
            free(one);
            return status;
        }
    }
    return OK;
}

Delegate *tflite_plugin_create_delegate(char **keys, char **values, size_t count,
                                        void (*report)(const char *)) {
    Plugin *plugin = calloc(1, sizeof *plugin);
    for (size_t i = 0; i < count; i++) {
        if (strcmp(keys[i], "offset") == 0)
            plugin->offset = strtof(values[i], NULL);
        else if (strcmp(keys[i], "mode") == 0)
            strncpy(plugin->mode, values[i], sizeof plugin->mode - 1);
        else if (strcmp(keys[i], "throw") == 0)
            strncpy(plugin->throws_in, values[i], sizeof plugin->throws_in - 1);
    }
    reach(plugin, "create");
    if (in_mode(plugin, "refuse")) {
        report("no test device is attached");
        free(plugin);
        return NULL;
    }
    plugin->delegate = (Delegate){plugin, claim, copy_from_device,
                                  .flags = in_mode(plugin, "static") ? 0 : ALLOWS_DYNAMIC_TENSORS};
    live_delegates++;
    return &plugin->delegate;
}

void tflite_plugin_destroy_delegate(Delegate *delegate) {
    Plugin *plugin = delegate->data;
    free(plugin->device_memory);
    free(plugin);
    live_delegates--;
}
