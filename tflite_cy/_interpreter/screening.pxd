"""Screens real values on their way into a quantized input, by the rule in `_quantize/refusal.py`.

`screen` quantizes, and says whether there is any doubt. Only then does `judge` run Python code.
"""

from tflite_cy._arrays.type_codes cimport FLOAT32
from tflite_cy._quantize.functions cimport TFLQ_FEW_VALUES, screen_into
from tflite_cy._runtime.tensor_memory cimport Place, TensorMemory, Transfer


cdef enum:
    # In place of a number of rows: the call is no batch, so the input's shape decides.
    NO_BATCH = 0


cdef inline bint quantizes(const Transfer *transfer) noexcept nogil:
    return transfer.real_type > 0 and transfer.place.affine.type != FLOAT32


cdef inline Py_ssize_t row_length(const Place *place, Py_ssize_t rows) noexcept nogil:
    """How many values are judged together. Outside a batch, a short row could be an outlier."""
    if rows != NO_BATCH:
        return place.size if rows == 1 else place.size // rows
    if place.stacks_samples and place.ndim > 1 and place.dims[0] > 1:
        if place.size >= TFLQ_FEW_VALUES * place.dims[0]:
            return place.size // place.dims[0]
    return place.size


cdef inline bint screen(const Transfer *transfer, char *target, Py_ssize_t rows) noexcept nogil:
    """For a transfer that `quantizes`, fill `target` as `move_in` would fill the tensor."""
    cdef Place *place = transfer.place
    return screen_into(
        transfer.host, transfer.real_type, target, place.size, row_length(place, rows),
        &place.affine, &transfer.normalization if transfer.normalization.channels else NULL,
    )


cdef inline int judge(TensorMemory memory, object reals, Py_ssize_t rows, str note) except -1:
    """Raise `RangeError` if the rule refuses `reals`. A batch names the row itself."""
    from tflite_cy._quantize.refusal import check
    from tflite_cy.errors import RangeError

    if memory.place.size == 0:
        return 0
    count = memory.place.size // row_length(&memory.place, rows)
    try:
        check(memory, reals, memory.current_shape(), count, note)
    except RangeError as error:
        if rows == NO_BATCH and count > 1:
            error.args = (f"row {error._row}: {error}",)
        raise
    return 0
