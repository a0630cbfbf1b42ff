"""Reads an object's earlier versions, even after its deletion, by watching it from as far back as the server allows.

An API server keeps at least the last hundred changes to each resource, until it restarts.
"""

import re
from collections.abc import Callable

import anyio

from karmadad.api.objects import Object, Resource
from karmadad.kube import wire
from karmadad.kube.client import Client
from karmadad.kube.errors import Gone, Unreachable, error_from_status

_SECONDS = 1  # the shortest watch that can be asked for; the server sends what it remembers at once
_OLDEST = re.compile(r"too old resource version: \d+ \((\d+)\)")


async def read_history(
    client: Client, resource: Resource, namespace: str, name: str, is_last: Callable[[Object], bool]
) -> list[Object]:
    """The versions that the server remembers under that name, oldest first. It stops early at one that `is_last`.

    A watch that stalls or breaks is an error, since it says nothing of what the server remembers.
    """
    path, version = wire.collection_path(resource, namespace), 1
    params = {
        "fieldSelector": wire.field_equals("metadata.name", name),
        "watch": "true",
        "timeoutSeconds": str(_SECONDS),
    }
    while True:
        try:
            return await _replay(client, path, params | {"resourceVersion": str(version)}, is_last)
        except Gone as error:
            oldest = _OLDEST.search(str(error))
            if oldest is None or int(oldest[1]) <= version:  # a server with no watch cache does not say
                return []
            version = int(oldest[1])


async def _replay(client: Client, path: str, params: dict[str, str], is_last: Callable[[Object], bool]) -> list[Object]:
    versions: list[Object] = []
    began = anyio.current_time()
    with anyio.move_on_after(_SECONDS + client.timeout):
        async with client.stream(path, params) as stream:
            while lines := await stream.read_lines():
                for event in (wire.decode(line, client.name) for line in lines if line):
                    if event["type"] == "ERROR":
                        raise error_from_status(event["object"])
                    versions.append(event["object"])
                    if is_last(event["object"]):
                        return versions
        if anyio.current_time() - began >= _SECONDS * 0.9:
            return versions
    raise Unreachable(f"{client.name} did not finish sending the history of {path}")
