"""The one way to time a call. `tune`, `bench` and the benchmarks all use it.

A timer (`cpu`, `gpu`) warms a call up and turns it into a sampler, which takes one measurement each
time it is called. The timer also keeps a call from finding its tensors in a cache.
`interleaved_timing` runs several samplers in rounds, and compares them round by round.

A kit runs this package, so it may need nothing but NumPy and the runtime.
"""
