"""A kit's `__main__.py`. Binaries and workers need real files, so it unpacks itself first."""

import importlib.util
import os
import sys
import tempfile
import zipfile
import zlib


def start(archive: str) -> int:
    if sys.version_info < (3, 11) or not importlib.util.find_spec("numpy"):
        sys.exit("error: a kit needs Python 3.11 or later, with NumPy")
    with tempfile.TemporaryDirectory(prefix="kernmill-kit-") as temporary:
        folder = os.path.realpath(temporary)
        try:
            with zipfile.ZipFile(archive) as kit:
                kit.extractall(folder)
        except (zipfile.BadZipFile, zlib.error) as error:
            sys.exit(f"error: the kit is damaged ({error}); copy it again")
        code = os.path.join(folder, ".code")
        inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        paths = [code, *map(os.path.abspath, filter(None, inherited))]
        os.environ["PYTHONPATH"] = os.pathsep.join(paths)
        sys.path.insert(0, code)
        from kernmill.tune.kit import main

        return main(folder, sys.argv[1:])


if __name__ == "__main__":
    sys.exit(start(os.path.dirname(__file__)))
