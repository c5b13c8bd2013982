"""Integer constants that both Cython and Python read.

Each is defined once, as a `cpdef enum` in a .pxd file. Kernels cimport it, which costs nothing at
run time. Python imports it from the module compiled from the .pyx file of the same name, which can
be empty. Its .pyi stub declares the names without their values.

An anonymous enum exports plain ints. A named one, such as `cpdef enum Criterion`, is a C type in
Cython and an IntEnum class in Python (`Criterion.GINI`). An enum that belongs to one package goes
in a .pxd and .pyx pair of that package, listed in meson.build under `scalar_modules`.
"""

cpdef enum:
    LEAF = -2  # the feature and threshold of a leaf node, as in scikit-learn
    MAX_BIN_COUNT = 256  # per feature, including the last bin, which holds the missing values
