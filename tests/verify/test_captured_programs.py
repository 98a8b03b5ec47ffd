"""Capture, build and serve whole programs: on the GPU if there is one, else in the interpreter."""

import importlib.util
import re
import shutil
import subprocess
import sys

import pytest

from needs import has_gpu, needs_triton
from support import CHECKOUT, tree
from temp_project import Project


def needs(*packages):
    is_missing = not all(map(importlib.util.find_spec, packages))
    return pytest.mark.skipif(is_missing, reason=f"needs {' and '.join(packages)}")


pytestmark = [needs_triton, needs("torch"), pytest.mark.slow]
EVIDENCE = "device" if has_gpu() else "interpreted"
MODE = {} if has_gpu() else {"TRITON_INTERPRET": "1"}

PACKAGES = """\
import torch
from fla.ops.gla import fused_recurrent_gla
from liger_kernel.ops.rms_norm import LigerRMSNormFunction

torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
torch.manual_seed(0)
q, k, v = (torch.randn(1, 6, 1, 16).bfloat16().requires_grad_() for _ in range(3))
weight = torch.randn(16).bfloat16().requires_grad_()
mixed = fused_recurrent_gla(q, k, v, gk=-torch.rand(1, 6, 1, 16))[0]
loss = (LigerRMSNormFunction.apply(mixed, weight, 1e-6).float() - 1).square().mean()
loss.backward()
print("results", loss.item(), *(each.grad.float().sum().item() for each in (q, k, v, weight)))
"""


def results_in(output):
    return re.findall(r"(?m)^results .*", output)


def capture(project, *arguments):
    command = "capture", "--", sys.executable, *arguments
    return results_in(project.run(*command, program="kernmill", env=MODE, cold=True))


def serve(project, *arguments):
    """Runs under --strict, with no program on the PATH."""
    words = "-m", "kernmill_runtime", "--strict", "generated/bundle", "--", sys.executable
    variables = project.env | MODE | {"PATH": "/nowhere", "TRITON_CACHE_DIR": "triton-cache"}
    done = subprocess.run(
        [sys.executable, *words, *arguments],
        cwd=project.root,
        env=variables,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert not list((project / "triton-cache").glob("*/*"))
    return results_in(done.stdout)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("replayed")
    project = Project(folder / "project", folder / "store")
    project.copy_in(CHECKOUT / "tests/projects/replayed")
    project.results = capture(project, "program.py", "112")
    project.output = project.run()
    project.rows = project.report()
    return project


def test_right_configs_pass_and_the_evidence_names_the_comparison(built):
    right = [
        r for r in built.rows if r["kernel"] in ("attend", "square_and_sum", "compact", "add_tiles")
    ]
    assert len(right) == 11
    for row in right:
        assert (row["status"], row["evidence"]) == ("ok", EVIDENCE), row
        assert row["note"] == "compared with the program's own run"
    assert re.search(r"note on 1\d variants: compared with the program's own run\n", built.output)


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        ("overruns", r"1 element\(s\) past the end of y"),
        ("drops_its_tail", "32 of 96 elements of y were never written"),
        ("has_a_short_grid", "4 of 804 elements of y differ"),
        ("races", "data race|elements of y differ"),
    ],
)
def test_a_wrong_config_fails_and_is_left_out(built, kernel, cause):
    (failed,) = [r for r in built.rows if r["kernel"] == kernel and r["status"] == "failed"]
    assert re.search(cause, failed["reason"])
    assert failed["id"] not in [each["id"] for each in built.shipped(kernel)]


def test_replay_repeats_a_failure(built):
    command = re.search(r"replay it with: kernmill (replay overruns/.*)", built.output)[1]
    assert "past the end of y" in built.fail(*command.split())


def test_the_bundle_serves_the_program_also_at_another_length(built):
    assert serve(built, "program.py", "112") == built.results != []
    assert len(serve(built, "program.py", "101")) == 1


def test_no_value_of_a_sample_leaves_its_folder(built):
    value = re.compile(rb"1\.23456|2\.46913|(\x51\x06\x9e\x3f){2}")
    memory = tree(built / "captures").values()
    assert not value.search(built.output.encode()) and memory
    for folder in (built / "generated", built / "configs", built.cache):
        assert not [name for name, content in tree(folder).items() if value.search(content)]


def test_a_clone_without_samples_builds_the_same_binaries(built, tmp_path):
    shutil.copytree(
        built.root, tmp_path / "clone", ignore=shutil.ignore_patterns("captures", "generated")
    )
    clone = Project(tmp_path / "clone", built.cache)
    assert "captures/ has no sample to replay" in clone.run()
    for kernel in ("attend", "overruns"):
        ours, theirs = ([v["binary"]["sha256"] for v in p.shipped(kernel)] for p in (clone, built))
        assert ours == theirs


@needs("fla", "liger_kernel")
def test_operations_of_liger_and_fla_are_served_forward_and_backward(project):
    project.write("step.py", PACKAGES)
    captured = capture(project, "step.py")
    project.run()
    assert len({row["kernel"] for row in project.report()}) == 4
    assert {(row["status"], row["evidence"]) for row in project.report()} == {("ok", EVIDENCE)}
    assert serve(project, "step.py") == captured != []
