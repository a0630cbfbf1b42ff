"""Label selectors as `-l` and URLs write them, such as `app=web,tier in (a,b),!canary`."""

import re

from karmadad.api.meta import LabelSelector, Requirement
from karmadad.errors import KarmadadError

_TERM = re.compile(
    r"\s*(?:!\s*(?P<absent>[\w./-]+)"
    r"|(?P<key>[\w./-]+)(?:\s*(?P<sign>==?|!=)\s*(?P<value>[\w.-]*)|\s+(?P<word>in|notin)\s*\((?P<values>[^()]*)\))?"
    r")\s*(?:,(?=.)|$)"
)
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn", None: "Exists"}
_FORMS = {"In": "{key} in ({values})", "NotIn": "{key} notin ({values})", "Exists": "{key}", "DoesNotExist": "!{key}"}


def parse_label_query(text: str) -> LabelSelector:
    requirements, position = [], 0
    while position < len(text):
        term = _TERM.match(text, position)
        if term is None:
            raise KarmadadError(f'"{text}" is not a label selector')
        operator = "DoesNotExist" if term["absent"] else _OPERATORS[term["sign"] or term["word"]]
        listed = term["value"] if term["sign"] else term["values"]
        values = [] if listed is None else [value.strip() for value in listed.split(",")]
        requirements.append(Requirement(key=term["absent"] or term["key"], operator=operator, values=values))
        position = term.end()
    return LabelSelector(match_expressions=requirements)


def label_query(selector: LabelSelector) -> str:
    terms = [f"{key}={value}" for key, value in selector.match_labels.items()]
    for each in selector.match_expressions:
        if each.operator not in _FORMS:
            raise KarmadadError(f'"{each.operator}" is not an operator of label selectors')
        terms.append(_FORMS[each.operator].format(key=each.key, values=",".join(each.values)))
    return ",".join(terms)
