"""Scratch memory that kernels can allocate without the GIL: growable buffers and arenas."""

from libc.stdint cimport uintptr_t
from libc.stdlib cimport calloc, free, malloc, realloc


cdef enum:
    CACHE_LINE_BYTES = 64
    LINK_BYTES = 8
    # The link to the previous chunk, the alignment padding, and one cache line after the data.
    CHUNK_OVERHEAD_BYTES = LINK_BYTES + 2 * CACHE_LINE_BYTES

cdef struct GrowableBuffer:
    void* data
    size_t capacity_bytes


cdef inline int raise_memory_error(size_t byte_count) except -1 nogil:
    with gil:
        raise MemoryError(f"fasttree could not allocate {byte_count:,} bytes.")


cdef inline void* reserve_buffer(GrowableBuffer* buffer, size_t byte_count) except NULL nogil:
    """Grow `buffer` to more than `byte_count` bytes, keeping its contents, and return its data."""
    cdef void* data
    if byte_count >= buffer.capacity_bytes:
        byte_count += byte_count // 2 + 64
        data = realloc(buffer.data, byte_count)
        if data == NULL:
            raise_memory_error(byte_count)
        buffer.data, buffer.capacity_bytes = data, byte_count
    return buffer.data


# A linked list of allocations that are freed together. Each starts with the previous one's address.
cdef struct Arena:
    void* last_chunk


cdef inline void push_chunk(Arena* arena, void* chunk) noexcept nogil:
    (<void**>chunk)[0] = arena.last_chunk
    arena.last_chunk = chunk


cdef inline void* pop_chunk(Arena* arena) noexcept nogil:
    cdef void* chunk = arena.last_chunk
    arena.last_chunk = (<void**>chunk)[0]
    return chunk


cdef inline void* acquire_chunk(Arena* free_list, size_t byte_count) except NULL nogil:
    """Pop a chunk of `byte_count` bytes from `free_list`, or allocate one. The caller owns it."""
    cdef void* chunk = pop_chunk(free_list) if free_list.last_chunk != NULL else malloc(byte_count)
    if chunk == NULL:
        raise_memory_error(byte_count)
    return chunk


cdef inline void* register_chunk(Arena* arena, void* chunk, size_t byte_count) except NULL nogil:
    """Add `chunk` to `arena`, and return its first cache-aligned address after the link."""
    if chunk == NULL:
        raise_memory_error(byte_count)
    push_chunk(arena, chunk)
    cdef uintptr_t unaligned = <uintptr_t>chunk + LINK_BYTES + CACHE_LINE_BYTES
    return <void*>(unaligned // CACHE_LINE_BYTES * CACHE_LINE_BYTES)


cdef inline void* allocate_zeroed(Arena* arena, size_t byte_count) except NULL nogil:
    """Return zeroed, cache-aligned memory. SIMD loops may overrun it by one cache line."""
    return register_chunk(arena, calloc(byte_count + CHUNK_OVERHEAD_BYTES, 1), byte_count)


cdef inline void* allocate_uninitialized(Arena* arena, size_t byte_count) except NULL nogil:
    return register_chunk(arena, malloc(byte_count + CHUNK_OVERHEAD_BYTES), byte_count)


cdef inline void free_arena(Arena* arena) noexcept nogil:
    while arena.last_chunk != NULL:
        free(pop_chunk(arena))
