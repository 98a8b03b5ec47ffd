"""From a config file to a frozen KernelSpec. Every error names its file and line.

To add a key that all backends share, list it in `keys`, read it in `reader` or `implementation`,
and store it in `model.spec`. A key of one backend is one field in that backend's options class.
"""
