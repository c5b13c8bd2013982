"""Checked pointers into numpy arrays: the boundary between Python and the kernels.

Kernels index raw pointers, so every pointer comes from an accessor that checks the array first::

    cdef const double* weight_data = get_float64_data(weights, row_count, "weights")
    cdef int32_t* leaf_data = get_writable_int32_data(leaves, row_count, "leaves")
    cdef const uint32_t* row_data = get_uint32_data(rows, row_count, "rows", allow_none=True)
    cdef const BinEntry* entry_data = <const BinEntry*>get_struct_data(
        entries, entry_count, sizeof(BinEntry), "entries"
    )

The second argument is the number of elements that the kernel will access, and `name` identifies the
array in error messages. An accessor raises TypeError unless it gets an array of its dtype in native
byte order, and ValueError if the array is too short, misaligned or not C-contiguous. The array may
have any shape. The `get_writable_` forms also reject read-only arrays. With `allow_none=True`, None
gives NULL. The uint8 accessors also accept bool arrays.

Other layouts have accessors too: `get_raw_data` for memory whose dtype is irrelevant,
`get_strided_data` for input columns, and `get_matrix_data` for matrices with padded rows.

The checks read the array's header and take a few nanoseconds. They need the GIL. The caller must
hold a reference to the array for as long as it uses the pointer.
"""

cimport numpy as cnp
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint32_t


cdef extern from "numpy/arrayobject.h":
    int PyArray_ImportNumPyAPI() except -1

# The character codes of numpy's dtype.kind.
cdef enum DtypeKind:
    ANY_KIND = 0
    STRUCT_KIND = 86
    BOOL_KIND = 98
    FLOAT_KIND = 102
    SIGNED_KIND = 105
    UNSIGNED_KIND = 117

cdef enum:
    READABLE = cnp.NPY_ARRAY_ALIGNED | cnp.NPY_ARRAY_C_CONTIGUOUS
    WRITABLE = READABLE | cnp.NPY_ARRAY_WRITEABLE


cdef inline bint has_dtype(array, DtypeKind kind, Py_ssize_t item_size) noexcept:
    """Return whether `array` is an ndarray of this dtype, in native byte order."""
    if not isinstance(array, cnp.ndarray) or not cnp.PyArray_ISNOTSWAPPED(<cnp.ndarray>array):
        return False
    cdef char actual_kind = (<cnp.ndarray>array).descr.kind
    if kind == ANY_KIND:
        return actual_kind != c"O"
    return cnp.PyArray_ITEMSIZE(<cnp.ndarray>array) == item_size and (
        actual_kind == kind or (actual_kind == BOOL_KIND and kind == UNSIGNED_KIND)
    )


cdef inline int raise_dtype_error(
    array, DtypeKind kind, Py_ssize_t item_size, const char* name
) except -1:
    if kind == ANY_KIND:
        expected = "numbers"
    elif kind == STRUCT_KIND:
        expected = f"{item_size}-byte structs"
    else:
        prefix = "float" if kind == FLOAT_KIND else "int" if kind == SIGNED_KIND else "uint"
        expected = f"{prefix}{8 * item_size}"
    actual = f"dtype {array.dtype}" if isinstance(array, cnp.ndarray) else type(array).__name__
    raise TypeError(f"{name.decode()} must be an array of {expected}, got {actual}.")


cdef inline int raise_flag_error(int missing_flags, const char* name) except -1:
    if missing_flags & cnp.NPY_ARRAY_ALIGNED:
        raise ValueError(f"{name.decode()} must be aligned in memory.")
    if missing_flags & cnp.NPY_ARRAY_C_CONTIGUOUS:
        raise ValueError(f"{name.decode()} must be C-contiguous.")
    raise ValueError(f"{name.decode()} must be writable, got a read-only array.")


cdef inline int raise_size_error(
    Py_ssize_t size, Py_ssize_t min_size, const char* unit, const char* name
) except -1:
    raise ValueError(f"{name.decode()} must have at least {min_size} {unit.decode()}, got {size}.")


cdef inline int check_dtype_and_flags(
    array, DtypeKind kind, Py_ssize_t item_size, int flags, const char* name
) except -1:
    PyArray_ImportNumPyAPI()  # PyArray_ITEMSIZE needs it; only a module's first call does any work
    if not has_dtype(array, kind, item_size):
        raise_dtype_error(array, kind, item_size, name)
    if flags & ~cnp.PyArray_FLAGS(<cnp.ndarray>array):
        raise_flag_error(flags & ~cnp.PyArray_FLAGS(<cnp.ndarray>array), name)
    return 0


