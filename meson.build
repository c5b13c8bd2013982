project(
  'fasttree', 'c', 'cython',
  version: '0.1.0',
  default_options: ['buildtype=release', 'optimization=3'],
)

py = import('python').find_installation(pure: false)
compiler = meson.get_compiler('c')
if compiler.get_define('__GNUC__') == ''
  error('fasttree needs GCC or Clang, whose vector types its kernels use.')
endif
print_minimum_version = '''
import sys, tomllib
with open(sys.argv[1], "rb") as file:
    print(tomllib.load(file)["tool"]["fasttree"]["minimum-compilers"].get(sys.argv[2], 0))
'''
minimum_version = run_command(
  py, '-c', print_minimum_version, files('pyproject.toml'), compiler.get_id(), check: true,
).stdout().strip()
if compiler.version().version_compare('<' + minimum_version)
  error(
    'fasttree needs @0@ @1@ or later, but found @2@. Set CC to a newer compiler.'.format(
      compiler.get_id(), minimum_version, compiler.version(),
    ),
  )
endif

print_cache_directories = '''
import glob, sys
print(*glob.glob("**/__pycache__", root_dir=sys.argv[1], recursive=True))
'''
cache_directories = run_command(
  py, '-c', print_cache_directories, meson.project_source_root() / 'fasttree', check: true,
).stdout().split()
install_subdir(
  'fasttree',
  install_dir: py.get_install_dir(),
  exclude_files: '_core/meson.build',
  exclude_directories: cache_directories,
)
subdir('fasttree/_core')
