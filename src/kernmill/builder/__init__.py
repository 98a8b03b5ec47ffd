"""The steps from config to bundle, and the scheduler that runs them. Knows nothing of doit.

A `Build` has a `KernelBuild` for each kernel that is out of date, and that has a `VariantBuild` for
each variant. Each of the three owns some steps, whose order is stated in step.py.

A no-op build loads no kernel. It must not import `kernel`, YAML, Jinja, NumPy or the runtime.
"""
