"""Launches a Triton program's kernels from a bundle. No module here imports Triton until needed."""
