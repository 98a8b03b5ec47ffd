"""Runs code objects for the AMD GPUs in `architectures` on the CPU, and checks what they do.

It depends on no other stage of kernmill. `code_object` reads a file without NumPy, `scheduler.run`
runs a launch, and `hazards`, `counters`, `lds` and `memory` hold the checks.

Waves that have taken the same path run as one array of waves by lanes, and share their counters and
hazards. A branch on which they differ splits them for good. Each instruction is decoded once, and
its meaning is a row or a small function in `isa`.
"""
