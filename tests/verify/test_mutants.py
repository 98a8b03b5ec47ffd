"""The mutation benchmark's mutator, and its oracle on mutants whose effect is known."""

import json
import subprocess
import sys

import pytest

from needs import needs_linux
from support import CHECKOUT

ASK_ORACLE = """
import json, sys
from benchmarks.verify.mutants import trials
from benchmarks.verify.mutants.mutations import Mutation

project, subject = sys.argv[1], trials.subjects_of(sys.argv[1], "total")[0]
bench = trials.workbench(project)
mutant = next(bench.mutants(subject))
text = open(f"{bench.root}/{mutant.path}").read()
for old, new in json.loads(sys.argv[2]):
    start = text.index(old)
    mutant = mutant._replace(mutation=Mutation("bound", start, start + len(old), new))
    job = bench.mutant_job(mutant)
    ending = bench.verify(job, 10)
    print(trials.ask_oracle(mutant, job, 10).verdict, not (ending.value or ending.accident))
"""


@pytest.fixture
def mutations(monkeypatch):
    monkeypatch.syspath_prepend(CHECKOUT)
    from benchmarks.verify.mutants import mutations

    return mutations


def test_mutations_of_c_change_only_code(mutations):
    text = "/* i < 9 */\n{\n    float *p = q;\n    if (i < n)\n        *p += 0.5f;\n}\n"
    found = {
        (each.kind, each.applied(text).removeprefix("/* i < 9 */\n{\n    float *p = q;\n"))
        for each in mutations.find_mutations(text, is_python=False)
    }
    assert {(kind, " ".join(rest.split())) for kind, rest in found} == {
        ("bound", "if (i <= n) *p += 0.5f; }"),
        ("bound", "if (i < -1 + n) *p += 0.5f; }"),
        ("operator", "if (i > n) *p += 0.5f; }"),
        ("operator", "if (i < n) *p -= 0.5f; }"),
        ("operator", "if (i < n) *p = 0.5f; }"),
        ("constant", "if (i < n) *p += 5.050000000e-01f; }"),
        ("constant", "if (i < n) *p += 1.000000000e+00f; }"),
        ("statement", "if (i < n) ; }"),
    }


def test_dropped_python_statements_keep_their_lines(mutations):
    text = "def f(x):\n    y = x\n    y = g(y)\n    store(\n        y)\n"
    assert [each.applied(text) for each in mutations.find_mutations(text, is_python=True)] == [
        "def f(x):\n    y = x\n    pass\n    store(\n        y)\n",
        "def f(x):\n    y = x\n    y = g(y)\n    pass\n\n",
    ]


@needs_linux
@pytest.mark.slow
def test_the_oracle_tells_changes_from_rounding_and_equivalence(tmp_path, monkeypatch):
    monkeypatch.setenv("MUTANTS_FOLDER", str(tmp_path))
    expected = {
        ("i < n", "i != n"): "unchanged True",
        ("float sum", "double sum"): "rounding True",
        ("sum = 0", "sum = 1e-3f"): "changed False",
        ("*out = sum", "*out = sum, (void)((volatile float *)x)[n]"): "changed False",
    }
    command = [sys.executable, "-c", ASK_ORACLE, f"{CHECKOUT}/tests/projects/gallery"]
    printed = subprocess.check_output([*command, json.dumps([*expected])], cwd=CHECKOUT, text=True)
    assert printed.splitlines() == [*expected.values()]
