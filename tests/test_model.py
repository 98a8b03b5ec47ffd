"""Random edits, reverts, damage and kills. Every outcome must equal a build from nothing.

After each step, the exit status and every file under generated/ are compared with those of a build
from an empty store in another folder. MODEL_STEPS and MODEL_SEED choose a longer or another run.
"""

import collections
import os
import random
import shutil
import signal
import sys
import time

from kernmill.store.gc import collect
from support import REAL_CC, Project, processes_in, tree, wait_for

STEPS = int(os.environ.get("MODEL_STEPS", "18"))
SEED = int(os.environ.get("MODEL_SEED", "0"))

CONFIG = """\
# {remark}
inputs: {{x: "float32[n]"}}
outputs: {{out: "float32[n]"}}
reference: {name}/reference.py:reference
implementations:
  main:
    backend: c
    source: {name}/{source}
    include: [near, "far é"]
    tunables: {{STEP: {steps}}}
    guard: n < {limit}
"""
BODY = """\
#include "outer.h"
const int marks[] = {OUTER, INNER, EXTRA, WRAPPED, %s};
%s {
    for (int64_t i = 0; i < n; i++)
        out[i] = %s * x[i] + (n == 12345) * marks[i %% 6];
}
"""
WRAPPER = '#!/bin/sh\nexec %s -DWRAPPED=%d "$@"\n'

# Each choice's values. The first is the start, and those in FAULTY make the build fail.
CHOICES = {
    "remark": range(3),
    "steps": ([1, 2], [1], [2, 1, 3]),
    "limit": (99999, 88888),
    "template": range(3),
    "template remark": range(2),
    "macro": range(3),
    "near macro": (None, 7),
    "plain": range(3),
    "plain name": ("old.c", "new.c"),
    "outer": range(3),
    "inner": (0, 1, 2, "missing"),
    "shadow": (None, "near", "a", "b"),
    "header remark": range(2),
    "factor": (2, 2, "syntax error", 3),
    "helper": ("1 + 1", "4 - 2", "2 + 2"),
    "has b": (True, False),
    "wrapper": range(2),
    "CFLAGS": range(2),
}
FAULTY = {"inner": ("missing",), "factor": ("syntax error", 3), "helper": ("2 + 2",)}


def files_of(state):
    def config(name, source):
        return CONFIG.format(name=name, source=source, **state)

    template = BODY % (f"{{{{ STEP }}}}, {state['template']} + {{{{ m }}}}", "{{ signature }}", 2)
    declarator = "void b(const float *x, float *out, int64_t n)"
    reference = "from helper import F\ndef reference(x):\n    return F * x\n"
    outer = f'/* {state["header remark"]} */\n#include "inner.h"\n#define OUTER {state["outer"]}\n'
    files = {
        "cc": WRAPPER % (REAL_CC, state["wrapper"]),
        "configs/a.yaml": config("a", "loop.c.j2"),
        "kernels/a/loop.c.j2": f"{{# {state['template remark']} #}}\n"
        + '{% from "m.j2" import m %}\n'
        + template,
        "kernels/m.j2": f"{{% set m = {state['macro']} %}}",
        f"kernels/b/{state['plain name']}": BODY
        % (f"STEP, {state['plain']}", declarator, state["factor"]),
        "kernels/a/reference.py": reference,
        "kernels/b/reference.py": reference,
        "kernels/helper.py": f"F = {state['helper']}\n",
        "kernels/near/outer.h": outer,
        "kernels/far é/other.h": "",
    }
    if state["has b"]:
        files["configs/b.yaml"] = config("b", state["plain name"])
    if state["inner"] != "missing":
        files["kernels/far é/inner.h"] = f"#define INNER {state['inner']}\n"
    if state["shadow"]:
        name = "inner.h" if state["shadow"] == "near" else "outer.h"
        text = "#define INNER 8\n" + "#define OUTER 8\n" * (name == "outer.h")
        files[f"kernels/{state['shadow']}/{name}"] = text
    if state["near macro"]:
        files["kernels/a/m.j2"] = f"{{% set m = {state['near macro']} %}}"
    return files


def lay_out(project, old, new, rng):
    """Some edits keep the file's mtime, and most keep its size."""
    before, after = files_of(old) if old else {}, files_of(new)
    for name in before.keys() - after.keys():
        (project / name).unlink()
    for name in (name for name in after if after[name] != before.get(name)):
        status = (project / name).stat() if name in before else None
        project.write(name, after[name]).chmod(0o755)
        if status and rng.random() < 0.5:
            os.utime(project / name, ns=(status.st_atime_ns, status.st_mtime_ns))
    project.env |= {"CC": "./cc", "CFLAGS": f"-DEXTRA={new['CFLAGS']}"}