cdef inline void* get_checked_data(
    array, Py_ssize_t count, const char* name, bint allow_none,
    DtypeKind kind, Py_ssize_t item_size, int flags,
) except? NULL:
    """Check a contiguous array and return its data. For ANY_KIND, `count` is in bytes."""
    cdef Py_ssize_t size = 1
    cdef int axis
    if allow_none and array is None:
        return NULL
    check_dtype_and_flags(array, kind, item_size, flags, name)
    for axis in range(cnp.PyArray_NDIM(<cnp.ndarray>array)):
        size *= cnp.PyArray_DIM(<cnp.ndarray>array, axis)
    if kind == ANY_KIND:
        size *= cnp.PyArray_ITEMSIZE(<cnp.ndarray>array)
    if size < count:
        raise_size_error(size, count, "bytes" if kind == ANY_KIND else "elements", name)
    return cnp.PyArray_DATA(<cnp.ndarray>array)


cdef inline const void* get_struct_data(
    array, Py_ssize_t count, Py_ssize_t struct_size, const char* name, bint allow_none=False
) except? NULL:
    """Return the data of a structured array. struct_dtype.pxd derives its dtype from the struct."""
    return get_checked_data(array, count, name, allow_none, STRUCT_KIND, struct_size, READABLE)


cdef inline void* get_writable_struct_data(
    array, Py_ssize_t count, Py_ssize_t struct_size, const char* name, bint allow_none=False
) except? NULL:
    return get_checked_data(array, count, name, allow_none, STRUCT_KIND, struct_size, WRITABLE)


cdef inline const void* get_raw_data(
    array, Py_ssize_t byte_count, const char* name, bint allow_none=False
) except? NULL:
    """Return the data of an array of any dtype, such as scratch memory or serialized structs."""
    return get_checked_data(array, byte_count, name, allow_none, ANY_KIND, 0, READABLE)


cdef inline void* get_writable_raw_data(
    array, Py_ssize_t byte_count, const char* name, bint allow_none=False
) except? NULL:
    return get_checked_data(array, byte_count, name, allow_none, ANY_KIND, 0, WRITABLE)


cdef inline int check_shape(
    cnp.ndarray array, Py_ssize_t row_count, Py_ssize_t column_count, const char* name
) except -1:
    """Check the minimum shape of a matrix. A vector counts as one column."""
    if array.ndim != 1 and array.ndim != 2:
        raise ValueError(f"{name.decode()} must have 1 or 2 dimensions, got {array.ndim}.")
    cdef Py_ssize_t actual_column_count = array.shape[1] if array.ndim == 2 else 1
    if array.shape[0] < row_count:
        raise_size_error(array.shape[0], row_count, "rows", name)
    if actual_column_count < column_count:
        raise_size_error(actual_column_count, column_count, "columns", name)
    return 0


cdef inline const char* get_strided_data(
    array, Py_ssize_t row_count, Py_ssize_t column_count, const char* name
) except? NULL:
    """Return the data of a vector or matrix of float32, float64 or integers, with any strides."""
    check_dtype_and_flags(array, ANY_KIND, 0, cnp.NPY_ARRAY_ALIGNED, name)
    cdef char kind = (<cnp.ndarray>array).descr.kind
    if not (
        kind == SIGNED_KIND or kind == UNSIGNED_KIND
        or has_dtype(array, FLOAT_KIND, 8) or has_dtype(array, FLOAT_KIND, 4)
    ):
        raise TypeError(
            f"{name.decode()} must be an array of float32, float64 or integers, "
            f"got dtype {array.dtype}."
        )
    check_shape(<cnp.ndarray>array, row_count, column_count, name)
    return cnp.PyArray_BYTES(<cnp.ndarray>array)


cdef inline void* get_matrix_data(
    array, Py_ssize_t row_count, Py_ssize_t column_count, DtypeKind kind, Py_ssize_t item_size,
    const char* name, bint is_writable=False,
) except? NULL:
    """Return the data of a matrix whose rows are contiguous and `array.strides[0]` bytes apart."""
    cdef int flags = cnp.NPY_ARRAY_ALIGNED | (cnp.NPY_ARRAY_WRITEABLE if is_writable else 0)
    check_dtype_and_flags(array, kind, item_size, flags, name)
    check_shape(<cnp.ndarray>array, row_count, column_count, name)
    if row_count and column_count > 1 and cnp.PyArray_STRIDE(<cnp.ndarray>array, 1) != item_size:
        raise ValueError(f"{name.decode()} must have contiguous rows, got strides {array.strides}.")
    return cnp.PyArray_DATA(<cnp.ndarray>array)


