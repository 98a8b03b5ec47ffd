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

import pytest

from edited_project import CHOICES, FAULTY, GPU_KERNELS, lay_out
from kernmill.cache.gc import collect
from support import processes_in, tree, wait_for
from temp_project import Project

STEPS = int(os.environ.get("MODEL_STEPS", "18"))
SEED = int(os.environ.get("MODEL_SEED", "0"))

IS_LONG = STEPS >= 100  # a short run leaves out the slowest moves
PACKAGES = ("dist/", "clib/")
USERS_FILE = "notes of mine.txt"


def is_in_a_package(path):
    """No build restores these. Damaged, and with the journal lost, one would pass for a user's."""
    return any(f"/generated/{folder}" in str(path) for folder in PACKAGES)


def build(project):
    """The exit status, and all that lies in generated/. A failed build keeps the last bundle."""
    status = project.attempt()[1]
    files = tree(project / "generated")
    files = {
        n: data for n, data in files.items() if USERS_FILE not in n and not n.startswith(PACKAGES)
    }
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
        self.packaged = None  # the manifest that was last put into a wheel or a C library
        self.users_files = set()  # under generated/
        lay_out(self.project, folder, None, self.state, rng)

    def go_to(self, state):
        lay_out(self.project, self.folder, self.state, state, self.rng)
        self.state = state
        self.history.append(state)

    def edit(self):
        names = self.rng.sample([n for n in CHOICES if n != "GPU kernel"], self.rng.randint(1, 2))
        self.go_to(self.mended() | {name: self.rng.choice(CHOICES[name]) for name in names})

    def mended(self):
        faults = [name for name, bad in FAULTY.items() if self.state[name] in bad]
        return self.state | {name: CHOICES[name][0] for name in (*faults, "GPU kernel")}

    def edit_what_a_gpu_kernel_uses(self):
        """Such a kernel is slow to build, so it is there only for this step."""
        kind = self.rng.choice(GPU_KERNELS)
        first, second = self.rng.sample(range(2), 2)
        self.go_to(self.mended() | {"GPU kernel": (kind, first)})
        self.project.run(succeeds=None)
        self.go_to(self.state | {"GPU kernel": (kind, second)})
        del self.history[-2:]

    def add_a_users_file(self):
        folder = self.rng.choice(["", "a/", "b/", "bundle/", "bundle/a/", "dist/", "clib/", "own/"])
        self.users_files.add(name := f"generated/{folder}{USERS_FILE}")
        self.project.write(name, name)
        self.rng.choice([self.edit, self.build_part])()

    def package(self):
        """The next bundle that differs must not leave this wheel or C library beside it."""
        self.go_to(self.mended())
        self.project.run("clib" if IS_LONG and self.rng.random() < 0.25 else "wheel", "name=model")
        self.packaged = (self.project / "generated/bundle/manifest.json").read_bytes()
        self.edit()

    def present_packages(self):
        found = (p for name in PACKAGES for p in self.project.root.glob(f"generated/{name}**/*"))
        return [path for path in found if path.suffix in (".whl", ".so")]

    def check_packages_and_users_files(self, status):
        for name in self.users_files:
            assert (self.project / name).read_text() == name
        manifest = self.project / "generated/bundle/manifest.json"
        if self.present_packages() and status == 0:
            assert manifest.read_bytes() == self.packaged

    def revert(self):
        self.go_to(self.rng.choice(self.history))

    def spoil(self, folder):
        files = [path for path in sorted(folder.rglob("*")) if path.is_file()]
        files = [path for path in files if path.name != USERS_FILE and not is_in_a_package(path)]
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
        folders = [path for path in folders if not is_in_a_package(path)]
        if folders:
            shutil.rmtree(self.rng.choice(folders))
        self.users_files = {name for name in self.users_files if (self.project / name).exists()}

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
            lay_out(fresh, self.folder / "fresh", None, self.state, self.rng)
            self.from_nothing[key] = build(fresh)
            shutil.rmtree(self.folder / "fresh")
        return self.from_nothing[key]


@pytest.mark.parametrize("steps", [4, pytest.param(STEPS, marks=pytest.mark.slow)])
def test_every_outcome_equals_a_build_from_nothing(tmp_path, steps):
    rng = random.Random(SEED)
    model = Model(tmp_path, rng)
    moves = [model.edit] * 4 + [model.revert, model.kill, model.damage_output] * 2
    moves += [model.damage_store, model.delete_output, model.trim_store, model.move]
    moves += [model.build_part, model.edit_during_a_build, *[model.edit] * 6]
    moves = moves * 2 + [model.add_a_users_file, model.package]
    if IS_LONG and GPU_KERNELS:
        moves.append(model.edit_what_a_gpu_kernel_uses)
    taken, statuses = [], collections.Counter()
    for step in range(steps):
        move = rng.choice(moves)
        taken.append(move.__name__)
        move()
        (status, files), (wanted_status, wanted) = build(model.project), model.expected()
        different = [name for name in files | wanted if files.get(name) != wanted.get(name)]
        assert (status, different) == (wanted_status, []), (
            f"step {step}: {taken[-5:]} {model.state}"
        )
        model.check_packages_and_users_files(status)
        statuses[status] += 1
        if step % 50 == 49:
            print(f"seed {SEED}: {step + 1} steps", flush=True)
    print(f"seed {SEED}: {dict(collections.Counter(taken))}, exit statuses {dict(statuses)}")
    assert statuses[0] > steps // 2
