from tflite_cy._library.capi cimport TfLiteTensor


cdef extern from "_library/structs.h" nogil:
    enum: TFLK_AFFINE

    ctypedef struct tflk_ints:
        int size
        int *at

    ctypedef struct tflk_floats:
        int size
        float *at

    ctypedef struct tflk_affine:
        tflk_floats *scales
        tflk_ints *zero_points
        int axis

    ctypedef struct tflk_tensor:
        void *data
        tflk_ints *dims
        int memory
        size_t bytes
        int quantization_kind "quantization.kind"
        tflk_affine *affine "quantization.affine"

    ctypedef struct tflk_context:
        int (*resize)(tflk_context *, tflk_tensor *, tflk_ints *) noexcept
        int (*acquire_subgraph)(tflk_context *, int, tflk_context **) noexcept
        int (*release_subgraph)(tflk_context *, int) noexcept

    tflk_tensor *tflk_tensor_at(tflk_context *, int index)
    tflk_ints *tflk_new_dims(tflk_context *, bint is_older, int rank)
    void tflk_make_dynamic(tflk_tensor *)
    bint tflk_reserve(tflk_context *, bint is_older, tflk_tensor *, size_t nbytes)


cdef inline tflk_tensor *members(TfLiteTensor *tensor) noexcept nogil:
    return <tflk_tensor *>tensor
