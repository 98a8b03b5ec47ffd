import os
import subprocess
import sys
from pathlib import Path

import pytest

from needs import needs_triton


@pytest.mark.slow
@needs_triton
def test_small_kernels_in_the_interpreter():
    kernels = Path(__file__).with_name("interpreted_kernels.py")
    command = [sys.executable, "-m", "pytest", "-q", "--noconftest", "--assert=plain", kernels]
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
