"""Benchmarks, in a folder for each package that they measure.

Run one from the checkout's root, as in `python -m benchmarks.builder.noop`.
"""
