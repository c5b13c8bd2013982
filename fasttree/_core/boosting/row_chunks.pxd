"""The assignment of rows to threads in a pass over all rows.

A chunk is ROWS_PER_CHUNK consecutive rows, and a stripe is several consecutive chunks. The stripes
are assigned round-robin to shards, and each shard is processed by one thread. A thread that has
finished its shard steals stripes from the end of the next shard, so a faster core gets more rows.
"""

from libc.stdint cimport int64_t

from fasttree._core.boosting.loss_kernels cimport ROWS_PER_CHUNK
from fasttree._core.common.arena cimport Arena, allocate_zeroed
from fasttree._core.common.spin_pool cimport COUNTER_STRIDE_WORDS, try_decrement


cdef enum:
    STRIPES_PER_SHARD = 32  # long stripes help the prefetcher, and many stripes balance the load
    MAX_STOLEN_STRIPES = 4  # limits the capacity that each shard reserves for stolen rows

cdef struct ChunkSchedule:
    Py_ssize_t row_count
    Py_ssize_t shard_count
    Py_ssize_t rows_per_stripe  # a multiple of ROWS_PER_CHUNK
    int64_t* unclaimed_stripe_counts  # [shard * COUNTER_STRIDE_WORDS], in the current pass

# The position of one thread in a pass.
cdef struct ChunkIterator:
    Py_ssize_t shard_index
    Py_ssize_t start  # the first row of the current chunk
    Py_ssize_t row_count  # of the current chunk
    Py_ssize_t claimed_stripe_count
    Py_ssize_t stolen_stripe_count


cdef inline Py_ssize_t count_row_chunks(const ChunkSchedule* schedule) noexcept nogil:
    return (schedule.row_count - 1) // ROWS_PER_CHUNK + 1


cdef inline Py_ssize_t count_shard_stripes(
    const ChunkSchedule* schedule, Py_ssize_t shard_index
) noexcept nogil:
    cdef Py_ssize_t last_stripe = (schedule.row_count - 1) // schedule.rows_per_stripe
    return (last_stripe + schedule.shard_count - shard_index) // schedule.shard_count


cdef inline Py_ssize_t get_max_shard_rows(const ChunkSchedule* schedule) noexcept nogil:
    """Return the maximum number of rows that one thread can visit in a pass."""
    cdef Py_ssize_t stripe_count = count_shard_stripes(schedule, 0) + MAX_STOLEN_STRIPES
    return min(stripe_count * schedule.rows_per_stripe, schedule.row_count)


cdef inline int init_chunk_schedule(
    ChunkSchedule* schedule, Arena* arena, Py_ssize_t row_count, Py_ssize_t shard_count
) except -1 nogil:
    schedule.row_count, schedule.shard_count = row_count, shard_count
    schedule.rows_per_stripe = ROWS_PER_CHUNK * (
        count_row_chunks(schedule) // (shard_count * STRIPES_PER_SHARD) + 1
    )
    schedule.unclaimed_stripe_counts = <int64_t*>allocate_zeroed(
        arena, shard_count * COUNTER_STRIDE_WORDS * sizeof(int64_t)
    )
    return 0


cdef inline void reset_stripe_claims(const ChunkSchedule* schedule) noexcept nogil:
    """Mark all stripes as unclaimed. This must precede each pass."""
    cdef Py_ssize_t i
    for i in range(schedule.shard_count):
        schedule.unclaimed_stripe_counts[i * COUNTER_STRIDE_WORDS] = count_shard_stripes(
            schedule, i
        )


cdef inline bint try_claim_stripe(
    const ChunkSchedule* schedule, Py_ssize_t shard_index
) noexcept nogil:
    return try_decrement(schedule.unclaimed_stripe_counts + shard_index * COUNTER_STRIDE_WORDS)


cdef inline ChunkIterator make_chunk_iterator(Py_ssize_t shard_index) noexcept nogil:
    """Return an iterator before its first chunk. Row 0 counts as the end of a stripe."""
    return ChunkIterator(shard_index, 0, 0, 0, 0)


cdef inline bint is_at_stripe_end(
    const ChunkIterator* iterator, const ChunkSchedule* schedule
) noexcept nogil:
    cdef Py_ssize_t end = iterator.start + iterator.row_count
    return end % schedule.rows_per_stripe == 0 or end == schedule.row_count


cdef inline bint advance_to_next_chunk(
    ChunkIterator* iterator, const ChunkSchedule* schedule
) noexcept nogil:
    """Move `iterator` to its next chunk, or return False if there is none."""
    cdef Py_ssize_t next_shard = (iterator.shard_index + 1) % schedule.shard_count, stripe
    if not is_at_stripe_end(iterator, schedule):
        iterator.start += ROWS_PER_CHUNK
    elif try_claim_stripe(schedule, iterator.shard_index):
        stripe = iterator.claimed_stripe_count * schedule.shard_count + iterator.shard_index
        iterator.start = stripe * schedule.rows_per_stripe
        iterator.claimed_stripe_count += 1
    elif (
        iterator.stolen_stripe_count < MAX_STOLEN_STRIPES and try_claim_stripe(schedule, next_shard)
    ):
        iterator.stolen_stripe_count += 1
        stripe = count_shard_stripes(schedule, next_shard) - iterator.stolen_stripe_count
        iterator.start = (stripe * schedule.shard_count + next_shard) * schedule.rows_per_stripe
    else:
        return False
    iterator.row_count = min(schedule.row_count - iterator.start, ROWS_PER_CHUNK)
    return True