def build(project):
    """The exit status, and all that lies in generated/. A failed build keeps the last bundle."""
    status = project.attempt()[1]
    files = tree(project / "generated")
    if status == 0:
        return 0, files
    # A log holds the failed command, with its scratch folder.
    kept = {name: files[name] for name in files if not name.startswith("bundle/")}
    return status, {n: b"" if n.endswith(".log") else data for n, data in kept.items()}


class Model:
    def __init__(self, folder, rng):
        self.folder, self.rng = folder, rng
        self.project = Project(folder / "project 0", folder / "store")
        self.state = {name: values[0] for name, values in CHOICES.items()}
        self.history = [self.state]
        self.from_nothing = {}
        lay_out(self.project, None, self.state, rng)

    def go_to(self, state):
        lay_out(self.project, self.state, state, self.rng)
        self.state = state
        self.history.append(state)

    def edit(self):
        mended = {n: CHOICES[n][0] for n, bad in FAULTY.items() if self.state[n] in bad}
        names = self.rng.sample(list(CHOICES), self.rng.randint(1, 2))
        self.go_to(self.state | mended | {name: self.rng.choice(CHOICES[name]) for name in names})

    def revert(self):
        self.go_to(self.rng.choice(self.history))

    def spoil(self, folder):
        files = [path for path in sorted(folder.rglob("*")) if path.is_file()]
        for path in self.rng.sample(files, min(len(files), self.rng.choice([1, 2, 5, 40]))):
            status, content = path.stat(), bytearray(path.read_bytes())
            how = self.rng.choice(["delete", "truncate", "alter"])
            if how == "delete" or not content:
                path.unlink()
                continue
            position = self.rng.randrange(len(content))
            content[position] ^= 1
            path.write_bytes(content if how == "alter" else content[:position])
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    def damage_output(self):
        self.spoil(self.project / "generated")

    def damage_store(self):
        self.spoil(self.project.cache)
        self.rng.choice([self.damage_output, self.delete_output, self.edit])()

    def delete_output(self):
        folders = [path for path in sorted(self.project.root.glob("generated/**")) if path.is_dir()]
        if folders:
            shutil.rmtree(self.rng.choice(folders))

    def trim_store(self):
        collect(str(self.project.cache), f"{self.rng.randrange(300)}K", None)
        self.edit()

    def move(self):
        self.project.root = self.project.root.rename(self.folder / f"project {self.rng.random()}")

    def build_part(self):
        self.edit()
        part = self.rng.choice([["render"], ["compile:a/*"], ["verify:a/*"], ["clean"], ["forget"]])
        self.project.run(*part, succeeds=None)
        self.rng.choice([self.edit, self.revert])()

    def during_a_build(self, act):
        self.edit()
        with self.project.start() as process:
            time.sleep(self.rng.uniform(0.1, 1.0))
            act(process)
            process.communicate(timeout=300)
        if sys.platform == "linux":
            wait_for(lambda: not processes_in(self.project.root), seconds=10)

    def kill(self):
        ending = self.rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGINT])
        self.during_a_build(lambda process: process.send_signal(ending))
        if self.rng.random() < 0.5:
            self.revert()

    def edit_during_a_build(self):
        self.during_a_build(lambda process: self.edit())
        if self.rng.random() < 0.5:
            self.go_to(self.history[-2])

    def expected(self):
        key = repr(self.state)
        if key not in self.from_nothing:
            fresh = Project(self.folder / "fresh" / "project", self.folder / "fresh" / "store")
            lay_out(fresh, None, self.state, self.rng)
            self.from_nothing[key] = build(fresh)
            shutil.rmtree(self.folder / "fresh")
        return self.from_nothing[key]


def test_every_outcome_equals_a_build_from_nothing(tmp_path):
    rng = random.Random(SEED)
    model = Model(tmp_path, rng)
    moves = [model.edit] * 4 + [model.revert, model.kill, model.damage_output] * 2
    moves += [model.damage_store, model.delete_output, model.trim_store, model.move]
    moves += [model.build_part, model.edit_during_a_build]
    taken, statuses = [], collections.Counter()
    for step in range(STEPS):
        move = rng.choice(moves)
        taken.append(move.__name__)
        move()
        (status, files), (wanted_status, wanted) = build(model.project), model.expected()
        different = [name for name in files | wanted if files.get(name) != wanted.get(name)]
        assert (status, different) == (wanted_status, []), (
            f"step {step}: {taken[-5:]} {model.state}"
        )
        statuses[status] += 1
    print(f"seed {SEED}: {dict(collections.Counter(taken))}, exit statuses {dict(statuses)}")
    assert statuses[0] > STEPS // 2
