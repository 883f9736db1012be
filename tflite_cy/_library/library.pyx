"""A TFLite C library, opened at run time."""

import os

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer

from tflite_cy.errors import LibraryError

from . import discovery


cdef extern from "_library/loader.h" nogil:
    void tfcy_log_report()
    void *tfcy_open(const char *path, tfcy_log *log)
    void *tfcy_symbol(void *library, const char *name)
    bint tfcy_avx_usable_or_moot()

ctypedef int (*SetLogLevel)(int) noexcept nogil

cdef enum:
    LOG_SILENT = 4

# The default library and the search that found it, by the environment variable's value.
cdef dict defaults = {}


cdef void *open_shared(str path, str what, object error_type) except NULL:
    """Open a shared library for good: threads and static objects make unloading unsafe."""
    cdef tfcy_log log
    cdef bytes encoded = os.fsencode(path)
    if not encoded or b"\0" in encoded:
        raise error_type(f"cannot load {what}: {path!r} is not a path")
    log.length = 0
    cdef void *handle = tfcy_open(encoded, &log)
    if handle == NULL:
        raise error_type(f"cannot load {what} {path!r}: {take_text(&log)}")
    return handle


cdef void *find_symbol(void *handle, const char *name) noexcept:
    return tfcy_symbol(handle, name)


cdef void *reporter() noexcept:
    return <void *>tfcy_log_report


cdef str take_text(tfcy_log *log):
    """Empty the log, and give its distinct lines as one."""
    text = log.text[:log.length].decode("utf-8", "replace")
    log.length = 0
    return " ".join(dict.fromkeys([line.strip() for line in text.splitlines() if line.strip()]))


def _search():
    """Give the default library or None, and each place that was tried."""
    choice = os.environ.get(discovery.ENVIRONMENT_VARIABLE)
    if choice in defaults:
        return defaults[choice]
    tried = []
    for candidate in discovery.candidates(tfcy_avx_usable_or_moot()):
        if candidate.problem is None:
            library = Library.__new__(Library)
            explicit = candidate.origin == discovery.ENVIRONMENT_VARIABLE
            try:
                library._open(
                    discovery.loadable_path(candidate.path) if explicit else candidate.path
                )
            except LibraryError as error:
                candidate = candidate._replace(problem=str(error))
            else:
                return defaults.setdefault(choice, (library, (*tried, candidate)))
        tried.append(candidate)
    return None, tuple(tried)


