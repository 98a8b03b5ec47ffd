"""Verifies a variant of a captured function by replaying the program's sample launches.

- action, planning: which samples a variant runs on
- contents: a sample's memory as arrays
- launching, runs: one launch on that memory, on a GPU or in the interpreter
- verifier, results, closeness, reference: what is checked after a run
- resident: a sample that stays on the GPU, to time variants on

Samples are the user's data, so no message may hold a value from a tensor.
"""
