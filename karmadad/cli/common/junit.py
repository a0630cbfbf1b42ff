"""A push's result as JUnit XML, in which CI systems show each object on each member as a test."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from xml.etree import ElementTree

from karmadad.errors import KarmadadError
from karmadad.util.text import printable

if TYPE_CHECKING:
    from karmadad.pusher.results import PushResult

_ELEMENTS = {"passed": "", "failed": "failure", "skipped": "skipped"}
_NOT_XML = {0xFFFE: "\ufffd", 0xFFFF: "\ufffd"}


class _JUnitCase(NamedTuple):
    """One test case."""

    group: str
    name: str
    element: str  # failure, error or skipped; none for a pass
    message: str
    details: Sequence[str] = ()


def write_result(path: Path, name: str, result: PushResult) -> None:
    _write(path, f"karmadad push {name}", list(_cases(result)))


def write_unfinished(path: Path) -> None:
    """Stands until there is a result, so that a push that is killed does not leave the last one's passes behind."""
    if path.is_file() or not path.exists():  # a pipe can take only one report
        problem = "the push ended without a result"
        _write(path, "karmadad push", [_JUnitCase("push", problem, "error", problem)])


def _cases(result: PushResult) -> Iterator[_JUnitCase]:
    for copy in result.copies:
        message = f"not waited for: {copy.reason}" if copy.state == "applied" else copy.reason
        yield _JUnitCase(copy.member, str(copy.ref), _ELEMENTS[copy.verdict], message, copy.details)
    for each in result.skipped:
        yield _JUnitCase("push", str(each.ref), "skipped", each.reason)
    of_copies = {copy.message for copy in result.copies}
    yield from (_JUnitCase("push", error, "error", error) for error in result.errors if error not in of_copies)


def _write(path: Path, name: str, cases: Sequence[_JUnitCase]) -> None:
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name=_text(name), tests=str(len(cases)))
    for attribute, counted in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(sum(case.element == counted for case in cases)))
    for case in cases:
        element = ElementTree.SubElement(suite, "testcase", classname=_text(case.group), name=_text(case.name))
        if case.element:
            outcome = ElementTree.SubElement(element, case.element, message=_text(case.message))
            if case.element != "skipped":  # some CI systems show only the text
                outcome.text = "\n".join(map(_text, (case.message, *case.details)))
    ElementTree.indent(root)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
    except OSError as error:
        raise KarmadadError(f"cannot write {path}: {error.strerror}") from None


def _text(text: str) -> str:
    return printable(text).translate(_NOT_XML)
