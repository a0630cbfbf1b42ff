"""The templates, and the filters that they format values with. Whatever they are given is escaped, and stays text."""

import json
import re
from datetime import datetime
from pathlib import Path

import jinja2
from markupsafe import Markup

from karmadad.query.health import Grade, grade_of
from karmadad.query.rows import HOST
from karmadad.runtime.clock import Clock
from karmadad.server.ui import graph
from karmadad.server.ui.visit import link
from karmadad.util.documents import dump_yaml
from karmadad.util.text import printable, truncated

_VALUE_BYTES = 600
_FOR_EACH_CLUSTER = re.compile(r"(?<=\.) \([a-z0-9-]+: (?:[^()]|\([^()]*\))*\)?")
_UNITS = ((86400, "d"), (3600, "h"), (60, "min"))


def load_templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"ago": _ago, "counted": _counted, "grade": grade_of, "prose": _prose}
    templates.filters |= {"amount": _amount, "brief": _brief, "value": _value, "yaml": dump_yaml}
    templates.globals |= {"link": link, "Grade": Grade, "HOST": HOST, "BOX": (graph.WIDTH, graph.HEIGHT)}
    for name in templates.list_templates():  # now, so that no screen waits for the compiler
        templates.get_template(name)
    return templates


def _visible(value: object) -> object:
    """Spells out control characters, with which a name could reorder the text around it."""
    if type(value) is not str or value.isprintable():
        return value
    return "\n".join("\t".join(map(printable, line.split("\t"))) for line in value.split("\n"))


def _prose(message: object) -> Markup:
    """A message that is meant for a terminal, with what it has in backticks as code."""
    parts = printable(str(message)).split("`")
    if len(parts) % 2 == 0:
        parts = ["`".join(parts)]
    return Markup().join(Markup("<code>%s</code>") % part if odd % 2 else part for odd, part in enumerate(parts))


def _brief(message: str) -> str:
    """The scheduler's message with its sums, but without its reason for each cluster, which Placement has."""
    return _FOR_EACH_CLUSTER.sub("", message)


def _ago(time: datetime) -> str:
    """No finer than minutes, so that an idle screen stays still."""
    seconds = (Clock().now() - time).total_seconds()
    return next((f"{seconds // length:.0f} {unit} ago" for length, unit in _UNITS if seconds >= length), "just now")


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _amount(value: float) -> str:
    return f"{value:,.1f}".removesuffix(".0")


def _value(value: object) -> str:
    return truncated(json.dumps(value, ensure_ascii=False, default=str), _VALUE_BYTES)
