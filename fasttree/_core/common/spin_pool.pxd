"""A pool of spinning threads, for parallel steps of a few microseconds, where locks are too slow.

For each step, the main thread increments a generation counter, which publishes one task per thread.
A thread claims its task with a compare-and-swap. After a short wait, the main thread steals the
tasks that are still unclaimed, so a worker that is slow or never started does not block the step.
"""

from libc.stdint cimport int64_t
from posix.time cimport nanosleep, timespec

from fasttree._core.common.arena cimport Arena, allocate_zeroed
from fasttree._core.common.cancellation cimport CancellationToken, check_cancellation


cdef extern from "<sched.h>" nogil:
    int sched_yield()

cdef extern from * nogil:
    enum:
        ATOMIC_ACQUIRE "__ATOMIC_ACQUIRE"
        ATOMIC_RELEASE "__ATOMIC_RELEASE"
    int64_t atomic_load "__atomic_load_n"(const int64_t*, int)
    void atomic_store "__atomic_store_n"(int64_t*, int64_t, int)
    int64_t atomic_fetch_sub "__sync_fetch_and_sub"(int64_t*, int64_t)
    bint compare_and_swap "__sync_bool_compare_and_swap"(int64_t*, int64_t, int64_t)

cdef enum:
    COUNTER_STRIDE_WORDS = 16  # two 64-byte cache lines, which the CPU prefetches as a pair
    SPINS_BEFORE_STEAL = 2048  # polls before the main thread runs an unclaimed task
    SPINS_BEFORE_YIELD = 32768  # polls before a waiting thread yields its CPU
    YIELDS_BEFORE_SLEEP = 4096  # yields before it sleeps between polls
    SLEEP_NANOSECONDS = 100_000
    SLEEPS_PER_CANCELLATION_CHECK = 64
    SHUTDOWN_GENERATION = -1

ctypedef int (*SpinTaskFunction)(
    void* context, Py_ssize_t task_index, CancellationToken* cancellation_token
) except -1 nogil

# Each value that one thread writes and another polls is on a separate cache line, because moving a
# line between cores can take a quarter of a microsecond.
cdef struct SpinDispatch:
    int64_t generation
    SpinTaskFunction task_function

cdef struct SpinPool:
    Py_ssize_t thread_count
    SpinDispatch* dispatch
    int64_t* claimed_generations  # [task_index * COUNTER_STRIDE_WORDS]: when it was last claimed
    int64_t* finished_generations  # [task_index * COUNTER_STRIDE_WORDS]: when it last finished
    void* context


cdef inline int init_spin_pool(
    SpinPool* pool, Arena* arena, Py_ssize_t thread_count, void* context
) except -1:
    cdef size_t byte_count = thread_count * COUNTER_STRIDE_WORDS * sizeof(int64_t)
    pool.thread_count, pool.context = thread_count, context
    pool.dispatch = <SpinDispatch*>allocate_zeroed(arena, sizeof(SpinDispatch))
    pool.claimed_generations = <int64_t*>allocate_zeroed(arena, byte_count)
    pool.finished_generations = <int64_t*>allocate_zeroed(arena, byte_count)
    return 0


cdef inline bint try_decrement(int64_t* counter) noexcept nogil:
    """Atomically decrement `counter`, and return whether it was positive."""
    return atomic_fetch_sub(counter, 1) > 0


cdef inline int back_off(CancellationToken* cancellation_token, int64_t spin_count) except -1 nogil:
    """Yield or sleep if the thread has already polled `spin_count` times without success."""
    cdef timespec sleep_time = timespec(0, SLEEP_NANOSECONDS)
    if spin_count > SPINS_BEFORE_YIELD + YIELDS_BEFORE_SLEEP:
        nanosleep(&sleep_time, NULL)
        if spin_count % SLEEPS_PER_CANCELLATION_CHECK == 0:
            check_cancellation(cancellation_token)
    elif spin_count > SPINS_BEFORE_YIELD:
        sched_yield()
    return 0


cdef inline int try_run_task(
    SpinPool* pool, int64_t generation, Py_ssize_t task_index, CancellationToken* cancellation_token
) except -1 nogil:
    """Run task `task_index` of `generation`, unless another thread has claimed it."""
    cdef Py_ssize_t offset = task_index * COUNTER_STRIDE_WORDS
    if compare_and_swap(pool.claimed_generations + offset, generation - 1, generation):
        pool.dispatch.task_function(pool.context, task_index, cancellation_token)
        atomic_store(pool.finished_generations + offset, generation, ATOMIC_RELEASE)
    return 0


cdef inline bint is_task_finished(
    const SpinPool* pool, int64_t generation, Py_ssize_t task_index
) noexcept nogil:
    cdef const int64_t* finished = pool.finished_generations + task_index * COUNTER_STRIDE_WORDS
    return atomic_load(finished, ATOMIC_ACQUIRE) >= generation


cdef inline int run_spin_tasks(
    SpinPool* pool, SpinTaskFunction task_function, CancellationToken* cancellation_token
) except -1 nogil:
    """Call `task_function` once for each index below pool.thread_count, and wait for all calls."""
    cdef int64_t generation = pool.dispatch.generation + 1, spin_count = 0
    cdef Py_ssize_t task_index
    if generation == SHUTDOWN_GENERATION + 1:  # a worker failed and shut the pool down
        check_cancellation(cancellation_token)
    pool.dispatch.task_function = task_function
    atomic_store(&pool.dispatch.generation, generation, ATOMIC_RELEASE)
    try_run_task(pool, generation, 0, cancellation_token)
    for task_index in range(1, pool.thread_count):
        while spin_count < SPINS_BEFORE_STEAL and not is_task_finished(
            pool, generation, task_index
        ):
            spin_count += 1
        if spin_count == SPINS_BEFORE_STEAL:
            try_run_task(pool, generation, task_index, cancellation_token)
    for task_index in range(1, pool.thread_count):
        while not is_task_finished(pool, generation, task_index):
            spin_count += 1
            back_off(cancellation_token, spin_count)
    return 0


cdef inline int run_spin_worker_loop(
    SpinPool* pool, Py_ssize_t thread_index, CancellationToken* cancellation_token
) except -1 nogil:
    """Run task `thread_index` of each generation until the pool is shut down."""
    cdef int64_t last_generation = 0, generation = 0, spin_count = 0
    while generation != SHUTDOWN_GENERATION:
        if generation > last_generation:
            try_run_task(pool, generation, thread_index, cancellation_token)
            last_generation, spin_count = generation, 0
        spin_count += 1
        back_off(cancellation_token, spin_count)
        generation = atomic_load(&pool.dispatch.generation, ATOMIC_ACQUIRE)
    return 0


cdef inline void shut_down_spin_pool(SpinPool* pool) noexcept nogil:
    atomic_store(&pool.dispatch.generation, SHUTDOWN_GENERATION, ATOMIC_RELEASE)
