"""Runs code objects for AMD's gfx908, gfx90a and gfx942 on the CPU, and checks what they do.

It knows nothing of the rest of kernmill. NumPy is imported by the modules that run code, so that
reading a code object needs only `code_object`.
"""
