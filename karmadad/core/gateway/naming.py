"""`NAME@MEMBER`, by which a caller picks one of several members' objects of one name.

No pod or ReplicaSet can have `@` in its name, and kubectl passes it on wherever it takes a name.
"""

import re
from collections.abc import Container
from typing import NamedTuple

from karmadad.core.gateway.requests import Attributes, RequestTarget

_NAME_TERM = re.compile(r"((?:metadata|involvedObject|regarding)\.name==?)([^=!]+)")
_ABOUT_A_REPLICA_SET = re.compile(r"(involvedObject|regarding)\.kind==?ReplicaSet")
_UID_TERM = re.compile(r"(involvedObject|regarding)\.uid=.*")


class Named(NamedTuple):
    """A request as the members are to get it."""

    attributes: Attributes  # with the object's own name, which is what the caller's rights are about
    query: dict[str, str]
    member: str  # empty if it names none


def named(attributes: Attributes, target: RequestTarget, members: Container[str]) -> Named:
    """Takes the member out of the name, whether that is in the path or in a field selector."""
    query = dict(reversed(target.query))  # the first value counts
    name, member = _split(attributes.name, members)
    selector = query.pop("fieldSelector", "")
    terms = re.split(r"(?<!\\),", selector) if selector else []
    for index, term in enumerate(terms):
        if match := _NAME_TERM.fullmatch(term):
            value, suffix = _split(match[2], members)
            terms[index], member = match[1] + value, member or suffix
    if any(map(_ABOUT_A_REPLICA_SET.fullmatch, terms)):  # it is shown with a uid that no member knows
        terms = [term for term in terms if not _UID_TERM.fullmatch(term)]
    if attributes.verb in ("list", "watch") and name:  # the right may be for this name alone
        terms.insert(0, "metadata.name=" + re.sub(r"[\\,=]", r"\\\g<0>", name))
    if terms:
        query["fieldSelector"] = ",".join(dict.fromkeys(terms))
    if attributes.verb == "watch":
        query["watch"] = "true"
    return Named(attributes._replace(name=name), query, member)


def _split(text: str, members: Container[str]) -> tuple[str, str]:
    name, _, member = text.rpartition("@")
    return (name, member) if name and member in members else (text, "")
