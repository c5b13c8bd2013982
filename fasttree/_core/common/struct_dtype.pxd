"""Derive a numpy dtype from a C struct, so that the layout of the struct is defined only once.

A module that shares an array of structs with Python exports the dtype like this::

    cdef BinEntry entry
    BIN_ENTRY_DTYPE = make_struct_dtype(
        &entry, sizeof(entry),
        [describe_field("key", &entry.key), describe_field("row", &entry.row)],
    )

The compiler supplies the size of the struct, and the type and offset of each field. Only the fields
that Python reads or writes need to be listed. Kernels access the array with `get_struct_data`.
"""

from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t


ctypedef fused field_t:
    float
    double
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t
    Py_ssize_t
    bint


cdef inline tuple describe_field(str name, field_t* field):
    """Return the name, dtype string and address of a numeric field."""
    kind = "f" if <field_t>0.5 == 0.5 else "i" if <field_t>-1 < 0 else "u"
    return name, f"{kind}{sizeof(field_t)}", <size_t>field


cdef inline tuple describe_pointer_field(str name, const void* field):
    """Return the name, dtype string and address of a pointer field, which numpy sees as uintp."""
    return name, f"u{sizeof(void*)}", <size_t>field


cdef inline object make_struct_dtype(const void* instance, Py_ssize_t struct_size, list fields):
    """Return the dtype of the struct at `instance`, with `fields` from `describe_field`."""
    import numpy

    names, formats, offsets = [], [], []
    for name, dtype_string, address in fields:
        names.append(name)
        formats.append(dtype_string)
        offsets.append(address - <size_t>instance)
    return numpy.dtype(
        {"names": names, "formats": formats, "offsets": offsets, "itemsize": struct_size}, True
    )
