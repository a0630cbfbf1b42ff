"""A plan as a comment for a pull request.

Users' text is only ever inside a fenced block, a line at a time and behind a prefix. No line of theirs can then close
the block, so none is read as markup, HTML, a link or a mention.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from karmadad.util.text import printable, truncated

if TYPE_CHECKING:
    from karmadad.pusher.results import Plan, PlannedCopy

_MAX_BYTES = 60_000  # GitHub refuses a comment of more than 65,536 characters
_REMARK_BYTES = 8_000
_LINE_BYTES = 400
_MANIFEST_LINES = 60
_BACKTICKS = re.compile("`{3,}")
_SIGNS = {"create": "+", "delete": "-", "release": "-"}


def markdown_of(name: str, plan: Plan) -> str:
    """What would change comes object by object. Members that get the same change share an entry."""
    actions = Counter(copy.action for copy in plan.copies)
    summary = ", ".join(f"{count} {action}" for action, count in actions.items()) or "nothing would change"
    title = f" `{name}`" if name.isascii() and name.replace("-", "").isalnum() else ""
    parts = [f"### karmadad plan{title}", f"{summary.capitalize()}." if plan.ok else "**The push would fail.**"]
    for heading, remarks in (("Errors", plan.errors), ("Warnings", plan.warnings)):
        if remarks:
            parts += [f"**{heading}**", _block("text", (f"* {each}" for each in remarks), _REMARK_BYTES)]
    if lines := list(_diff(copy for copy in plan.copies if copy.action != "unchanged")):
        parts.append(_block("diff", lines, _MAX_BYTES - len("".join(parts).encode())))
    return "\n\n".join(parts)


def _diff(copies: Iterable[PlannedCopy]) -> Iterator[str]:
    members: dict[tuple[object, str, tuple[str, ...]], list[str]] = {}
    for copy in copies:
        members.setdefault((copy.ref, copy.action, tuple(_body(copy))), []).append(copy.member)
    # New manifests are long, so they come last and cannot crowd a deletion out.
    for ref, action, body in sorted(members, key=lambda key: key[1] == "create"):
        yield f"@@ {action} {ref} on {', '.join(members[ref, action, body])} @@"
        yield from body


def _body(copy: PlannedCopy) -> Iterator[str]:
    from karmadad.util.documents import dump_yaml

    if copy.reason:
        yield f"# {copy.reason}"
    for change in copy.changes:
        for sign, value in (("-", change.before), ("+", change.after)):
            if value is not None:
                yield f"{sign} {change.path}: {json.dumps(value, ensure_ascii=False)}"
    if copy.action == "create" and copy.manifest:
        lines = dump_yaml(copy.manifest).splitlines()
        yield from (f"+ {line}" for line in lines[:_MANIFEST_LINES])
        if len(lines) > _MANIFEST_LINES:
            yield f"# and {len(lines) - _MANIFEST_LINES} more lines"
    elif copy.action in _SIGNS:
        yield f"{_SIGNS[copy.action]} {copy.ref}"


def _block(language: str, lines: Iterable[str], room: int) -> str:
    # Some renderers close a block at three backticks anywhere, and not only at the start of a line.
    safe = [truncated(_BACKTICKS.sub(lambda run: r"\`" * len(run[0]), printable(line)), _LINE_BYTES) for line in lines]
    shown: list[str] = []
    for line in safe:
        if (room := room - len(line.encode()) - 1) < 0:
            shown.append(f"# and {len(safe) - len(shown)} more lines")
            break
        shown.append(line)
    return "\n".join((f"```{language}", *shown, "```"))
