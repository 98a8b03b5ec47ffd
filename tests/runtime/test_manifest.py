"""A manifest that was changed is refused, and one that was only saved another way still loads."""

import json
import shutil

import numpy as np
import pytest

import kernmill_runtime
from kernmill.errors import BuildError
from kernmill.package.contents import read_contents
from kernmill_runtime import BundleError
from kernmill_runtime.manifest import FORMAT, format_entry, format_manifest

X = np.float32([[1, -2]])


def reversed_keys(text):
    return json.dumps(json.loads(text, object_pairs_hook=lambda pairs: dict(reversed(pairs))))


WAYS_TO_SAVE = {
    "as written": str.encode,
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "no last newline": lambda text: text.rstrip().encode(),
    "pretty": lambda text: json.dumps(json.loads(text), indent=2).encode(),
    "compact": lambda text: json.dumps(json.loads(text), separators=(",", ":")).encode(),
    "reversed keys": lambda text: reversed_keys(text).encode(),
    "more spaces": lambda text: text.replace('"guards": ', '"guards":   ').encode(),
    "more lines": lambda text: text.replace(', "guards"', ',\n"guards"').encode(),
    "blank lines": lambda text: text.replace(",\n", ",\n\n").encode(),
}
each_way_to_save = pytest.mark.parametrize("save", WAYS_TO_SAVE.values(), ids=WAYS_TO_SAVE)


@pytest.fixture
def manifest(calls_bundle, tmp_path):
    return shutil.copytree(calls_bundle, tmp_path / "bundle") / "manifest.json"


@each_way_to_save
def test_a_manifest_that_was_only_saved_another_way_loads(manifest, calls_bundle, save):
    manifest.write_bytes(save(manifest.read_text()))
    assert kernmill_runtime.load(manifest.parent).affine(X, 3).tolist() == [[3, -6]]
    assert read_contents(str(manifest.parent)) == read_contents(str(calls_bundle))


@each_way_to_save
def test_an_edited_entry_is_refused_when_its_kernel_is_wanted(manifest, save):
    manifest.write_bytes(save(manifest.read_text().replace('"default": 1,', '"default": 2,', 1)))
    lib = kernmill_runtime.load(manifest.parent)
    assert lib.total(np.int32([1, 2])) == 3
    with pytest.raises(BundleError, match="the entry for affine does not match its SHA-256"):
        lib.affine(X)
    with pytest.raises(BuildError, match="was changed after it was written"):
        read_contents(str(manifest.parent))


def remove(manifest):
    del manifest["kernels"]["total"]


def remove_with_its_digest(manifest):
    del manifest["kernels"]["total"], manifest["digests"]["total"]


def add(manifest):
    manifest["kernels"]["sum"] = manifest["kernels"]["total"]


def rename(manifest):
    manifest["kernels"]["sum"] = manifest["kernels"].pop("total")


def swap(manifest):
    kernels = manifest["kernels"]
    kernels["affine"], kernels["total"] = kernels["total"], kernels["affine"]


@pytest.mark.parametrize("keeps_layout", [True, False])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (remove, "the kernel total was removed"),
        (add, "the kernel sum was added"),
        (rename, "the kernel total was removed, and the kernel sum was added"),
        (swap, "the entry for affine does not match"),
        (remove_with_its_digest, "its list of kernels do not match"),
        (lambda manifest: manifest.pop("digests"), "its list of kernels do not match"),
        (lambda manifest: manifest.update(format=2), "unsupported format 2"),
        (lambda manifest: manifest.update(format=3), "its format and"),
        (lambda manifest: manifest.update(format=FORMAT + 1), "upgrade the runtime"),
    ],
)
def test_a_change_to_the_whole_is_named(manifest, change, message, keeps_layout):
    change(edited := json.loads(manifest.read_text()))
    text = json.dumps(edited)
    if keeps_layout:
        texts = {name: format_entry(name, entry) for name, entry in edited["kernels"].items()}
        marker = '"kernels": '
        text = text.partition(marker)[0] + marker + format_manifest(texts).decode().split(marker)[1]
    manifest.write_text(text)
    with pytest.raises(BundleError, match=message):
        kernmill_runtime.load(manifest.parent).affine(X)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "",
        lambda text: text[:200],
        lambda text: text[:-200],
        lambda text: "[]",
        lambda text: "[" * 100_000,
        lambda text: text.replace('"digests": {', '"digests": 1, "other": {'),
    ],
)
def test_a_file_that_is_no_manifest_is_called_damaged(manifest, change):
    manifest.write_text(change(manifest.read_text()))
    with pytest.raises(BundleError, match="is damaged"):
        kernmill_runtime.load(manifest.parent)


def test_merged_variants_of_one_implementation_keep_their_own_let(manifest):
    entry = json.loads(manifest.read_text())["kernels"]["total"]
    entry["variants"] = [
        entry["variants"][0]
        | {"id": f"from{least}", "let": {"fits": f"n >= {least}"}, "guards": ["fits"]}
        for least in (100, 2)
    ]
    manifest.write_bytes(format_manifest({"total": format_entry("total", entry)}))
    assert kernmill_runtime.load(manifest.parent).total.explain(np.int32([1, 2])).variant == "from2"
