"""Whatever text a user's code raises or renders, the build reports it."""

import json
from xml.etree import ElementTree

import pytest

from temp_project import DOUBLE_C

HOSTILE = r"\ud800 \udc80 \x00 \x1b[2J \ufffe \xe9 ]]>"


@pytest.mark.slow
def test_an_error_with_any_characters_is_shown_and_reported(project):
    project.kernel()
    project.write("kernels/double/reference.py", f"def reference(x): raise ValueError('{HOSTILE}')")
    output, status = project.attempt("report", env={"PYTHONIOENCODING": "ascii"}, cold=True)
    assert status == 1
    assert r"reference.py:1: ValueError: \ud800" in output
    assert "\x1b" not in output
    (failure,) = ElementTree.parse(project / "generated/junit.xml").iter("failure")
    assert r"ValueError: \ud800" in failure.text
    (row,) = json.loads((project / "generated/report.json").read_text())["variants"]
    assert r"ValueError: \ud800" in project.fail("replay", f"double/{row['id']}")


def test_a_template_may_render_a_lone_surrogate(project):
    project.kernel(text='/* {{ "\\ud800" }} */\n' + DOUBLE_C)
    project.run()


def test_an_error_whose_message_raises_is_still_located(project):
    project.kernel()
    lines = "class Odd(Exception):", "    __str__ = None", "def reference(x): raise Odd"
    project.write("kernels/double/reference.py", "\n".join(lines))
    assert "reference.py:3: Odd, whose message cannot be printed" in project.fail()
