"""One kernel's fragment of junit.xml: a test suite, with a test case for each variant."""

import re
from collections.abc import Sequence
from xml.etree import ElementTree

from ..package.fragments import Outcome

_NOT_XML = re.compile("[^\t\n\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def _case(suite: ElementTree.Element, name: str, tag: str | None, text: str) -> None:
    case = ElementTree.SubElement(suite, "testcase", classname=suite.attrib["name"], name=name)
    text = _NOT_XML.sub("\ufffd", text)
    summary = {"message": text.partition("\n")[0]} if tag else {}
    ElementTree.SubElement(case, tag or "system-out", summary).text = text
    case.tail = "\n"


def junit_fragment(
    kernel: str, outcomes: Sequence[Outcome], shortfalls: dict[str, str], error: str | None = None
) -> bytes:
    """A variant that was only compiled is reported as skipped, never as passed."""
    suite = ElementTree.Element("testsuite", name=kernel)
    suite.text = "\n"
    if error:
        _case(suite, "config", "error", error)
    for outcome in outcomes:
        name = outcome.variant.id
        if outcome.status == "failed" or name in shortfalls:
            _case(suite, name, "failure", outcome.reason or shortfalls[name])
        elif outcome.evidence == "compiled":
            _case(suite, name, "skipped", outcome.reason or outcome.note or "")
        else:
            _case(suite, name, None, f"evidence: {outcome.evidence}")
    suite.set("tests", str(len(suite)))
    for total, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(total, str(len(suite.findall(f"testcase/{tag}"))))
    return ElementTree.tostring(suite, "unicode").encode()
