numpy_include = run_command(py, '-c', 'import numpy; print(numpy.get_include())', check: true)
cython_args = [
  '--include-dir', meson.project_source_root(),
  '--directive', 'cdivision=True,cpow=True,wraparound=False,auto_pickle=False',
  '--directive', 'boundscheck=' + get_option('bounds_checks').to_string('True', 'False'),
]
c_args = [
  '-isystem', numpy_include.stdout().strip(),
  '-DNPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION',
  '-ffp-contract=off',  # otherwise the CPU levels round differently
  '-fno-math-errno', '-fno-trapping-math',  # enables vectorization, and changes no result
  '-funroll-loops',  # 7% faster on the `continuous` benchmark
  '-fwrapv',  # unused SIMD lanes can overflow
]

# These modules have SIMD loops, so they are compiled once for each CPU level.
simd_modules = [
  'builder/binary_builder_kernel',
  'binning/bin_mapper_kernel',
  'boosting/leafwise_grower',
  # Listing a module of boosting/losses here registers its losses; see boosting/loss.py.
  'boosting/losses/gamma',
  'boosting/losses/log_loss',
  'boosting/losses/poisson',
  'boosting/losses/quantile',
  'boosting/losses/squared_error',
  'predictor/link_functions',
  'predictor/simd_predictor',
  'predictor/traversal_predictor',
  'inspection/tree_shap',
]
scalar_modules = [
  'boosting/row_roles',
  'builder/subtree_buffer',
  'common/enums',
  'common/fasttree_threads',
  'criteria/registry_kernel',
  'data/class_reductions',
  'data/feature_matrix_kernel',
  'data/feature_ranks_kernel',
  'data/sampling_kernel',
  'data/sparse_matrix_kernel',
  'distributed/coordinator',
  'distributed/data_partition',
  'distributed/wire_format',
  'inspection/permutation_importance',
  'multiway/multiway_builder_kernel',
  'pruning/cost_complexity_kernel',
  'pruning/error_based_kernel',
  'splitter/strategies/split_strategy',
  'tree/packed_tree_kernel',
  'tree/split_types',
  'tree/threshold_neighbors',
]

cpu_levels = {'baseline': ['-DFASTTREE_LANES=4']}
if host_machine.cpu_family() == 'x86_64' and compiler.has_argument('-march=x86-64-v3')
  cpu_levels += {'x86_64_v3': ['-DFASTTREE_LANES=8', '-march=x86-64-v3']}
  scalar_modules += 'common/cpu_features'
endif

builds = []
foreach path : simd_modules
  foreach cpu_level, level_args : cpu_levels
    builds += {'path': path, 'suffix': '_' + cpu_level, 'c_args': level_args}
  endforeach
endforeach
foreach path : scalar_modules
  builds += {'path': path, 'suffix': '', 'c_args': cpu_levels['baseline']}
endforeach

fs = import('fs')
foreach build : builds
  module_path = 'fasttree/_core' / build['path'] + build['suffix']
  py.extension_module(
    fs.name(module_path), build['path'] + '.pyx',
    cython_args: cython_args + ['--module-name', module_path.replace('/', '.')],
    c_args: c_args + build['c_args'],
    install: true,
    subdir: fs.parent(module_path),
  )
endforeach
