"""A kernel whose variants waste time on purpose, so that the winners of a tuning are certain."""

import json

import numpy as np

from kernmill.records.record import parse_record

# `setup` is wasted once, and `each` for every element. So one suits small calls and one large.
# Verification makes cases from the numbers in a source, so these are strings. For the same reason,
# a test that needs a size which only `tune` passes writes `N_IS("3000000")`.
WASTEFUL = """\
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#define N_IS(digits) ({ char text[24]; sprintf(text, "%ld", (long)n); !strcmp(text, digits); })

{{ signature }} {
    const int64_t steps = atol("{{ setup }}") + atol("{{ each }}") * n;
    for (volatile int64_t wasted = 0; wasted < steps; wasted++)
        continue;
    for (int64_t i = 0; i < n; i++)
        out[i] = 2 * x[i];
}
"""
SLOW, LIGHT, HEAVY = (
    "{setup: 400000, each: 400}",
    "{setup: 0, each: 50}",
    "{setup: 100000, each: 0}",
)
SHAPES = "shapes: [{n: 16}, {n: 65536}]"


def wasteful(project, top=SHAPES, tunables=(SLOW, LIGHT, HEAVY), keys="", text=WASTEFUL):
    project.kernel(text=text, top=top, keys=f"tunables: [{', '.join(tunables)}]\n{keys}")
    return project


def record_file(project):
    (path,) = project.root.glob("configs/tuned/double/*.jsonl")
    return path


def record(project):
    return parse_record("record", record_file(project).read_bytes())


def short(variant):
    return "-".join(variant.split("-")[1:3])


def winners(project):
    return {shape: short(each.winner) for (_, shape), each in record(project).winners.items()}


def shipped(project):
    manifest = json.loads((project / "generated/bundle/manifest.json").read_text())
    return sorted(short(each["id"]) for each in manifest["kernels"]["double"]["variants"])


def chosen(project, length):
    return short(project.load().double.explain(np.ones(length, "f")).variant)


def import_the_factor(project, factor, helper="kernels/double/helper.py", module="helper"):
    project.write(helper, f"FACTOR = {factor}\n")
    text = f"from {module} import FACTOR\ndef reference(x): return FACTOR * x\n"
    project.write("kernels/double/reference.py", text)


def add_implementation(project, name, keys):
    with (project / "configs/double.yaml").open("a") as config:
        config.write(f"  {name}: {{backend: c, source: double/loop.c.j2, {keys}}}\n")