cdef class Library:
    """A TFLite C library. Several can be used in one process.

    Parameters
    ----------
    path : str or path-like
        A ``libtensorflowlite_c``, or any library that exports the TFLite C API.

    Attributes
    ----------
    path : str
    version : str
        The TFLite version that the library reports.
    """

    def __init__(self, path):
        self._open(discovery.loadable_path(path))

    def _open(self, str path):
        if self.handle != NULL:
            raise LibraryError("a Library cannot be opened twice")
        self.handle = open_shared(path, "the TFLite library", LibraryError)
        self._missing = {}
        self.bind_all()
        lacking = self._missing.pop("core")
        if lacking:
            self._missing = None
            raise LibraryError(
                f"{path!r} is not a usable TFLite C library: it does not export {lacking[0]} "
                f"({len(lacking)} needed functions are missing). "
                "Use libtensorflowlite_c 2.17 or later."
            )
        self.path = path
        self.version = self.api.Version().decode("utf-8", "replace")

        # Banners and warnings bypass the error reporter, and no C function turns them off.
        cdef SetLogLevel set_level = <SetLogLevel>tfcy_symbol(
            self.handle,
            b"_ZN6tflite16logging_internal13MinimalLogger21SetMinimumLogSeverityENS_11LogSeverityE",
        )
        if set_level != NULL:
            set_level(LOG_SILENT)
            self._is_quiet = True

    @staticmethod
    def default():
        """Give the library that is used when none is named, opening it on first use.

        The search order is ``TFLITE_CY_LIBRARY``, the ``litert-lm-api`` wheel, then the system's
        ``tensorflowlite_c`` and ``tensorflow-lite``.
        """
        library, tried = _search()
        if library is None:
            details = "; ".join([f"{place.origin}: {place.problem}" for place in tried])
            raise LibraryError(
                f"no TFLite library could be loaded ({details}). Install litert-lm-api, or set "
                f"{discovery.ENVIRONMENT_VARIABLE} to the path of a libtensorflowlite_c."
            )
        return library

    def __repr__(self):
        return f"<Library {self.version} at {self.path!r}>"

    def __reduce__(self):
        return Library, (self.path,)

    def _verify(self, buffer):
        """Give the runtime's complaint about a model's bytes, or None."""
        cdef tfcy_log log
        log.length = 0
        cdef TfLiteModel *model = self.open_model(buffer, &log)
        if model == NULL:
            return take_text(&log) or "the flatbuffer verifier refused it"
        self.api.ModelDelete(model)
        return None

    cdef TfLiteModel *open_model(self, object buffer, tfcy_log *log) except? NULL:
        """The runtime borrows the bytes, so the caller keeps `buffer` alive and unchanged."""
        cdef Py_buffer view
        cdef TfLiteModel *model
        cdef void *report = reporter()
        self.require("core")
        PyObject_GetBuffer(buffer, &view, PyBUF_SIMPLE)
        with nogil:
            model = self.api.ModelCreateWithErrorReporter(view.buf, view.len, report, log)
        PyBuffer_Release(&view)
        return model

    cdef int require(self, str feature) except -1:
        if self._missing is None:
            raise LibraryError("this Library was never opened")
        lacking = self._missing.get(feature)
        if lacking:
            raise LibraryError(
                f"{self.path!r} does not support {feature}: it does not export "
                f"{', '.join(lacking)}. Choose another library with library=."
            )
        return 0

    cdef int bind(self, str feature, void *member, str name) except -1:
        cdef void *function = tfcy_symbol(self.handle, f"TfLite{name}".encode())
        (<void **>member)[0] = function
        lacking = self._missing.setdefault(feature, [])
        if function == NULL:
            lacking.append(f"TfLite{name}")
        return 0

    cdef int bind_all(self) except -1:
        cdef Api *api = &self.api

        feature = "core"
        self.bind(feature, &api.Version, "Version")
        self.bind(feature, &api.ModelCreateWithErrorReporter, "ModelCreateWithErrorReporter")
        self.bind(feature, &api.ModelDelete, "ModelDelete")
        self.bind(feature, &api.InterpreterOptionsCreate, "InterpreterOptionsCreate")
        self.bind(feature, &api.InterpreterOptionsDelete, "InterpreterOptionsDelete")
        self.bind(feature, &api.InterpreterOptionsSetNumThreads, "InterpreterOptionsSetNumThreads")
        self.bind(feature, &api.InterpreterOptionsSetErrorReporter,
                  "InterpreterOptionsSetErrorReporter")
        self.bind(feature, &api.InterpreterCreate, "InterpreterCreate")
        self.bind(feature, &api.InterpreterDelete, "InterpreterDelete")
        self.bind(feature, &api.InterpreterAllocateTensors, "InterpreterAllocateTensors")
        self.bind(feature, &api.InterpreterInvoke, "InterpreterInvoke")
        self.bind(feature, &api.InterpreterResizeInputTensor, "InterpreterResizeInputTensor")
        self.bind(feature, &api.InterpreterModifyGraphWithDelegate,
                  "InterpreterModifyGraphWithDelegate")
        self.bind(feature, &api.TensorType, "TensorType")
        self.bind(feature, &api.TensorNumDims, "TensorNumDims")
        self.bind(feature, &api.TensorDim, "TensorDim")
        self.bind(feature, &api.TensorByteSize, "TensorByteSize")
        self.bind(feature, &api.TensorData, "TensorData")
        self.bind(feature, &api.OpaqueTensorGetAllocationType, "OpaqueTensorGetAllocationType")
        self.bind(feature, &api.OpaqueTensorGetQuantization, "OpaqueTensorGetQuantization")
        self.bind(feature, &api.OpaqueContextGetOpaqueTensor, "OpaqueContextGetOpaqueTensor")
        self.bind(feature, &api.OpaqueContextAcquireSubgraphContext,
                  "OpaqueContextAcquireSubgraphContext")
        self.bind(feature, &api.OpaqueContextReleaseSubgraphContext,
                  "OpaqueContextReleaseSubgraphContext")

        feature = "XNNPACK"
        self.bind(feature, &api.XNNPackDelegateOptionsDefault, "XNNPackDelegateOptionsDefault")
        self.bind(feature, &api.XNNPackDelegateCreate, "XNNPackDelegateCreate")
        self.bind(feature, &api.XNNPackDelegateDelete, "XNNPackDelegateDelete")

        feature = "XNNPACK options"
        self.bind(feature, &api.XNNPackDelegateGetFlags, "XNNPackDelegateGetFlags")

        feature = "signatures"
        self.bind(feature, &api.InterpreterGetSignatureRunner, "InterpreterGetSignatureRunner")
        self.bind(feature, &api.SignatureRunnerResizeInputTensor,
                  "SignatureRunnerResizeInputTensor")
        self.bind(feature, &api.SignatureRunnerAllocateTensors, "SignatureRunnerAllocateTensors")
        self.bind(feature, &api.SignatureRunnerInvoke, "SignatureRunnerInvoke")
        self.bind(feature, &api.SignatureRunnerDelete, "SignatureRunnerDelete")

        feature = "cancellation"
        self.bind(feature, &api.InterpreterOptionsEnableCancellation,
                  "InterpreterOptionsEnableCancellation")
        self.bind(feature, &api.InterpreterCancel, "InterpreterCancel")

        feature = "variable reset"
        self.bind(feature, &api.InterpreterResetVariableTensors, "InterpreterResetVariableTensors")

        feature = "binding"
        self.bind(feature, &api.InterpreterSetCustomAllocationForTensor,
                  "InterpreterSetCustomAllocationForTensor")

        feature = "NNAPI"
        self.bind(feature, &api.InterpreterOptionsSetUseNNAPI, "InterpreterOptionsSetUseNNAPI")

        feature = "buffer handles"
        self.bind(feature, &api.SetAllowBufferHandleOutput, "SetAllowBufferHandleOutput")
        self.bind(feature, &api.InterpreterEnsureTensorDataIsReadable,
                  "InterpreterEnsureTensorDataIsReadable")

        feature = "profiling"
        self.bind(feature, &api.InterpreterOptionsSetTelemetryProfiler,
                  "InterpreterOptionsSetTelemetryProfiler")

        feature = "strings"
        self.bind(feature, &api.TensorRealloc, "TensorRealloc")

        feature = "free resizing"
        self.bind(feature, &api.IntArrayCreate, "IntArrayCreate")
        self.bind(feature, &api.OpaqueContextResizeTensor, "OpaqueContextResizeTensor")

        feature = "custom ops"
        self.bind(feature, &api.OperatorCreate, "OperatorCreate")
        self.bind(feature, &api.OperatorDelete, "OperatorDelete")
        self.bind(feature, &api.OperatorSetInitWithData, "OperatorSetInitWithData")
        self.bind(feature, &api.OperatorSetPrepareWithData, "OperatorSetPrepareWithData")
        self.bind(feature, &api.OperatorSetInvokeWithData, "OperatorSetInvokeWithData")
        self.bind(feature, &api.InterpreterOptionsAddOperator, "InterpreterOptionsAddOperator")
        self.bind(feature, &api.OpaqueTensorSetAllocationTypeToDynamic,
                  "OpaqueTensorSetAllocationTypeToDynamic")

        feature = "Python delegates"
        self.bind(feature, &api.OpaqueDelegateCreate, "OpaqueDelegateCreate")
        self.bind(feature, &api.OpaqueDelegateDelete, "OpaqueDelegateDelete")
        self.bind(feature, &api.OpaqueContextReplaceNodeSubsetsWithDelegateKernels,
                  "OpaqueContextReplaceNodeSubsetsWithDelegateKernels")

        # Where this one exists, TfLiteOperatorCreate has no fourth argument and drops the data.
        cdef void *with_data = tfcy_symbol(self.handle, b"TfLiteOperatorCreateWithData")
        if with_data != NULL:
            (<void **>&api.OperatorCreate)[0] = with_data

        self._missing["custom ops"] += self._missing["strings"] + self._missing["free resizing"]
        self._missing["Python delegates"] += self._missing["custom ops"]
        return 0
