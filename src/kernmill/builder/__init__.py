"""The steps from config to bundle, and whether each has anything to do. Knows nothing of doit.

A build with nothing to do imports only `build`, `lock` and `step` from here, and none of YAML,
Jinja, NumPy or the runtime.
"""
