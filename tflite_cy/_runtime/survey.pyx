"""Questions to a throwaway interpreter: what a delegate would take, and what a model gives."""

cimport cython
from libc.string cimport memcpy

from tflite_cy._library.capi cimport members
from tflite_cy._library.structs cimport (
    DELEGATE_ALLOWS_DYNAMIC_TENSORS,
    STATUS_ERROR,
    STATUS_OK,
    listed,
    tflk_context,
    tflk_delegate,
    tflk_ints,
    tflk_node_replacer,
    tflk_registration,
    tflk_tensor,
)

from .delegates cimport Handle
from .interpreter cimport NativeInterpreter

from tflite_cy.errors import DelegateError, InvokeError


@cython.final
@cython.no_gc
cdef class Survey:
    """A delegate that calls another, and notes the nodes that it asks to replace."""

    cdef tflk_delegate delegate
    cdef tflk_context *context
    cdef Handle surveyed
    cdef tuple nodes


cdef int note_nodes(
    tflk_context *context, tflk_registration _, const tflk_ints *nodes, tflk_delegate *surveyed
) noexcept with gil:
    try:
        (<Survey>surveys[<size_t>context]).nodes = listed(nodes)
    except MemoryError:
        return STATUS_ERROR
    return STATUS_OK


cdef int ask(tflk_context *context, tflk_delegate *delegate) noexcept with gil:
    cdef Survey self = <Survey>delegate.data
    cdef tflk_delegate *surveyed = <tflk_delegate *>self.surveyed.pointer
    cdef tflk_node_replacer real = context.replace_nodes
    if context != self.context:
        return STATUS_OK
    context.replace_nodes = note_nodes
    status = surveyed.prepare(context, surveyed)
    context.replace_nodes = real
    return status


# Those under way, by their contexts.
cdef dict surveys = {}


def nodes_chosen_by(Handle delegate not None, NativeInterpreter native not None, int subgraph):
    """Give the nodes that XNNPACK would take. It builds nothing, so this is quick."""
    cdef Survey survey = Survey.__new__(Survey)
    survey.context, survey.surveyed, survey.nodes = native.contexts[subgraph], delegate, ()
    survey.delegate.data, survey.delegate.prepare = <void *>survey, ask
    survey.delegate.flags = DELEGATE_ALLOWS_DYNAMIC_TENSORS
    native.hold(survey)
    surveys[<size_t>survey.context] = survey
    try:
        if native.modify_graph(&survey.delegate) != STATUS_OK:
            raise DelegateError(f"{delegate.label} cannot take this graph: {native.take_log()}")
    finally:
        del surveys[<size_t>survey.context]
    return survey.nodes


def run_on_bytes(NativeInterpreter native not None, feeds):
    """Run the main graph on each list of inputs, and give each list of outputs."""
    cdef tflk_tensor *tensor
    cdef bytes given
    graph, runs = native.layout.subgraphs[0], []
    if native.allocate(0) != STATUS_OK:
        raise InvokeError(native.take_log())
    for feed in feeds:
        for index, given in zip(graph.inputs, feed, strict=True):
            tensor = members(native.tensor(0, index))
            if tensor.bytes != <size_t>len(given) or tensor.data == NULL:
                raise InvokeError(f"input {index} has {tensor.bytes} bytes, not {len(given)}")
            memcpy(tensor.data, <const char *>given, tensor.bytes)
        if native.invoke(0) != STATUS_OK:
            raise InvokeError(native.take_log())
        outputs = []
        for index in graph.outputs:
            tensor = members(native.tensor(0, index))
            outputs.append((<char *>tensor.data)[:tensor.bytes])
        runs.append(outputs)
    return runs
