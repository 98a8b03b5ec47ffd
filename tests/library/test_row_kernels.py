"""The library's softmax, layernorm, rmsnorm and gelu on the CPU."""

import shutil

import pytest

from kernmill.commands import scaffold
from kernmill_runtime.cpu import cpu
from needs import needs_clang, needs_x86
from support import CHECKOUT, STRICT, run_python


@pytest.fixture
def project(library_project):
    return library_project


def build(project, target, compiler="cc"):
    scaffold.add(str(project.root), ["softmax", "layernorm", "rmsnorm", "gelu"])
    shutil.rmtree(project / "configs/tuned", ignore_errors=True)
    project.run(f"targets={target}", env=STRICT | {"CC": compiler})


def check_random_calls(project, threads, *flags):
    env = {"OMP_NUM_THREADS": threads, "OMP_WAIT_POLICY": "passive", "OPENBLAS_NUM_THREADS": "1"}
    env["PYTHONPATH"] = str(CHECKOUT / "tests/helpers")
    return run_python("import random_rows", project / "generated/bundle", *flags, env=env).stdout


@pytest.mark.slow
def test_results_are_right_and_the_same_on_any_number_of_threads(project):
    build(project, "host")
    digest = check_random_calls(project, "1", "--longest")
    assert check_random_calls(project, "5", "--longest", "--digest-only") == digest


@pytest.mark.slow
@needs_x86
@pytest.mark.parametrize(
    ("compiler", "level"), [("cc", "x86-64"), pytest.param("clang", "x86-64-v3", marks=needs_clang)]
)
def test_narrower_vectors(project, compiler, level):
    if level not in cpu().provides:
        pytest.skip(f"needs a CPU that runs {level}")
    build(project, level, compiler)
    check_random_calls(project, "2")
