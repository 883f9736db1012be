from .capi cimport Api, TfLiteModel, tfcy_log


cdef class Library:
    cdef Api api
    cdef readonly str path
    cdef readonly str version
    cdef readonly object _capabilities
    cdef readonly dict _missing     # feature -> the functions that it lacks
    cdef bint _is_quiet             # whether its logger could be turned off
    cdef void *handle

    cdef int bind_all(self) except -1
    cdef bint may_look_for_flex(self) noexcept
    cdef int require(self, str feature) except -1
    cdef TfLiteModel *open_model(self, object buffer, tfcy_log *log) except? NULL


cdef void *open_shared(str path, str what, object error_type, bint keeps_gil) except NULL
cdef void *find_symbol(void *handle, const char *name) noexcept
cdef void *reporter() noexcept
cdef str take_text(tfcy_log *log)
