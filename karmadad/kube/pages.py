"""One page of a list. Its objects stay JSON until each is used, as parsed ones take ten times the memory."""

from collections.abc import Iterator
from typing import Any

import msgspec

from karmadad.api.objects import Object, Resource, dig
from karmadad.kube import wire
from karmadad.kube.errors import KubeError


class _List(msgspec.Struct):
    """A list whose items are not parsed."""

    metadata: Any = None
    items: list[msgspec.Raw] | None = None


_decode_list = msgspec.json.Decoder(_List).decode


class ListReply:
    """The answer to a list, split into its items."""

    def __init__(self, body: bytes, server: str) -> None:
        try:
            reply = _decode_list(body)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise KubeError(f"{server} did not answer with a JSON object; is it a Kubernetes API server?") from None
        self.body = body
        self.server = server
        self.items = reply.items or []
        self.version: str = dig(reply.metadata, "resourceVersion", default="")
        self.token: str = dig(reply.metadata, "continue", default="")  # with which to ask for the next page


class PageItems:
    """A reply's objects, with their apiVersion and kind. Each loop over them parses them again."""

    def __init__(self, reply: ListReply, resource: Resource) -> None:
        self._reply = reply
        self._type_fields = {"apiVersion": resource.api_version, "kind": resource.kind}

    def __len__(self) -> int:
        return len(self._reply.items)

    def __iter__(self) -> Iterator[Object]:
        for item in self._reply.items:
            obj = wire.decode(bytes(item), self._reply.server)
            obj.update(self._type_fields)
            yield obj
