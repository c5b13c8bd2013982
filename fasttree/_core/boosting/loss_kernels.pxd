"""The interface between the tree grower and the two compiled kernels of a loss.

The grower calls a kernel through a pointer, once per chunk of rows, from any thread and without
the GIL. Kernels ignore sample weights, which the caller applies. To give the same model on every
machine, they must take exp and log from deterministic_math.pxd.
"""

from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_New


cdef enum:
    ROWS_PER_CHUNK = 512

# Consecutive rows of the feature matrix. Index 0 of each per-row array is the chunk's first row.
cdef struct LossChunk:
    Py_ssize_t row_count  # at most ROWS_PER_CHUNK
    const double* y  # the class indices, or the targets minus LossState.target_offset
    const double* raw_predictions  # [output * output_stride + row], minus the same offset
    Py_ssize_t output_count
    Py_ssize_t output_stride
    const double* parameters  # Loss.kernel_parameters
    double* scratch  # [row]; persists between calls. NULL unless Loss.uses_scratch
    double mean_loss  # of the training rows; set only if Loss.uses_mean_loss

# Write the negative first derivative and the second derivative of each row's loss with respect to
# the raw prediction of `output`. Each iteration visits the outputs in ascending order.
ctypedef void (*GradientKernel)(
    LossChunk chunk, Py_ssize_t output, double* negative_gradients, double* hessians
) noexcept nogil

# Write each row's loss. Terms that do not depend on the raw predictions may be omitted.
ctypedef void (*LossValueKernel)(LossChunk chunk, double* losses) noexcept nogil

cdef struct LossKernels:
    GradientKernel compute_gradients
    LossValueKernel compute_losses


cdef inline tuple wrap_loss_kernels(
    GradientKernel compute_gradients, LossValueKernel compute_losses
):
    """Return the value for `Loss.kernels`."""
    return (
        PyCapsule_New(<void*>compute_gradients, "fasttree.GradientKernel", NULL),
        PyCapsule_New(<void*>compute_losses, "fasttree.LossValueKernel", NULL),
    )


cdef inline LossKernels unwrap_loss_kernels(tuple capsules) except *:
    return LossKernels(
        <GradientKernel>PyCapsule_GetPointer(capsules[0], "fasttree.GradientKernel"),
        <LossValueKernel>PyCapsule_GetPointer(capsules[1], "fasttree.LossValueKernel"),
    )
