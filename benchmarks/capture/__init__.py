"""Captures, builds, tunes and serves real Triton programs, beside Triton's JIT. Needs a GPU."""
