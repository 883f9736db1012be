/* Runs one-node models on a real runtime, without our kernels and then with them. It needs no
   Python, so it can be cross-compiled and run under emulation.

     kernels_check LIBRARY < JOBS

   The library must have the capabilities of the default runtime.

   Each job is a line: MODEL OP NODE XNNPACK LANES SETTING SETTING SETTING SETTING. The node is
   chosen as for vectors of LANES floats. The inputs are read from MODEL.inputs, and the outputs go
   to MODEL.theirs and MODEL.ours. For each job it prints the name of the loops if one of our
   kernels ran, and else "-". */

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "install.h"

static void *library;
static tflk_context *context;
static tflk_node_getter get_node;

#define CALL(result, name, parameters) ((result(*) parameters)dlsym(library, "TfLite" #name))
#define REQUIRE(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "failed: %s\n", #condition), exit(1)))

static int remember_context(tflk_context *given, tflk_delegate *probe)
{
    (void)probe;
    context = given;
    get_node = given->get_node;
    return 0;
}

static void apply(void *interpreter, void *applied)
{
    REQUIRE(CALL(int, InterpreterModifyGraphWithDelegate, (void *, void *))(interpreter, applied)
            == 0);
}

static void transfer(void *interpreter, const char *model, const char *suffix, bool is_input)
{
    char path[1100];
    snprintf(path, sizeof path, "%s.%s", model, suffix);
    FILE *file = fopen(path, is_input ? "rb" : "wb");
    REQUIRE(file);
    int count = is_input ? CALL(int, InterpreterGetInputTensorCount, (void *))(interpreter)
                         : CALL(int, InterpreterGetOutputTensorCount, (void *))(interpreter);
    for (int at = 0; at < count; at++) {
        tflk_tensor *tensor =
            is_input
                ? CALL(tflk_tensor *, InterpreterGetInputTensor, (void *, int))(interpreter, at)
                : CALL(tflk_tensor *, InterpreterGetOutputTensor, (void *, int))(interpreter, at);
        REQUIRE(tensor->bytes == (is_input ? fread(tensor->data, 1, tensor->bytes, file)
                                           : fwrite(tensor->data, 1, tensor->bytes, file)));
    }
    fclose(file);
}

static bool run(const char *path, const char *op, int index, bool xnnpack, const double *settings,
                tflk_host *host)
{
    void *model = CALL(void *, ModelCreateFromFile, (const char *))(path);
    void *interpreter = CALL(void *, InterpreterCreate, (void *, void *))(model, NULL);
    static tflk_delegate probe = {.prepare = remember_context, .flags = TFLK_ALLOWS_DYNAMIC_TENSORS};
    REQUIRE(interpreter);
    apply(interpreter, &probe);

    tflk_node *node;
    tflk_registration *registration;
    tflk_site *site = NULL;
    void *packed = NULL;
    get_node(context, index, &node, &registration);
    for (const tflk_kernel *const *kernel = tflk_kernels; host && !site && *kernel; kernel++) {
        char names[512], wanted[64];
        snprintf(names, sizeof names, " %s ", (*kernel)->ops);
        snprintf(wanted, sizeof wanted, " %s ", op);
        if ((*kernel)->precedes_xnnpack == xnnpack && strstr(names, wanted))
            site = tflk_match(host, *kernel, op, context, node, registration, settings);
        if (site && (*kernel)->pack)
            REQUIRE(packed = (*kernel)->pack(site));
    }
    if (site)
        tflk_hide(site, registration);
    if (xnnpack) {
        tflk_xnnpack_options options =
            CALL(tflk_xnnpack_options, XNNPackDelegateOptionsDefault, (void))();
        apply(interpreter, CALL(void *, XNNPackDelegateCreate, (void *))(&options));
    }
    get_node(context, index, &node, &registration);
    if (site)
        tflk_install(site, node, registration, packed);

    REQUIRE(CALL(int, InterpreterAllocateTensors, (void *))(interpreter) == 0);
    /* The guard does this in the package, since a detector leaves its unused rows as they were. */
    for (int at = 0; !strcmp(op, "TFLite_Detection_PostProcess") && at < 4; at++) {
        tflk_tensor *result =
            CALL(tflk_tensor *, InterpreterGetOutputTensor, (void *, int))(interpreter, at);
        memset(result->data, 0, result->bytes);
    }
    transfer(interpreter, path, "inputs", true);
    REQUIRE(CALL(int, InterpreterInvoke, (void *))(interpreter) == 0);
    transfer(interpreter, path, host ? "ours" : "theirs", false);
    CALL(void, InterpreterDelete, (void *))(interpreter);
    return site && tflk_has_run(site);
}

int main(int count, char **arguments)
{
    REQUIRE(count == 2 && (library = dlopen(arguments[1], RTLD_NOW)));
    const tfcy_features features = tfcy_detect_features();
    tflk_host host = {.features = features, .loops = tflk_loops_for(features), .threads = 1,
                      .has_known_rounding = true, .scales_int16_dense_as_reals = true,
                      .has_plain_int8_matmul = true};

    setvbuf(stdout, NULL, _IOLBF, 0);
    char path[1024], op[48];
    int node, xnnpack;
    double s[TFLK_MAX_SETTINGS];
    while (scanf("%1023s %47s %d %d %d %lf %lf %lf %lf", path, op, &node, &xnnpack, &host.lanes, s,
                 s + 1, s + 2, s + 3)
           == 9) {
        run(path, op, node, xnnpack, s, NULL);
        puts(run(path, op, node, xnnpack, s, &host) ? tflk_loops_name(host.loops) : "-");
    }
    return 0;
}