cdef inline const float* get_float32_data(
    array, Py_ssize_t count, const char* name, bint allow_none=False
) except? NULL:
    return <float*>get_checked_data(array, count, name, allow_none, FLOAT_KIND, 4, READABLE)


cdef inline float* get_writable_float32_data(
    array, Py_ssize_t count, const char* name, bint allow_none=False
) except? NULL:
    return <float*>get_checked_data(array, count, name, allow_none, FLOAT_KIND, 4, WRITABLE)


cdef inline const double* get_float64_data(
    array, Py_ssize_t count, const char* name, bint allow_none=False
) except? NULL:
    return <double*>get_checked_data(array, count, name, allow_none, FLOAT_KIND, 8, READABLE)


cdef inline double* get_writable_float64_data(
    array, Py_ssize_t count, const char* name, bint allow_none=False
) except? NULL:
    return <double*>get_checked_data(array, count, name, allow_none, FLOAT_KIND, 8, WRITABLE)


cdef inline const int8_t* get_int8_data(
    array, Py_ssize_t count, const char* name, bint allow_none=False
) except? NULL:
    return <int8_t*>get_checked_data(array, count, name, allow_none, SIGNED_KIND, 1, READABLE)


cdef inline int8_t* get_writable_int8_data(
    array, Py_ssize_t count, const char* name, bint allow_none=False
) except? NULL:
    return <int8_t*>get_checked_data(array, count, name, allow_none, SIGNED_KIND, 1, WRITABLE)


cdef inline const int16_t* get_int16_data(
    array, Py_ssize_t count, const char* name, bint allow_none=False
) except? NULL:
    return <int16_t*>get_checked_data(array, count, name, allow_none, SIGNED_KIND, 2, READABLE)


cdef inline int16_t* get_writable_int16_data(
    array, Py_ssize_t count, const char* name, bint allow_none=False
) except? NULL:
    return <int16_t*>get_checked_data(array, count, name, allow_none, SIGNED_KIND, 2, WRITABLE)


cdef inline const int32_t* get_int32_data(
    array, Py_ssize_t count, const char* name, bint allow_none=False
) except? NULL:
    return <int32_t*>get_checked_data(array, count, name, allow_none, SIGNED_KIND, 4, READABLE)


cdef inline int32_t* get_writable_int32_data(
    array, Py_ssize_t count, const char* name, bint allow_none=False
) except? NULL:
    return <int32_t*>get_checked_data(array, count, name, allow_none, SIGNED_KIND, 4, WRITABLE)


cdef inline const int64_t* get_int64_data(
    array, Py_ssize_t count, const char* name, bint allow_none=False
) except? NULL:
    return <int64_t*>get_checked_data(array, count, name, allow_none, SIGNED_KIND, 8, READABLE)


cdef inline int64_t* get_writable_int64_data(
    array, Py_ssize_t count, const char* name, bint allow_none=False
) except? NULL:
    return <int64_t*>get_checked_data(array, count, name, allow_none, SIGNED_KIND, 8, WRITABLE)


cdef inline const Py_ssize_t* get_intp_data(
    array, Py_ssize_t count, const char* name, bint allow_none=False
) except? NULL:
    return <Py_ssize_t*>get_checked_data(
        array, count, name, allow_none, SIGNED_KIND, sizeof(Py_ssize_t), READABLE
    )


cdef inline Py_ssize_t* get_writable_intp_data(
    array, Py_ssize_t count, const char* name, bint allow_none=False
) except? NULL:
    return <Py_ssize_t*>get_checked_data(
        array, count, name, allow_none, SIGNED_KIND, sizeof(Py_ssize_t), WRITABLE
    )


cdef inline const uint8_t* get_uint8_data(
    array, Py_ssize_t count, const char* name, bint allow_none=False
) except? NULL:
    return <uint8_t*>get_checked_data(array, count, name, allow_none, UNSIGNED_KIND, 1, READABLE)


cdef inline uint8_t* get_writable_uint8_data(
    array, Py_ssize_t count, const char* name, bint allow_none=False
) except? NULL:
    return <uint8_t*>get_checked_data(array, count, name, allow_none, UNSIGNED_KIND, 1, WRITABLE)


cdef inline const uint32_t* get_uint32_data(
    array, Py_ssize_t count, const char* name, bint allow_none=False
) except? NULL:
    return <uint32_t*>get_checked_data(array, count, name, allow_none, UNSIGNED_KIND, 4, READABLE)


cdef inline uint32_t* get_writable_uint32_data(
    array, Py_ssize_t count, const char* name, bint allow_none=False
) except? NULL:
    return <uint32_t*>get_checked_data(array, count, name, allow_none, UNSIGNED_KIND, 4, WRITABLE)
