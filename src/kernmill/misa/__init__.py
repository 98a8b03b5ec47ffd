"""The convolution generator that is compatible with MISA.

It plugs in as a third party would: its backend, its reader of `.config` files and its commands are
entry points in pyproject.toml, and no other package imports it.
"""

BACKEND_NAME = "igemm"
FILE_SUFFIX = ".config"
