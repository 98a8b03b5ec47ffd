"""A project of many small C kernels, and a ninja graph of the same shape."""

from pathlib import Path

from kernmill.commands import scaffold

VARIANTS_PER_KERNEL = 100

CONFIG = """\
inputs:
  x: float32[n]
outputs:
  out: float32[n]
reference: {name}/reference.py:shifted
implementations:
  loop:
    backend: c
    source: {name}/loop.c.j2
    tunables:
      start: {starts}
"""
# No two variants have the same binary, so that the store saves nothing in a cold build.
TEMPLATE = """\
{{ signature }} {
    for (int64_t i = 0; i < n; i++) {
        int64_t j = (i + {{ start }}) % n;
        out[j] = x[j] + OFFSET;
    }
}
"""


def write_project(root: Path, kernels: int) -> None:
    scaffold.init(str(root), empty=True)
    starts = list(range(VARIANTS_PER_KERNEL))
    for number in range(kernels):
        name = f"k{number}"
        folder = root / "kernels" / name
        folder.mkdir(exist_ok=True)
        (root / "configs" / f"{name}.yaml").write_text(CONFIG.format(name=name, starts=starts))
        (folder / "loop.c.j2").write_text(TEMPLATE.replace("OFFSET", str(number)))
        (folder / "reference.py").write_text(f"def shifted(x):\n    return x + {number}\n")


def write_ninja_graph(root: Path, kernels: int) -> None:
    """One edge for each of kernmill's tasks. The commands only touch their outputs."""
    lines = ["rule make", "  command = touch $out"]
    verified = []
    for number in range(kernels):
        name = f"k{number}"
        sources = [f"configs/{name}.yaml", f"kernels/{name}/loop.c.j2", f"kernels/{name}/ref.py"]
        for source in sources:
            (root / source).parent.mkdir(parents=True, exist_ok=True)
            if not (root / source).exists():
                (root / source).touch()
        listed = f"generated/{name}/variants.json"
        lines.append(f"build {listed}: make {sources[0]}")
        for variant in range(VARIANTS_PER_KERNEL):
            folder = f"generated/{name}/loop-start{variant}-x86-64-v3"
            lines.append(f"build {folder}/loop.c: make {listed} {sources[1]}")
            lines.append(f"build {folder}/kernel.so: make {folder}/loop.c")
            lines.append(f"build {folder}/verified: make {folder}/kernel.so {sources[2]}")
            verified.append(f"{folder}/verified")
    lines.append(f"build generated/manifest.json: make {' '.join(verified)}")
    (root / "build.ninja").write_text("\n".join(lines) + "\n")
