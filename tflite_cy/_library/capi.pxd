# The part of the TFLite C API that this package calls. Nothing is linked: `Library` fills an `Api`
# table at run time.
from libc.stdint cimport int32_t, int64_t

from .structs cimport (
    tflk_context,
    tflk_custom_allocation,
    tflk_ints,
    tflk_node,
    tflk_profiler,
    tflk_tensor,
    tflk_xnnpack_options,
)


cdef extern from *:
    """
    #include <stdbool.h>
    typedef struct TfLiteModel TfLiteModel;
    typedef struct TfLiteInterpreterOptions TfLiteInterpreterOptions;
    typedef struct TfLiteInterpreter TfLiteInterpreter;
    typedef struct TfLiteSignatureRunner TfLiteSignatureRunner;
    typedef struct TfLiteTensor TfLiteTensor;
    typedef struct TfLiteOperator TfLiteOperator;
    """
    ctypedef bint c_bool "bool"
    ctypedef struct TfLiteModel
    ctypedef struct TfLiteInterpreterOptions
    ctypedef struct TfLiteInterpreter
    ctypedef struct TfLiteSignatureRunner
    ctypedef struct TfLiteTensor
    ctypedef struct TfLiteOperator

cdef extern from "_library/loader.h" nogil:
    ctypedef struct tfcy_log:
        size_t length
        char text[4096]


cdef inline tflk_tensor *members(TfLiteTensor *tensor) noexcept nogil:
    return <tflk_tensor *>tensor


ctypedef void *(*InitFunction)(void *, tflk_context *, const char *, size_t) noexcept nogil
ctypedef int (*NodeFunction)(void *, tflk_context *, tflk_node *) noexcept nogil

# The one list of C functions. Each member is the export of that name, less its "TfLite" prefix.
# setup.py reads the names and the features from here, so keep to this form. Outside "core" any
# member may be NULL: call `Library.require` with its feature first.
cdef struct Api:
    # feature: core
    const char *(*Version)() noexcept nogil
    TfLiteModel *(*ModelCreateWithErrorReporter)(
        const void *, size_t, void *, void *) noexcept nogil
    void (*ModelDelete)(TfLiteModel *) noexcept nogil

    TfLiteInterpreterOptions *(*InterpreterOptionsCreate)() noexcept nogil
    void (*InterpreterOptionsDelete)(TfLiteInterpreterOptions *) noexcept nogil
    void (*InterpreterOptionsSetNumThreads)(TfLiteInterpreterOptions *, int32_t) noexcept nogil
    void (*InterpreterOptionsSetErrorReporter)(
        TfLiteInterpreterOptions *, void *, void *) noexcept nogil

    TfLiteInterpreter *(*InterpreterCreate)(
        TfLiteModel *, TfLiteInterpreterOptions *) noexcept nogil
    void (*InterpreterDelete)(TfLiteInterpreter *) noexcept nogil
    int (*InterpreterAllocateTensors)(TfLiteInterpreter *) noexcept nogil
    int (*InterpreterInvoke)(TfLiteInterpreter *) noexcept nogil
    int (*InterpreterResizeInputTensor)(
        TfLiteInterpreter *, int32_t, const int *, int32_t) noexcept nogil
    int (*InterpreterModifyGraphWithDelegate)(TfLiteInterpreter *, void *) noexcept nogil
    TfLiteTensor *(*InterpreterGetTensor)(TfLiteInterpreter *, int) noexcept nogil

    int (*TensorType)(TfLiteTensor *) noexcept nogil
    int32_t (*TensorNumDims)(TfLiteTensor *) noexcept nogil
    int32_t (*TensorDim)(TfLiteTensor *, int32_t) noexcept nogil
    size_t (*TensorByteSize)(TfLiteTensor *) noexcept nogil
    void *(*TensorData)(TfLiteTensor *) noexcept nogil

    # feature: XNNPACK
    tflk_xnnpack_options (*XNNPackDelegateOptionsDefault)() noexcept nogil
    void *(*XNNPackDelegateCreate)(tflk_xnnpack_options *) noexcept nogil
    void (*XNNPackDelegateDelete)(void *) noexcept nogil

    # feature: XNNPACK options
    int (*XNNPackDelegateGetFlags)(void *) noexcept nogil

    # feature: signatures
    TfLiteSignatureRunner *(*InterpreterGetSignatureRunner)(
        TfLiteInterpreter *, const char *) noexcept nogil
    int (*SignatureRunnerResizeInputTensor)(
        TfLiteSignatureRunner *, const char *, const int *, int32_t) noexcept nogil
    int (*SignatureRunnerAllocateTensors)(TfLiteSignatureRunner *) noexcept nogil
    int (*SignatureRunnerInvoke)(TfLiteSignatureRunner *) noexcept nogil
    void (*SignatureRunnerDelete)(TfLiteSignatureRunner *) noexcept nogil

    # feature: cancellation
    int (*InterpreterOptionsEnableCancellation)(TfLiteInterpreterOptions *, c_bool) noexcept nogil
    int (*InterpreterCancel)(TfLiteInterpreter *) noexcept nogil

    # feature: variable reset
    int (*InterpreterResetVariableTensors)(TfLiteInterpreter *) noexcept nogil

    # feature: binding
    int (*InterpreterSetCustomAllocationForTensor)(
        TfLiteInterpreter *, int, const tflk_custom_allocation *, int64_t) noexcept nogil

    # feature: NNAPI
    void (*InterpreterOptionsSetUseNNAPI)(TfLiteInterpreterOptions *, c_bool) noexcept nogil

    # feature: buffer handles
    void (*SetAllowBufferHandleOutput)(TfLiteInterpreter *, c_bool) noexcept nogil
    int (*InterpreterEnsureTensorDataIsReadable)(TfLiteInterpreter *, int) noexcept nogil

    # feature: profiling
    void (*InterpreterOptionsSetTelemetryProfiler)(
        TfLiteInterpreterOptions *, tflk_profiler *) noexcept nogil

    # feature: custom ops
    TfLiteOperator *(*OperatorCreate)(int, const char *, int, void *) noexcept nogil
    void (*OperatorDelete)(void *) noexcept nogil
    int (*OperatorSetInitWithData)(TfLiteOperator *, InitFunction) noexcept nogil
    int (*OperatorSetPrepareWithData)(TfLiteOperator *, NodeFunction) noexcept nogil
    int (*OperatorSetInvokeWithData)(TfLiteOperator *, NodeFunction) noexcept nogil
    void (*InterpreterOptionsAddOperator)(
        TfLiteInterpreterOptions *, TfLiteOperator *) noexcept nogil

    # feature: Python delegates
    int (*OpaqueContextReplaceNodeSubsetsWithDelegateKernels)(
        tflk_context *, TfLiteOperator *, tflk_ints *, void *) noexcept nogil
