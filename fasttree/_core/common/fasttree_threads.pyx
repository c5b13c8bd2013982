"""The shared library whose file name lets threadpoolctl find fasttree (threadpoolctl_hook.py).

It has no code, so that loading it imports neither numpy nor the kernels.
"""
