"""What a request asks for, read as an API server reads it.

A request is judged by its `RequestTarget`, and that is also what is passed on. The caller's own spelling goes no
further, so no server behind the gateway can read it in another way.
"""

import re
from typing import NamedTuple, Self
from urllib.parse import parse_qsl, quote, unquote, urlencode

from karmadad.api.objects import Object
from karmadad.errors import KarmadadError

MAX_PARAMETERS = 1000

_CONTROL = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_BAD_ESCAPE = re.compile(r"%(?![0-9A-Fa-f]{2})")
_NAME_TERM = re.compile(r"metadata\.name==?([^=!/%]+)")
_VERBS = {"GET": "get", "HEAD": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
_OF_A_NAMESPACE = ("status", "finalize")  # its subresources, where any other word is a kind within it


class InvalidTarget(KarmadadError):
    """A request's path or query cannot be read."""


class RequestTarget(NamedTuple):
    """A path and a query, unescaped. No step of the path is empty, `.` or `..`, or has a slash in it."""

    parts: tuple[str, ...] = ()
    query: tuple[tuple[str, str], ...] = ()
    trailing_slash: bool = False  # it matters to a web server behind `services/proxy`

    @classmethod
    def parse(cls, raw: str) -> Self:
        path, _, query = raw.partition("?")
        if not path.startswith("/") or _BAD_ESCAPE.search(path):
            raise InvalidTarget("the path must begin with a slash, and escape each percent sign")
        try:
            path = unquote(path, errors="strict")  # first, as the API server takes %2F for a slash
            pairs = parse_qsl(query, keep_blank_values=True, errors="strict", max_num_fields=MAX_PARAMETERS)
            query.encode()
        except ValueError:
            raise InvalidTarget(f"the URL must be UTF-8, with at most {MAX_PARAMETERS} parameters") from None
        if _CONTROL.search(path):
            raise InvalidTarget("the path must be UTF-8, with no control character")
        parts: list[str] = []
        for part in path.split("/"):
            if part == "..":
                del parts[-1:]
            elif part not in ("", "."):
                parts.append(part)
        return cls(tuple(parts), tuple(pairs), bool(parts) and path.endswith("/"))

    @property
    def path(self) -> str:
        """Escaped, as it is sent."""
        return "/" + "/".join(quote(part, safe=":@*") for part in self.parts) + "/" * self.trailing_slash

    def get(self, name: str, default: str = "") -> str:
        """The parameter's first value, which is the one that the API server reads."""
        return next((value for key, value in self.query if key == name), default)

    def with_query(self, **values: str | None) -> Self:
        """With these parameters in place of any of their names. None only removes."""
        kept = (pair for pair in self.query if pair[0] not in values)
        return self._replace(query=(*kept, *((key, value) for key, value in values.items() if value is not None)))

    def after(self, steps: int) -> Self:
        """The request within a proxy's URL, which is that many steps long."""
        parts = self.parts[steps:]
        return self._replace(parts=parts, trailing_slash=self.trailing_slash and bool(parts))

    def __str__(self) -> str:
        return f"{self.path}?{urlencode(self.query)}" if self.query else self.path


class Attributes(NamedTuple):
    """What an authoriser is asked about. A request for something other than a resource has only a verb and a path."""

    verb: str
    group: str = ""
    version: str = ""
    resource: str = ""
    subresource: str = ""
    namespace: str = ""
    name: str = ""
    path: str = ""

    @property
    def is_resource(self) -> bool:
        return bool(self.resource)

    @property
    def full_resource(self) -> str:
        """As RBAC spells it, such as `pods/log`."""
        return f"{self.resource}/{self.subresource}" if self.subresource else self.resource

    def for_review(self) -> Object:
        """The part of a SubjectAccessReview's spec that says what is asked."""
        if not self.is_resource:
            return {"nonResourceAttributes": {"verb": self.verb, "path": self.path}}
        return {"resourceAttributes": {key: value for key, value in self._asdict().items() if value}}

    def refusal(self, user: str) -> str:
        """In the API server's words, which people and scripts know."""
        if not self.is_resource:
            return f'forbidden: User "{user}" cannot {self.verb} path "{self.path}"'
        subject = f"{self.resource}.{self.group}" if self.group else self.resource
        subject += f' "{self.name}"' if self.name else ""
        scope = f'in the namespace "{self.namespace}"' if self.namespace else "at the cluster scope"
        act = f'{self.verb} resource "{self.full_resource}" in API group "{self.group}"'
        return f'{subject} is forbidden: User "{user}" cannot {act} {scope}'


def attributes_of(method: str, target: RequestTarget) -> Attributes:
    """Follows `RequestInfoFactory` in k8s.io/apiserver."""
    match target.parts:
        case ("api", version, *rest) if rest:
            group = ""
        case ("apis", group, version, *rest) if rest:
            pass
        case _:
            return Attributes(method.lower(), path="/" + "/".join(target.parts) + "/" * target.trailing_slash)
    verb = _VERBS.get(method, "")
    if rest[0] in ("watch", "proxy") and len(rest) > 1:  # the old URLs, which have the verb in the path
        verb, *rest = rest
    namespace = rest[1] if rest[0] == "namespaces" and len(rest) > 1 else ""
    if namespace and len(rest) > 2 and rest[2] not in _OF_A_NAMESPACE:
        rest = rest[2:]
    resource, name, subresource = (*rest, "", "")[:3]
    if not name and verb == "get":
        verb = "watch" if is_true(target.get("watch", "false")) else "list"
        name = _selected_name(target.get("fieldSelector"))
    elif not name and verb == "delete":
        verb = "deletecollection"
    return Attributes(verb, group, version, resource, "" if verb == "proxy" else subresource, namespace, name)


def is_true(parameter: str) -> bool:
    """To the API server, a parameter that is there is true unless it says otherwise."""
    return parameter.lower() not in ("0", "false")


def is_long_running(attributes: Attributes) -> bool:
    """Whether the API server sets the request no deadline."""
    streams = ("attach", "exec", "log", "portforward", "proxy")
    return attributes.verb in ("watch", "proxy") or attributes.subresource in streams


def _selected_name(selector: str) -> str:
    """The one name that a list is limited to, for a role that grants only that name. In doubt there is none."""
    names = [match[1] for term in selector.split(",") if (match := _NAME_TERM.fullmatch(term))]
    return names[0] if len(names) == 1 and "\\" not in selector and names[0] not in (".", "..") else ""
