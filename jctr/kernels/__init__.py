"""Triton kernels, each beside an XLA twin with the same signature.

Every function takes `capability`: the CUDA compute capability to compile its kernel for, such as
90, or None for the twin. A row number of -1 means no row: it reads zeros and updates nothing.
"""
