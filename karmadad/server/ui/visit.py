"""What a screen is drawn from: the URL's parameters, the watched fleet, and the user's session."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, NamedTuple, TypeVar
from urllib.parse import urlencode

from karmadad.api.objects import Ref
from karmadad.errors import KarmadadError
from karmadad.query.applications import PolicyName
from karmadad.query.rights import Right, is_allowed
from karmadad.query.session import Session
from karmadad.query.watched_fleet import WatchedFleet
from karmadad.server.ui.readings import Readings

T = TypeVar("T")

_RIGHTS_INTERVAL = 30.0


class BadLink(KarmadadError):
    """A URL's parameters make no sense, or name something that is not there."""


class Window(NamedTuple, Generic[T]):
    """One page of a long list."""

    items: Sequence[T]
    total: int
    first: int  # the place of its first item, from 1
    previous: str  # a URL, or empty if there is no such page
    next: str


def link(path: str, /, **parameters: object) -> str:
    """Empty parameters are left out."""
    given = {key: "/".join(value) if isinstance(value, Ref) else value for key, value in parameters.items() if value}
    return f"{path}?{urlencode(given, safe='/')}" if given else path


def ref_in(text: str) -> Ref:
    """The reverse of how `link` writes a Ref."""
    parts = text.split("/")
    if len(parts) != len(Ref._fields) or not (parts[1] and parts[3]):
        raise BadLink(f'"{text}" does not name an object, as in apps/Deployment/shop/web')
    return Ref(*parts)


@dataclass(frozen=True)
class Visit:
    """One URL, as one user looks at it."""

    path: str
    query: Mapping[str, str]
    session: Session
    fleet: WatchedFleet
    readings: Readings

    def text(self, name: str) -> str:
        return self.query.get(name, "").strip()

    @property
    def policy(self) -> PolicyName | None:
        namespace, _, name = self.text("policy").rpartition("/")
        return PolicyName(namespace=namespace, name=name) if name else None

    @property
    def ref(self) -> Ref | None:
        return ref_in(self.text("object")) if self.text("object") else None

    def but(self, /, **changes: object) -> str:
        """This URL with other parameters."""
        return link(self.path, **(dict(self.query) | changes))

    def matches(self, *texts: str) -> bool:
        """Whether each word of the search is in one of the texts."""
        together = " ".join(texts).lower()
        return all(word in together for word in self.text("q").lower().split())

    def window(self, items: Sequence[T], size: int, name: str = "page") -> Window[T]:
        """`name` is the parameter that has the page's number. One that is out of range gives the nearest page."""
        last, text = max(1, -(-len(items) // size)), self.text(name)[:9]
        page = min(max(int(text) if text.isdecimal() else 1, 1), last)
        return Window(
            items[(page - 1) * size : page * size],
            len(items),
            (page - 1) * size + 1,
            self.but(**{name: page - 1 if page > 2 else ""}) if page > 1 else "",
            self.but(**{name: page + 1}) if page < last else "",
        )

    async def may(self, right: Right) -> bool:
        """Only decides what is offered. It is the host that refuses an act."""
        reading = await self.readings.get(right, partial(is_allowed, self.session.host, right), every=_RIGHTS_INTERVAL)
        return bool(reading.value)
