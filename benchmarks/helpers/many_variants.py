"""A project of many small C variants, for the benchmarks that involve servers."""

from pathlib import Path

from kernmill.commands import scaffold

_CONFIG = """\
inputs: {{x: "float32[n]"}}
outputs: {{out: "float32[n]"}}
reference: twice/reference.py:reference
implementations:
  loop: {{backend: c, source: twice/loop.c.j2, tunables: {{mark: {marks}}}}}
"""
_SOURCE = """\
{{ signature }} {
    volatile char mark[] = "{{ mark }}";
    for (int64_t i = 0; i < n; i++)
        out[i] = 2 * x[i];
}
"""


def write_project(root: Path, variants: int) -> None:
    scaffold.init(str(root), empty=True)
    marks = [f"m{n}" for n in range(variants)]
    (root / "configs/twice.yaml").write_text(_CONFIG.format(marks=marks))
    (root / "kernels/twice").mkdir()
    (root / "kernels/twice/loop.c.j2").write_text(_SOURCE)
    (root / "kernels/twice/reference.py").write_text("def reference(x):\n    return 2 * x\n")
