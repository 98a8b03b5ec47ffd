"""Runs code objects for AMD's gfx908, gfx90a and gfx942 on the CPU, and checks what they do.

It knows nothing of the rest of kernmill. NumPy is imported by the modules that run code, so that
reading a code object needs only `code_object`.

Waves that have taken the same path run as one array of waves by lanes, and share their counters and
hazards. A branch on which they differ splits them for good. Each instruction is decoded once, and
its meaning is a row or a small function in `isa`.
"""
