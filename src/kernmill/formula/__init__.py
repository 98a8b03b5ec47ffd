"""Compiles NumPy-style formulas: to a graph, to micro-operations, and to C or Triton.

Another front end starts at `ops.Program`, and gets its source from `implementation`.

- from_config: a config's `formula` to generated implementations; the entry point for a build
- language: reads the text, into a graph or with NumPy
- lowering: a graph to stages, and each stage to micro-operations; the variants to propose
- ops, checking: the micro-operations, and the rules that a list of them must meet
- renderers: C and Triton, each with its spellings and its helper functions
"""
