"""Compiles NumPy-style formulas: to a graph, to micro-operations, and to C or Triton.

Another front end starts at `ops.Program`, and gets its source from `implementation`.
"""
