"""Libraries, kernels and ops inside things that are copied or sent to another process."""

import concurrent.futures
import copy
import hashlib
import multiprocessing
import operator
import pickle
import shutil
import types

import numpy as np
import pytest

import kernmill_runtime
from kernmill_runtime import BundleError

X = np.arange(4, dtype=np.float32)


def test_copies_share_the_library_and_its_kernels(calls_bundle):
    lib = kernmill_runtime.load(calls_bundle)
    lib.affine(X[None])
    model = copy.deepcopy(types.SimpleNamespace(lib=lib, affine=lib.affine))
    assert model.lib is lib is copy.copy(lib) and model.affine is lib.affine


def test_a_pickle_keeps_the_settings_and_survives_a_change_of_folder(calls_bundle, monkeypatch):
    monkeypatch.chdir(calls_bundle.parent)
    lib = kernmill_runtime.load("bundle", counters=True)
    monkeypatch.chdir("/")
    again, affine = pickle.loads(pickle.dumps((lib, lib.affine)))
    assert affine is again.affine is not lib.affine
    assert affine(X[None], 2).tolist() == [[0, 2, 4, 6]]
    assert affine.counters().calls == 1


@pytest.mark.slow
def test_a_spawned_process_runs_the_kernel_that_was_sent_even_after_a_rebuild(project):
    project.kernel()
    project.run()
    before = project.load().double
    saved = pickle.dumps(before)
    project.edit("kernels/double/loop.c.j2", "2 *", "3 *")
    project.edit("kernels/double/reference.py", "2 *", "3 *")
    project.run()
    kernels = [before, project.load().double]
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert [each[1] for each in pool.map(operator.call, kernels, [X, X])] == [2, 3]
    assert pickle.loads(saved)(X)[1] == 3  # a saved model follows its bundle
    shutil.rmtree(project / "generated")
    with pytest.raises(BundleError, match="cannot read"):
        pickle.loads(saved)


def test_a_urls_credentials_stay_out_of_a_pickle(calls_bundle, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNMILL_CACHE", str(tmp_path / "store"))
    archive = shutil.make_archive(tmp_path / "bundle", "zip", calls_bundle)
    with open(archive, "rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    pickled = pickle.dumps(kernmill_runtime.load(f"file://me:secret@{archive}", sha256=digest))
    assert b"secret" not in pickled
    for each in (pickled, pickle.dumps(kernmill_runtime.load(archive))):
        shutil.rmtree(tmp_path / "store")
        assert pickle.loads(each).affine(X[None], 2).sum() == 12


def test_a_torch_module_with_a_library_a_kernel_and_an_op(calls_bundle, torch, tmp_path):
    model = torch.nn.Linear(2, 2)
    model.lib = kernmill_runtime.load(calls_bundle)
    model.kernel, model.op = model.lib.affine, model.lib.affine.torch_op()
    torch.save(model, tmp_path / "model.pt")
    for other in (copy.deepcopy(model), torch.load(tmp_path / "model.pt", weights_only=False)):
        for affine in (other.lib.affine, other.kernel, other.op):
            assert torch.equal(affine(other.weight, 2.0), 2 * model.weight)
    pickled = pickle.dumps(model.op)
    assert pickle.loads(pickled) is pickle.loads(pickled)  # torch never frees an op
