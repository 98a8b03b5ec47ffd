"""Tells installed Python, which a build takes as given, from the user's own, which it tracks."""

import os
import site
import sys
import sysconfig

import kernmill
import kernmill_runtime

# A .pth file or PYTHONPATH may lend another environment's packages. An editable install's folder
# gets onto the path in the same way, but is not named like this.
_LENT = [
    os.path.abspath(folder)
    for folder in sys.path
    if os.path.basename(os.path.abspath(folder)) in ("site-packages", "dist-packages")
]
PACKAGE_FOLDERS = list(dict.fromkeys([sysconfig.get_path("purelib"), *_LENT]))
_FOLDERS = (
    *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib")),
    *site.getsitepackages(),
    site.getusersitepackages(),
    *_LENT,
    *kernmill.__path__,
    *kernmill_runtime.__path__,
)
_PREFIXES = tuple(f"{folder}/" for folder in _FOLDERS)


def is_installed(path: str) -> bool:
    return f"{path}/".startswith(_PREFIXES)
