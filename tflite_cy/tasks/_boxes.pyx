"""Decodes and suppresses a raw head's boxes, without the GIL."""

cimport numpy as cnp
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport INT32_MAX, int32_t, uint8_t
from libc.string cimport memset

from tflite_cy._system.cpu cimport TFCY_AVX2, TFCY_NEON, usable_features

cnp.import_array()


cdef extern from "tasks/boxes.h" nogil:
    ctypedef enum tflb_type:
        TFLB_FLOAT32, TFLB_INT8, TFLB_UINT8

    ctypedef struct tflb_head:
        const void *values
        tflb_type type
        float scale
        int32_t zero_point
        Py_ssize_t places, channels
        bint channels_first

    ctypedef struct tflb_filter:
        float threshold, iou
        const uint8_t *wanted
        Py_ssize_t most
        bint uses_simd

    ctypedef struct tflb_box:
        float left, top, right, bottom, score
        int32_t class_index, place

    Py_ssize_t tflb_decode_anchors(
        const tflb_head *head, Py_ssize_t classes, bint has_objectness, const tflb_filter *filter,
        void *scratch, tflb_box *boxes,
    )
    bint tflb_has_centre_beyond(const tflb_head *head, float limit)
    Py_ssize_t tflb_decode_cells(
        const tflb_head *head, Py_ssize_t width, const tflb_filter *filter, void *scratch,
        tflb_box *boxes,
    )


# A point that lies further out than this is in pixels, since no fraction of the input does.
cdef float largest_fraction = 3
LARGEST_FRACTION = largest_fraction


cdef struct Work:
    tflb_head head
    tflb_filter filter
    tflb_box *boxes  # The one allocation. The scratch and the wanted classes follow the boxes.
    void *scratch


def decode_anchors(cnp.ndarray values not None, quantization, form, size, selection):
    """Decode YOLO's anchors, for an input of that width and height.

    `form` says whether the channels come first, how many classes there are, and whether there is
    an objectness.
    """
    cdef Work work
    cdef bint channels_first, has_objectness
    cdef Py_ssize_t classes
    cdef double width, height
    (channels_first, classes, has_objectness), (width, height) = form, size
    cdef Py_ssize_t count
    if cnp.PyArray_NDIM(values) != 3 or cnp.PyArray_DIM(values, 0) != 1:
        raise ValueError("the head must have the shape [1, rows, columns]")
    work.head.channels_first = channels_first
    work.head.channels = cnp.PyArray_DIM(values, 1 if channels_first else 2)
    work.head.places = cnp.PyArray_DIM(values, 2 if channels_first else 1)
    if not 0 < classes <= work.head.channels - 4 - has_objectness:
        raise ValueError(f"the head has no room for {classes} classes")
    start(&work, values, quantization, selection, work.head.places)
    try:
        with nogil:
            count = tflb_decode_anchors(
                &work.head, classes, has_objectness, &work.filter, work.scratch, work.boxes
            )
            if not (count and tflb_has_centre_beyond(&work.head, largest_fraction)):
                width = height = 1
        return as_arrays(work.boxes, count, width, height)
    finally:
        PyMem_Free(work.boxes)


def decode_cells(cnp.ndarray values not None, quantization, selection):
    """Decode FOMO's grid."""
    cdef Work work
    cdef Py_ssize_t count, height, width
    if cnp.PyArray_NDIM(values) != 4 or cnp.PyArray_DIM(values, 0) != 1:
        raise ValueError("the head must have the shape [1, height, width, classes]")
    height, width = cnp.PyArray_DIM(values, 1), cnp.PyArray_DIM(values, 2)
    work.head.channels_first = False
    work.head.places, work.head.channels = height * width, cnp.PyArray_DIM(values, 3)
    start(&work, values, quantization, selection, cnp.PyArray_SIZE(values))
    try:
        with nogil:
            count = tflb_decode_cells(&work.head, width, &work.filter, work.scratch, work.boxes)
        return as_arrays(work.boxes, count, width, height)
    finally:
        PyMem_Free(work.boxes)


cdef int start(Work *work, cnp.ndarray values, quantization, selection, size_t room) except -1:
    """Check all that the loops trust, and take memory with `room` for that many boxes."""
    cdef int kind = cnp.PyArray_TYPE(values)
    cdef Py_ssize_t index, channels = work.head.channels
    cdef uint8_t *is_wanted
    if not (cnp.PyArray_ISCARRAY_RO(values) and 0 < cnp.PyArray_SIZE(values) <= INT32_MAX // 64):
        raise ValueError("the head is empty, too large or not contiguous")
    work.head.values = cnp.PyArray_DATA(values)
    if kind == cnp.NPY_FLOAT32:
        work.head.type = TFLB_FLOAT32
    elif kind in (cnp.NPY_INT8, cnp.NPY_UINT8):
        work.head.type = TFLB_INT8 if kind == cnp.NPY_INT8 else TFLB_UINT8
        work.head.scale, work.head.zero_point = quantization[0], <short>quantization[1]
    else:
        raise TypeError("the head must be float32, int8 or uint8")
    work.filter.threshold, work.filter.iou, wanted, work.filter.most = selection
    work.filter.wanted = NULL
    work.filter.uses_simd = usable_features & (TFCY_AVX2 | TFCY_NEON) != 0

    cdef size_t boxes_size = room * sizeof(tflb_box)
    cdef size_t scratch_size = 2 * sizeof(int32_t) * work.head.places
    work.boxes = <tflb_box *>PyMem_Malloc(boxes_size + scratch_size + channels)
    if work.boxes == NULL:
        raise MemoryError()
    work.scratch = <char *>work.boxes + boxes_size
    if wanted is None:
        return 0
    work.filter.wanted = is_wanted = <uint8_t *>work.scratch + scratch_size
    memset(is_wanted, 0, channels)
    try:
        for index in wanted:
            if 0 <= index < channels:
                is_wanted[index] = True
    except BaseException:
        PyMem_Free(work.boxes)
        raise
    return 0


cdef tuple as_arrays(const tflb_box *boxes, Py_ssize_t count, double width, double height):
    """Give the edges as fractions of that size, the scores, the classes and the places."""
    cdef cnp.npy_intp shape[2]
    shape[0], shape[1] = max(count, 0), 4
    cdef cnp.ndarray edges = cnp.PyArray_EMPTY(2, shape, cnp.NPY_FLOAT64, False)
    cdef cnp.ndarray scores = cnp.PyArray_EMPTY(1, shape, cnp.NPY_FLOAT32, False)
    cdef cnp.ndarray classes = cnp.PyArray_EMPTY(1, shape, cnp.NPY_INTP, False)
    cdef cnp.ndarray places = cnp.PyArray_EMPTY(1, shape, cnp.NPY_INTP, False)
    cdef double *edge = <double *>cnp.PyArray_DATA(edges)
    cdef Py_ssize_t at
    for at in range(count):
        edge[4 * at], edge[4 * at + 1] = boxes[at].left / width, boxes[at].top / height
        edge[4 * at + 2], edge[4 * at + 3] = boxes[at].right / width, boxes[at].bottom / height
        (<float *>cnp.PyArray_DATA(scores))[at] = boxes[at].score
        (<cnp.npy_intp *>cnp.PyArray_DATA(classes))[at] = boxes[at].class_index
        (<cnp.npy_intp *>cnp.PyArray_DATA(places))[at] = boxes[at].place
    return edges, scores, classes, places
