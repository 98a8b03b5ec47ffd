"""Python imports this as it starts, where `startup.environment_with` has put it on the path."""

import importlib.util
import os

_path = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "startup.py")
_spec = importlib.util.spec_from_file_location("_kernmill_startup", _path)
assert _spec and _spec.loader
_startup = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(_startup)
_startup.start_process()
