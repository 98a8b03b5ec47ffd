"""A project in a temporary folder, built through the real command line."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import kernmill_runtime
import warm
from kernmill.commands import scaffold
from support import REAL_CC, tree

VECTOR_CONFIG = """\
inputs:
  x: float32[n]
outputs:
  out: float32[n]
reference: {name}/reference.py:reference
{top}
implementations:
  main:
    backend: {backend}
    source: {name}/{source}
{keys}
"""
DOUBLE_C = """\
{{ signature }} {
    for (int64_t i = 0; i < n; i++)
        out[i] = 2 * x[i];
}
"""
DOUBLE_TRITON = """\
import triton
import triton.language as tl


@triton.jit
def double(x, out, n, BLOCK: tl.constexpr):
    lanes = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + lanes, 2 * tl.load(x + lanes, mask=lanes < n), mask=lanes < n)
"""


class Project:
    def __init__(self, root, cache):
        self.root = Path(root)
        unwanted = ("CC", "CFLAGS", "CXX", "CXXFLAGS", "NVCCFLAGS", "CI")
        unwanted += ("KERNMILL_REMOTE_CACHE", "KERNMILL_REMOTE_READ_ONLY")
        self.env = {k: v for k, v in os.environ.items() if k not in unwanted}
        self.env["KERNMILL_CACHE"] = str(cache)
        self.cache = Path(cache)
        self._compile_log = self.cache.with_name(f"{self.cache.name}-compiles")
        if not (self.root / "dodo.py").exists():
            scaffold.init(str(self.root), empty=True)

    def __truediv__(self, name):
        return self.root / name

    def write(self, name, text):
        path = self / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def edit(self, name, old, new):
        text = (self / name).read_text()
        assert old in text
        (self / name).write_text(text.replace(old, new))

    def edit_unseen(self, name, old, new):
        """An edit that keeps the file's size, mtime and inode."""
        before = (self / name).stat()
        self.edit(name, old, new)
        os.utime(self / name, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert (self / name).stat().st_size == before.st_size

    def kernel(
        self, name="double", text=DOUBLE_C, source="loop.c.j2", top="", keys="", wanted="2 * x"
    ):
        """A kernel from one float32 vector to another."""
        backend = "triton" if ".py" in source else "cuda" if ".cu" in source else "c"
        keys = textwrap.indent(textwrap.dedent(keys), "    ")
        fields = {"name": name, "top": top, "backend": backend, "source": source, "keys": keys}
        self.write(f"configs/{name}.yaml", VECTOR_CONFIG.format(**fields))
        self.write(f"kernels/{name}/{source}", text)
        self.write(f"kernels/{name}/reference.py", f"def reference(x):\n    return {wanted}\n")

    def triton_kernel(self, text=DOUBLE_TRITON, targets="sm_90", tunables="{BLOCK: 256}", **rest):
        keys = f"targets: {targets}\ntunables: {tunables}\ngrid: [cdiv(n, BLOCK)]\n"
        rest.setdefault("source", "block.py")
        self.kernel(text=text, keys=keys + rest.pop("keys", ""), **rest)

    def copy_in(self, folder):
        for name, content in tree(folder).items():
            (self / name).parent.mkdir(parents=True, exist_ok=True)
            (self / name).write_bytes(content)

    def start(self, *arguments, env=None, program="doit", **options):
        options = {
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
            "cwd": self.root,
        } | options
        command = [sys.executable, "-m", program, *arguments]
        return subprocess.Popen(command, env=self.env | (env or {}), text=True, **options)

    def _run_cold(self, *arguments, **options):
        with self.start(*arguments, **options) as process:
            try:
                return process.communicate(timeout=300)[0], process.returncode
            finally:
                process.kill()

    def _run_warm(self, *arguments, env, program="doit"):
        with tempfile.TemporaryFile("w+") as log:
            process = warm.Process(["-m", program, *arguments], self.root, env, log.fileno())
            try:
                status = process.wait(300)
            finally:
                process.kill()
            log.seek(0)
            return log.read(), status

    def attempt(self, *arguments, env=None, cold=False, **options):
        """Returns the output and the exit status."""
        env = self.env | (env or {})
        is_warm = not cold and options.keys() <= {"program"} and warm.can_start(env)
        run = self._run_warm if is_warm else self._run_cold
        with warm.shared_digests(self.cache):
            output, status = run(*arguments, env=env, **options)
        assert "Traceback" not in output, output
        return output, status

    def run(self, *arguments, succeeds=True, **options):
        output, status = self.attempt(*arguments, **options)
        assert succeeds is None or (status == 0) == succeeds, output
        return output

    def fail(self, *arguments, **options):
        return self.run(*arguments, succeeds=False, **options)

    def work(self, *arguments, **options):
        """Builds, and returns how many compiles and verifications really ran."""
        lines = [line.split() for line in self.run(*arguments, **options).splitlines()]
        ran = [words[1].partition(":")[0] for words in lines if words and words[0][0] == "["]
        return ran.count("compile"), ran.count("verify")

    def wrap_compiler(self, before="", after="", flags=""):
        """Sets CC to a script that counts its compiles. `$source` is the file being compiled."""
        script = self.cache.with_name("wrapper")
        script.write_text(
            "#!/bin/sh\n"
            'for word; do case "$word" in *.c) source="$word";; esac; done\n'
            f'[ -n "$source" ] || exec {REAL_CC} "$@" {flags}\n'
            f"echo >> {shlex.quote(str(self._compile_log))}\n"
            f'{before}\n{REAL_CC} "$@" {flags} || exit\n{after}\nexit 0\n'
        )
        script.chmod(0o755)
        self.env["CC"] = shlex.quote(str(script))
        return script

    def compiles(self):
        """How many times the wrapped compiler has compiled since the last call of this."""
        number = self._compile_log.stat().st_size if self._compile_log.exists() else 0
        self._compile_log.unlink(missing_ok=True)
        return number

    def report(self, kernel=None):
        variants = json.loads((self / "generated/report.json").read_text())["variants"]
        return [variant for variant in variants if kernel in (None, variant["kernel"])]

    def shipped(self, kernel="double"):
        """The kernel's variants, as the bundle's manifest lists them."""
        manifest = json.loads((self / "generated/bundle/manifest.json").read_text())
        return manifest["kernels"][kernel]["variants"]

    def load(self, **options):
        return kernmill_runtime.load(self / "generated/bundle", **options)
